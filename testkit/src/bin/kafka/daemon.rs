//! The background process that holds the cluster, and the commands that talk to it.
//!
//! It listens on a Unix socket, greets each caller with a line that describes the cluster, and
//! ends when told "down". A socket that answers cannot be stale, as a process id could be.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use rustix::fs::{FlockOperation, flock};

use crate::{Result, Shape};

/// Returns the bootstrap servers.
pub(crate) fn up(shape: &Shape) -> Result<String> {
    let _turn = take_turn()?;
    let Some((_, greeting)) = connect()? else { return start(shape) };
    let [servers, brokers, version] = greeting.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(format!("the running cluster answered {greeting:?}").into());
    };
    let running = format!("Kafka {version} is already up with {brokers} broker(s)");
    if shape.brokers.is_some_and(|asked| asked.to_string() != brokers)
        || shape.release.version.as_ref().is_some_and(|asked| asked != version)
    {
        return Err(format!("{running}: run `cargo kafka down` first").into());
    }
    eprintln!("{running}.");
    Ok(servers.to_owned())
}

pub(crate) fn down() -> Result<()> {
    let _turn = take_turn()?;
    let Some((mut daemon, _)) = connect()? else {
        eprintln!("No cluster is up.");
        return Ok(());
    };
    daemon.write_all(b"down\n")?;
    // The daemon hangs up when the brokers are gone.
    daemon.read_to_end(&mut Vec::new())?;
    eprintln!("Kafka is down.");
    Ok(())
}

pub(crate) async fn serve(shape: &Shape) -> Result<()> {
    // Out of the terminal's session, whose end would end the cluster.
    rustix::process::setsid()?;
    // `up` holds the other end of the input until the cluster is ready, or until its Ctrl-C.
    let (hang_up, abandoned) = tokio::sync::oneshot::channel::<()>();
    thread::spawn(move || {
        let _ = std::io::stdin().read(&mut [0]);
        drop(hang_up);
    });
    let kafka = tokio::select! {
        kafka = shape.release.builder().brokers(shape.brokers.unwrap_or(1)).start() => kafka?,
        _ = abandoned => return Ok(()),
    };

    let path = state_file("up.sock")?;
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path).map_err(|e| format!("cannot bind {path:?}: {e}"))?;
    let servers = kafka.bootstrap_servers();
    let greeting = format!("{servers} {} {}\n", kafka.broker_ids().len(), kafka.version());
    writeln!(std::io::stdout(), "{servers}")?;

    loop {
        let (mut caller, _) = listener.accept()?;
        let _ = caller.write_all(greeting.as_bytes());
        if read_line(&caller).is_ok_and(|request| request == "down\n") {
            drop(kafka);
            return Ok(fs::remove_file(&path)?);
        }
    }
}

fn start(shape: &Shape) -> Result<String> {
    eprintln!("Starting Kafka. The first use of a version downloads it.");
    let mut command = Command::new(env::current_exe()?);
    command.arg("serve");
    command.args(shape.brokers.map(|count| format!("--brokers={count}")));
    command.args(shape.release.version.as_ref().map(|version| format!("--version={version}")));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut daemon = command.spawn()?;

    let mut servers = String::new();
    BufReader::new(daemon.stdout.take().ok_or("no pipe")?).read_line(&mut servers)?;
    if servers.is_empty() {
        let output = daemon.wait_with_output()?;
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(match message.trim().trim_start_matches("error: ") {
            "" => format!("the cluster's process ended with {}", output.status).into(),
            message => message.into(),
        });
    }
    eprintln!("Kafka is up. `cargo kafka down` stops it.");
    Ok(servers.trim_end().to_owned())
}

/// The daemon and its greeting, if one is running.
fn connect() -> Result<Option<(UnixStream, String)>> {
    let path = state_file("up.sock")?;
    let greeted = UnixStream::connect(&path).and_then(|daemon| Ok((read_line(&daemon)?, daemon)));
    match greeted {
        Ok((greeting, daemon)) => Ok(Some((daemon, greeting))),
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            Ok(None)
        }
        Err(error) => Err(format!("cannot talk to {path:?}: {error}").into()),
    }
}

fn read_line(socket: &UnixStream) -> std::io::Result<String> {
    socket.set_read_timeout(Some(Duration::from_secs(60)))?;
    let mut line = String::new();
    BufReader::new(socket.take(1024)).read_line(&mut line)?;
    Ok(line)
}

/// Waits for any other `up` or `down` to finish.
fn take_turn() -> Result<File> {
    let file = File::create(state_file("up.lock")?)?;
    flock(&file, FlockOperation::LockExclusive)?;
    Ok(file)
}

fn state_file(name: &str) -> Result<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty());
    let home = || Some(Path::new(&set("HOME")?).join(".local/state"));
    let base = set("XDG_STATE_HOME").map(PathBuf::from).or_else(home);
    let dir = base.ok_or("set HOME or XDG_STATE_HOME")?.join("ottla-testkit");
    fs::create_dir_all(&dir).map_err(|error| format!("cannot make {dir:?}: {error}"))?;
    Ok(dir.join(name))
}
