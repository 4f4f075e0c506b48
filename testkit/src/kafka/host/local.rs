//! This machine as a host: a process group and a temporary folder.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, io};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Host, Lifetime, Pipes, Place};
use crate::Error;
use crate::kafka::Backend;

/// Leads the process group, and kills it and itself when its input ends. When this process dies
/// while a member is paused, the kernel first sends the group a `SIGHUP`.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// Outside the group, waits for the watchdog's end. A dying broker may still add a last file.
const SWEEPER: &str = r#"trap '' HUP INT TERM; read -r _
for _ in 1 2 3 4 5; do rm -rf "$@" && break; sleep 1; done"#;

struct Local {
    dir: PathBuf,
    process_group: i32,
}

pub(super) fn start(parent: &Path, data_in_memory: bool) -> Result<Host, Error> {
    let work = temp_dir(parent)?;
    // Only the logs go there: it is often mounted `noexec`, and the codecs unpack native code.
    let memory = Path::new("/dev/shm");
    let data = (data_in_memory && memory.is_dir()).then(|| temp_dir(memory)).transpose()?;
    let dir = work.path().to_owned();
    let data_dir = data.as_ref().map_or(&*dir, TempDir::path).to_owned();

    let guard = || -> io::Result<_> {
        let mut watchdog = shell(WATCHDOG).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let watchdog_alive: Stdio = piped(watchdog.stdout.take())?.try_into()?;
        let sweeper = shell(SWEEPER).args([&dir, &data_dir]).stdin(watchdog_alive).spawn()?;
        Ok((piped(watchdog.id())? as i32, watchdog, sweeper))
    };
    let (process_group, mut watchdog, mut sweeper) =
        guard().map_err(|error| Error::new(format!("cannot run /bin/sh: {error}")))?;

    Ok(Host {
        java_options: vec![format!("-Djava.io.tmpdir={}", dir.display())],
        place: Box::new(Local { dir, process_group }),
        data_dir: data_dir.display().to_string(),
        bind_address: Ipv4Addr::LOCALHOST,
        lifetime: Lifetime::new(async move {
            drop(watchdog.stdin.take());
            let _ = tokio::join!(watchdog.wait(), sweeper.wait());
            drop((work, data));
        }),
    })
}

/// `PATH`, led by the Java that `JAVA_HOME` names.
pub(in crate::kafka) fn search_path() -> OsString {
    let path = env::var_os("PATH").unwrap_or_default();
    let java_home = env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
    let java = java_home.map(|home| Path::new(&home).join("bin"));
    env::join_paths(java.into_iter().chain(env::split_paths(&path))).unwrap_or(path)
}

impl Place for Local {
    fn backend(&self) -> Backend {
        Backend::Jvm
    }

    fn spawn(&self, argv: Vec<String>) -> BoxFuture<'_, Result<Pipes, Error>> {
        let spawn = || -> io::Result<_> {
            let mut command = Command::new(&argv[0]);
            command.args(&argv[1..]).current_dir(&self.dir).env("PATH", search_path());
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = command.process_group(self.process_group).spawn()?;
            Ok(Pipes {
                stdin: Box::pin(piped(child.stdin.take())?),
                stdout: Box::pin(piped(child.stdout.take())?),
                stderr: Box::pin(piped(child.stderr.take())?),
                exit: Box::pin(async move {
                    let status = child.wait().await.map_err(|e| Error::new(e.to_string()))?;
                    Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)).into())
                }),
            })
        };
        std::future::ready(spawn().map_err(|error| Error::new(error.to_string()))).boxed()
    }
}

/// A script in a process group of its own, out of reach of a Ctrl-C that ends this process.
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "ottla-testkit"]).current_dir("/").process_group(0);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn piped<T>(part: Option<T>) -> io::Result<T> {
    part.ok_or_else(|| io::Error::other("a new process lacks a pipe or an id"))
}

fn temp_dir(parent: &Path) -> Result<TempDir, Error> {
    TempDir::with_prefix_in("ottla-kafka-", parent)
        .map_err(|error| Error::new(format!("cannot make a folder in {parent:?}: {error}")))
}
