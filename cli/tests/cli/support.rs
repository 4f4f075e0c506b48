//! Running the binary, and talking to a monitor.

use std::process::Stdio;
use std::time::Duration;

use ottla::consumer::{Consumer, ConsumerBuilder, Event, OffsetReset, Records};
use ottla::{Client, OffsetAndMetadata};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{Instant, sleep, timeout};

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const NASTY: &str = "<script>\"x\"\n/";

/// A binary to test in place of cargo's, which has the features of every crate in the build.
pub(crate) fn built_alone() -> Option<std::ffi::OsString> {
    std::env::var_os("OTTLA_BINARY")
}

/// The binary, pointed at some brokers unless the text is empty.
pub(crate) struct Ottla(pub(crate) String);

impl Ottla {
    /// `line` is split at spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let own = || env!("CARGO_BIN_EXE_ottla").into();
        let mut command = Command::new(built_alone().unwrap_or_else(own));
        command.args(line.split(' ')).env_clear().kill_on_drop(true);
        if !self.0.is_empty() {
            command.args(["-b", &self.0]);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn spawn(&self, line: &str) -> Child {
        self.command(line).spawn().unwrap()
    }

    /// Expects success with this output, and with one line that holds `warning` unless it is empty.
    pub(crate) async fn prints(&self, line: &str, expected: &str, warning: &str) {
        let ended = timeout(PATIENCE, self.spawn(line).wait_with_output()).await.unwrap().unwrap();
        let [stdout, stderr] =
            [ended.stdout, ended.stderr].map(|it| String::from_utf8(it).unwrap());
        let warns = stderr.contains(warning) && stderr.lines().count() == warning.len().min(1);
        assert!(ended.status.success() && stdout == expected && warns, "{line}: {stdout} {stderr}");
    }

    /// Standard output, or if it fails standard error.
    pub(crate) async fn feed(&self, line: &str, input: &[u8]) -> Result<Vec<u8>, String> {
        let mut child = self.spawn(line);
        let mut stdin = child.stdin.take().unwrap();
        // It may end without reading.
        let write = async move { stdin.write_all(input).await.ok() };
        let (_, output) = tokio::join!(write, timeout(PATIENCE, child.wait_with_output()));
        let output = output.unwrap_or_else(|_| panic!("never ended: {line}")).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        if output.status.success() { Ok(output.stdout) } else { Err(stderr) }
    }

    pub(crate) async fn text(&self, line: &str) -> String {
        String::from_utf8(self.feed(line, b"").await.unwrap()).unwrap()
    }

    pub(crate) async fn json(&self, line: &str) -> Vec<Value> {
        let text = self.text(&format!("{line} --json")).await;
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) async fn fails(&self, line: &str, input: &[u8], cause: &str) {
        let stderr = self.feed(line, input).await.expect_err(line);
        assert!(stderr.contains(cause) && stderr.lines().count() == 1, "{line}: {stderr}");
    }

    pub(crate) async fn monitor(&self, options: &str) -> Monitor {
        let mut child = self.spawn(&format!("monitor --listen 127.0.0.1:0 {options}"));
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                eprintln!("monitor: {line}");
            }
        });
        let first = next_line(&mut lines(&mut child)).await;
        let monitor = Monitor { url: first.replace("listening on ", ""), child };
        until("the monitor is ready", async || monitor.get("/burrow/admin/ready").await.0 == 200)
            .await;
        monitor
    }
}

pub(crate) fn lines(child: &mut Child) -> Lines<BufReader<ChildStdout>> {
    BufReader::new(child.stdout.take().unwrap()).lines()
}

pub(crate) async fn next_line(lines: &mut Lines<BufReader<ChildStdout>>) -> String {
    timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().expect("the output ended")
}

/// Whether it succeeded, and its standard error.
pub(crate) async fn ended(child: Child) -> (bool, String) {
    let output = timeout(PATIENCE, child.wait_with_output()).await.unwrap().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

/// Sends SIGTERM.
pub(crate) async fn interrupt(child: &Child) {
    let kill = format!("kill {}", child.id().unwrap());
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
}

/// Sends SIGTERM, and expects a clean end.
pub(crate) async fn terminate(child: &mut Child) {
    interrupt(child).await;
    assert!(timeout(PATIENCE, child.wait()).await.unwrap().unwrap().success());
}

pub(crate) struct Monitor {
    pub(crate) url: String,
    pub(crate) child: Child,
}

impl Monitor {
    pub(crate) async fn get(&self, path: &str) -> (u16, String) {
        get(format!("{}{path}", self.url)).await.unwrap()
    }

    pub(crate) async fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path).await.1).unwrap()
    }

    /// Waits until a group of the cluster `local` is as wanted, and returns it.
    pub(crate) async fn group(&self, id: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let (path, started) =
            (format!("/api/clusters/local/groups/{}", encode(id)), Instant::now());
        loop {
            let group = self.json(&path).await;
            if wanted(&group) {
                return group;
            }
            assert!(started.elapsed() < PATIENCE, "never as wanted: {group:#}");
            sleep(Duration::from_millis(100)).await;
        }
    }
}

pub(crate) async fn get(url: String) -> Result<(u16, String), ureq::Error> {
    let call = move || {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let mut reply =
            config.timeout_global(Some(PATIENCE)).build().new_agent().get(url).call()?;
        Ok((reply.status().as_u16(), reply.body_mut().read_to_string()?))
    };
    tokio::task::spawn_blocking(call).await.unwrap()
}

pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub(crate) async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < PATIENCE, "never happened: {what}");
        sleep(Duration::from_millis(100)).await;
    }
}

pub(crate) async fn commit(client: &Client, group: &str, at: (&str, i32), offset: i64) {
    let offsets = [(at, OffsetAndMetadata::new(offset))];
    client.admin().alter_group_offsets(group, offsets).await.remove(0).unwrap();
}

/// A member that reads `topic` from its start, and commits only when told.
pub(crate) fn member(client: &Client, group: &str, topic: &str) -> ConsumerBuilder {
    let builder = client.consumer().group(group).subscribe([topic]).enable_auto_commit(false);
    builder.auto_offset_reset(OffsetReset::Earliest)
}

/// Reads one poll's records, and commits them.
pub(crate) async fn step(consumer: &mut Consumer) {
    drop(read(consumer).await);
    consumer.commit().await.unwrap();
}

/// One poll's records, which have been iterated.
pub(crate) async fn read(consumer: &mut Consumer) -> Records {
    loop {
        if let Event::Records(records) = consumer.poll().await.unwrap() {
            records.iter().for_each(drop);
            return records;
        }
    }
}
