//! Programs that run to their end.

use std::process::Stdio;
use std::time::Duration;
use std::{env, thread};

use tokio::process::Command;
use tokio::time::timeout;

/// Enough for a download.
pub(super) const LIMIT: Duration = Duration::from_secs(15 * 60);

/// Expects success, and returns the standard output.
pub(crate) async fn run(argv: &[&str], variables: &[(&str, &str)]) -> String {
    output(&mut command(argv, variables)).await
}

/// Runs the calling test again in a process with these variables, and with none of AWS or Kerberos
/// besides. A process with threads cannot safely change its own.
pub(crate) async fn rerun(variables: &[(&str, &str)]) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]);
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("AWS_") || name.starts_with("KRB5") {
            command.env_remove(name);
        }
    }
    let said = output(command.envs(variables.iter().copied())).await;
    assert!(said.contains(" 1 passed"), "{said}");
}

pub(super) fn command(argv: &[&str], variables: &[(&str, &str)]) -> Command {
    // Only root has the KDC's programs on its path.
    let path = format!("{}:/usr/sbin", env::var("PATH").unwrap());
    let mut command = Command::new(argv[0]);
    command.args(&argv[1..]).env("PATH", path).envs(variables.iter().copied());
    command
}

async fn output(command: &mut Command) -> String {
    let name = command.as_std().get_program().display().to_string();
    let ended = timeout(LIMIT, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let ended = ended.expect(&name).unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
    let [stdout, stderr] = [&ended.stdout, &ended.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(ended.status.success(), "{name} failed:\n{stdout}\n{stderr}");
    stdout.into_owned()
}
