//! A driver's process.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::Stdio;
use std::time::Duration;

use ottla_benches::driver::{Job, Report};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

/// Dropping it kills the driver.
pub(crate) struct Process {
    child: Child,
    errors: File,
}

impl Process {
    pub(crate) fn start(command: &[String], job: &Job) -> Result<Self, String> {
        let start = || {
            let errors = tempfile::tempfile()?;
            let mut driver = Command::new(&command[0]);
            driver.args(&command[1..]).args(job.arguments()).kill_on_drop(true);
            driver.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.try_clone()?);
            std::io::Result::Ok(Self { child: driver.spawn()?, errors })
        };
        start().map_err(|error| format!("cannot start {}: {error}", command[0]))
    }

    /// Waits for the report, adds `peak_kib` where the system tells it, and ends the driver.
    pub(crate) async fn finish(mut self, limit: Duration) -> Result<Report, String> {
        let mut lines = BufReader::new(self.child.stdout.take().ok_or("no output")?).lines();
        let report: Report = match timeout(limit, lines.next_line()).await {
            Ok(Ok(Some(line))) => line.parse()?,
            Ok(_) => return Err(self.last_words().unwrap_or("it ended with no report".into())),
            Err(_) => return Err(format!("no report within {limit:?}")),
        };
        let peak = self.peak_kib();
        // This closes its input, and lets a profiler around it write its file.
        let _ = timeout(Duration::from_secs(30), self.child.wait()).await;
        Ok(peak.into_iter().fold(report, |report, peak| report.with("peak_kib", peak)))
    }

    fn peak_kib(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()?)).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        line.split_whitespace().next()?.parse().ok()
    }

    fn last_words(&mut self) -> Option<String> {
        let mut bytes = Vec::new();
        self.errors.rewind().ok()?;
        (&self.errors).take(1 << 20).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let line = text.lines().rfind(|line| !line.is_empty() && !line.starts_with("note: "))?;
        Some(line.chars().filter(|it| !it.is_control()).take(200).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn run(script: &str, limit: Duration) -> Result<Report, String> {
        let command = ["sh", "-c", script].map(String::from);
        Process::start(&command, &Job::default())?.finish(limit).await
    }

    #[tokio::test]
    async fn a_driver_that_fails_babbles_or_hangs_gives_the_reason() {
        let long = Duration::from_secs(60);
        assert_eq!(run("echo records=3; cat", long).await.unwrap().0["records"], 3);
        assert_eq!(run("echo first >&2; echo last >&2", long).await.unwrap_err(), "last");
        assert!(run("echo hello", long).await.unwrap_err().contains("not a report"));
        assert!(run("read _", Duration::from_millis(1)).await.unwrap_err().contains("within 1ms"));
        let missing = Process::start(&["/no/such/driver".into()], &Job::default());
        assert!(missing.err().unwrap().starts_with("cannot start /no/such/driver"));
    }
}
