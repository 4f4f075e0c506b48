//! `cargo kafka`, as a user runs it.
#![cfg(feature = "cli")]

use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

/// A user whose cluster is not the one that the developer may have up.
struct User(TempDir);

impl User {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// The standard output on success, or else the standard error.
    fn run(&self, args: &[&str], env: &[(&str, &str)]) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kafka"));
        command.args(args).env("XDG_STATE_HOME", self.0.path()).envs(env.iter().copied());
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().trim_end().to_owned();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let _ = self.run(&["down"], &[]);
    }
}

#[test]
fn up_and_down_can_be_repeated() {
    let user = User::new();
    let address = user.run(&["up"], &[]).unwrap();
    TcpStream::connect(&address).unwrap();
    assert_eq!(user.run(&["up", "--brokers", "1"], &[]).unwrap(), address);
    let error = user.run(&["up", "--brokers", "3"], &[]).unwrap_err();
    assert!(error.ends_with("with 1 broker(s): run `cargo kafka down` first"), "{error}");

    user.run(&["down"], &[]).unwrap();
    TcpStream::connect(&address).unwrap_err();
    user.run(&["down"], &[]).unwrap();
}

#[test]
fn a_bad_variable_is_named() {
    for name in ["OTTLA_KAFKA_VERSION", "OTTLA_KAFKA_BACKEND", "OTTLA_KAFKA_IMAGE"] {
        let error = User::new().run(&["up"], &[(name, "nope")]).unwrap_err();
        assert!(error.contains(&format!("error: {name} is \"nope\", but must be")), "{error}");
    }
}

#[test]
fn a_bare_machine_is_told_what_to_install() {
    let user = User::new();
    let empty = user.0.path().to_str().unwrap();
    let no_engine = format!("unix://{empty}/engine.sock");
    let env = [
        ("PATH", empty),
        ("JAVA_HOME", ""),
        ("DOCKER_HOST", &no_engine),
        ("OTTLA_KAFKA_BACKEND", ""),
    ];
    let error = user.run(&["up"], &env).unwrap_err();
    assert!(error.contains("either a container engine or Java"), "{error}");
    assert!(error.contains("or later and Maven"), "{error}");
}
