//! Kafka's tools and one-file Java programs, run beside the brokers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use super::background;
use super::cluster::Cluster;
use super::host::Host;
use super::process::{CHORE_TIMEOUT, Process, Program, Stdout};
use crate::Error;

const MAX_LINE_BYTES: usize = 64 << 20;
/// The JVM's exit status after `SIGTERM`, once its shutdown hooks have run.
const TERMINATED: i64 = 143;

/// A Java program to run on Kafka's class path. See [`Kafka::java`](super::Kafka::java).
///
/// It may run in a container, so it cannot count on this machine's files: pass data with
/// [`stdin`](Self::stdin) or [`file`](Self::file).
///
/// ```no_run
/// # async fn example(kafka: &ottla_testkit::Kafka) -> Result<(), ottla_testkit::Error> {
/// let topics = kafka
///     .java("org.apache.kafka.tools.TopicCommand")
///     .args(["--bootstrap-server", &kafka.bootstrap_servers(), "--list"])
///     .output()
///     .await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct JavaCommand {
    cluster: Arc<Cluster>,
    /// A class, or one of `files`.
    main: String,
    is_source: bool,
    args: Vec<String>,
    stdin: Vec<u8>,
    files: Vec<(String, Vec<u8>)>,
    timeout: Duration,
}

impl JavaCommand {
    pub(super) fn new(cluster: Arc<Cluster>, main: String) -> Self {
        Self {
            cluster,
            main,
            is_source: false,
            args: Vec::new(),
            stdin: Vec::new(),
            files: Vec::new(),
            timeout: Duration::from_secs(120),
        }
    }

    pub(super) fn from_source(cluster: Arc<Cluster>, name: String, source: String) -> Self {
        Self { is_source: true, ..Self::new(cluster, name.clone()).file(name, source) }
    }

    /// Adds an argument. No shell interprets it.
    pub fn arg(mut self, arg: impl AsRef<str>) -> Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    /// Adds arguments.
    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// What the program reads on its standard input, which is then closed. The default is nothing.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }

    /// Puts a file in the program's own working directory, as for `--command-config NAME`.
    pub fn file(mut self, name: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), content.into()));
        self
    }

    /// The deadline of [`output`](Self::output), and of each wait on a [`JavaProcess`]. The default
    /// is two minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs the program to its end and returns its standard output, of at most 1 GiB.
    ///
    /// A missed deadline or an exit status other than 0 is an error that carries the end of the
    /// standard error. Dropping the future kills the program.
    pub async fn output(self) -> Result<Vec<u8>, Error> {
        let timeout = self.timeout;
        background::run(async move {
            let (program, host) = self.prepare().await?;
            program.output(&host, timeout).await
        })
        .await
    }

    /// Starts the program and leaves it running.
    pub async fn spawn(self) -> Result<JavaProcess, Error> {
        let timeout = self.timeout;
        background::run(async move {
            let (program, host) = self.prepare().await?;
            let (process, stdout) = program.spawn(&host).await?;
            Ok(JavaProcess { process: Arc::new(process), stdout, line: Vec::new(), timeout })
        })
        .await
    }

    async fn prepare(self) -> Result<(Program, Arc<Host>), Error> {
        let Self { cluster, main, is_source, args, stdin, files, .. } = self;
        if is_source && !main.ends_with(".java") {
            return Err(Error::new(format!("the source file {main:?} must end in .java")));
        }
        let host = if is_source { cluster.jdk_host().await? } else { &cluster.host };

        let dir = format!("java-{:016x}", fastrand::u64(..));
        for (name, content) in files {
            if name.contains('/') {
                return Err(Error::new(format!("the file name {name:?} must have no folder")));
            }
            Program::write_file(&format!("{dir}/{name}"), content)
                .output(host, CHORE_TIMEOUT)
                .await?;
        }

        let script = r#"mkdir -p "$1" && cd "$1" && shift && exec "$@""#;
        let mut program = Program { stdin, ..Program::script(&main, script, &[&dir]) };
        program.argv.extend(host.java(cluster.for_benchmarks));
        program.argv.extend([main].into_iter().chain(args));
        Ok((program, host.clone()))
    }
}

// Arguments and files may hold passwords.
impl fmt::Debug for JavaCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JavaCommand").field("main", &self.main).finish_non_exhaustive()
    }
}

/// A running Java program. Dropping it, or its cluster, kills the program.
///
/// Up to 64 MiB of its output wait to be read. Beyond that the program blocks.
pub struct JavaProcess {
    process: Arc<Process>,
    stdout: Stdout,
    /// The start of a line whose end has not been read.
    line: Vec<u8>,
    timeout: Duration,
}

impl JavaProcess {
    /// The next line of standard output, or `None` once the program has ended with status 0.
    ///
    /// Bytes that are not UTF-8 become U+FFFD. Dropping the future loses nothing.
    pub async fn next_line(&mut self) -> Result<Option<String>, Error> {
        let (process, timeout) = (self.process.clone(), self.timeout);
        let mut stdout = (&mut self.stdout).take((MAX_LINE_BYTES - self.line.len()) as u64);
        let late = background::run(async move {
            tokio::time::sleep(timeout).await;
            Ok(())
        });
        tokio::select! {
            biased;
            read = stdout.read_until(b'\n', &mut self.line) => {
                read.map_err(|error| process.error(&format!("could not be read: {error}")))?;
            }
            _ = late => return Err(process.error(&format!("wrote no line within {timeout:?}"))),
        }

        if self.line.is_empty() {
            let ended = async move {
                process.wait(timeout).await?;
                process.succeeded(&[0])
            };
            return background::run(ended).await.map(|()| None);
        }
        if self.line.pop_if(|last| *last == b'\n').is_none() && self.line.len() == MAX_LINE_BYTES {
            return Err(process.error("wrote a line of more than 64 MiB"));
        }
        Ok(Some(String::from_utf8_lossy(&std::mem::take(&mut self.line)).into_owned()))
    }

    /// Sends `SIGTERM`, waits while the shutdown hooks run, and returns the lines not yet read.
    ///
    /// It is an error if the program had already failed. Dropping the future kills the program.
    pub async fn stop(self) -> Result<Vec<String>, Error> {
        let Self { process, stdout, line: mut rest, timeout } = self;
        background::run(async move {
            process.signal("TERM").await?;
            rest.extend(process.finish(stdout, timeout).await?);
            process.succeeded(&[0, TERMINATED])?;
            Ok(String::from_utf8_lossy(&rest).lines().map(String::from).collect())
        })
        .await
    }
}

impl fmt::Debug for JavaProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JavaProcess").finish_non_exhaustive()
    }
}
