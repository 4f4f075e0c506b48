//! A place that runs programs with Java and Kafka's jars at hand, and that vanishes with them.
//!
//! Each kind of host has a watchdog that reads a pipe from this process. However this process
//! ends, the kernel closes the pipe, and the watchdog kills the programs and deletes their files.

#[cfg(feature = "containers")]
mod container;
#[cfg(feature = "containers")]
mod engine;
#[cfg(feature = "containers")]
mod image;
mod local;

use std::net::Ipv4Addr;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

pub(super) use local::search_path;

use super::properties::Node;
use super::settings::{Backend, Image, Version};
use super::{KafkaBuilder, jars};
use crate::Error;

pub(super) type Reader = Pin<Box<dyn AsyncRead + Send>>;

/// The ends of a program that has been started.
pub(super) struct Pipes {
    pub(super) stdin: Pin<Box<dyn AsyncWrite + Send>>,
    pub(super) stdout: Reader,
    pub(super) stderr: Reader,
    /// The exit status, which is 128 plus the number of a fatal signal.
    pub(super) exit: BoxFuture<'static, Result<i64, Error>>,
}

/// What differs between the back ends.
trait Place: Send + Sync {
    fn backend(&self) -> Backend;

    /// Starts a program in the host's working directory.
    fn spawn(&self, argv: Vec<String>) -> BoxFuture<'_, Result<Pipes, Error>>;
}

pub(super) struct Host {
    place: Box<dyn Place>,
    /// The class path and the like.
    java_options: Vec<String>,
    data_dir: String,
    bind_address: Ipv4Addr,
    lifetime: Lifetime,
}

impl Host {
    /// The host that the builder, the environment and this machine lead to.
    pub(super) async fn choose(
        builder: &KafkaBuilder,
        version: Version,
        nodes: &[Node],
    ) -> Result<Arc<Self>, Error> {
        let image = Image::from_env(version)?;
        let backend = builder.backend.or(Backend::from_env()?);
        if backend == Some(Backend::Jvm) {
            return Self::jvm(version, builder.for_benchmarks).await;
        }
        match Self::container(image, version, nodes, builder.for_benchmarks).await {
            Err(no_engine) if no_engine.is_unavailable() && backend.is_none() => {
                Self::jvm(version, builder.for_benchmarks).await.map_err(|no_jvm| {
                    match no_jvm.is_unavailable() {
                        true => Error::unavailable(format!(
                            "Kafka needs either a container engine or Java.\n\
                             Containers: {no_engine}\nJVM: {no_jvm}"
                        )),
                        false => no_jvm,
                    }
                })
            }
            outcome => outcome,
        }
    }

    #[cfg(feature = "containers")]
    async fn container(
        image: Image,
        version: Version,
        nodes: &[Node],
        for_benchmarks: bool,
    ) -> Result<Arc<Self>, Error> {
        let engine = engine::Engine::connect().await?;
        if for_benchmarks && engine.relays() {
            return Err(Error::unavailable(
                "this engine's ports go through a relay, which would distort a benchmark: \
                 use the JVM back end, or an engine with host networking",
            ));
        }
        container::start(engine, image, version, nodes, for_benchmarks).await.map(Arc::new)
    }

    #[cfg(not(feature = "containers"))]
    async fn container(_: Image, _: Version, _: &[Node], _: bool) -> Result<Arc<Self>, Error> {
        Err(Error::unavailable("the cargo feature `containers` of ottla-testkit is off"))
    }

    /// This machine, with its own Java and the jars from Maven Central.
    pub(super) async fn jvm(version: Version, data_in_memory: bool) -> Result<Arc<Self>, Error> {
        jars::check_java(version).await?;
        let libs = jars::fetch(version).await?;
        let mut host = local::start(&std::env::temp_dir(), data_in_memory)?;
        host.java_options.extend(["-cp".into(), format!("{}/*", libs.display())]);
        Ok(Arc::new(host))
    }

    /// This machine, for a chore in a new folder inside `parent`.
    pub(super) fn scratch(parent: &Path) -> Result<Arc<Self>, Error> {
        local::start(parent, false).map(Arc::new)
    }

    pub(super) fn backend(&self) -> Backend {
        self.place.backend()
    }

    /// An absolute path for the brokers' logs. On a scratch host it is the working directory.
    pub(super) fn data_dir(&self) -> &str {
        &self.data_dir
    }

    /// Where a listener must bind to be reached at this machine's 127.0.0.1.
    pub(super) fn bind_address(&self) -> Ipv4Addr {
        self.bind_address
    }

    /// The start of a Java command line, to be followed by a main class.
    pub(super) fn java(&self, for_benchmarks: bool) -> Vec<String> {
        let tuning: &[&str] = match for_benchmarks {
            true => &["-Xms1g", "-Xmx1g", "-XX:+UseG1GC"],
            false => &["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"],
        };
        let common = [
            "-XX:-UsePerfData", // a killed JVM would leave a file in /tmp
            "-Xlog:disable",    // the JVM's own warnings would go to standard output
            "-Xlog:all=warning:stderr",
            "-Dfile.encoding=UTF-8",
            "-Dstdout.encoding=UTF-8",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        ];
        let fixed = ["java"].iter().chain(tuning).chain(&common).map(|word| word.to_string());
        fixed.chain(self.java_options.iter().cloned()).collect()
    }

    pub(super) async fn spawn(&self, argv: Vec<String>) -> Result<Pipes, Error> {
        if self.is_closed() {
            return Err(Error::new("the cluster has been dropped"));
        }
        self.place.spawn(argv).await
    }

    pub(super) fn is_closed(&self) -> bool {
        self.lifetime.closing.is_cancelled()
    }

    /// Ends all programs and deletes all files. Dropping the host does so without waiting.
    pub(super) async fn close(&self) {
        self.lifetime.closing.cancel();
        self.lifetime.closed.cancelled().await;
    }
}

/// Runs a clean-up in the background when it is closed or dropped.
struct Lifetime {
    closing: CancellationToken,
    closed: CancellationToken,
}

impl Lifetime {
    fn new(clean_up: impl Future<Output = ()> + Send + 'static) -> Self {
        let lifetime = Self { closing: CancellationToken::new(), closed: CancellationToken::new() };
        let (closing, closed) = (lifetime.closing.clone(), lifetime.closed.clone().drop_guard());
        tokio::spawn(async move {
            closing.cancelled().await;
            clean_up.await;
            drop(closed);
        });
        lifetime
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}
