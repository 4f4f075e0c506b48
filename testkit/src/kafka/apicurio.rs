//! A real schema registry, as a JVM process on loopback.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fmt, fs};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::host::Host;
use super::ports::Port;
use super::process::{Process, Program};
use super::{background, jars};
use crate::Error;

const VERSION: &str = "2.3.1.Final";
const API: &str = "/apis/ccompat/v6";
const START_TIMEOUT: Duration = Duration::from_secs(180);

/// Takes the archive alone, since the jar's own dependencies are not all on Maven Central.
const DOWNLOAD: &str = "mvn --batch-mode --quiet dependency:copy -DoutputDirectory=. \
    -Dartifact=\"io.apicurio:apicurio-registry-app:$1:tar.gz:all\" >&2 \
    && mkdir app && tar -xzf ./*.tar.gz -C app";

/// Apicurio Registry, which keeps its schemas in memory. It needs Java and Maven.
///
/// Register one schema at a time: it may answer 500 when two requests write at once.
///
/// Dropping it ends the process. So does the end of this one. It is tied to no tokio runtime.
pub struct Apicurio {
    url: String,
    host: Arc<Host>,
    process: Process,
    port: Port,
}

impl Apicurio {
    /// Starts it and waits until it answers. The first call on a machine downloads 100 MB.
    ///
    /// Dropping the future ends what it has started.
    pub async fn start() -> Result<Self, Error> {
        background::run(async {
            jars::require("java", "Java 17 or later")?;
            let jar = fetch().await?.join(format!("apicurio-registry-app-{VERSION}-runner.jar"));
            let (host, port) = (Host::scratch(&env::temp_dir())?, Port::claim()?);
            let mut argv = host.java(false);
            argv.extend([
                format!("-Dquarkus.http.host={}", port.address.ip()),
                format!("-Dquarkus.http.port={}", port.address.port()),
                "-Dquarkus.log.console.stderr=true".into(),
                "-Dregistry.enable.sentry=false".into(),
                "-jar".into(),
                jar.display().to_string(),
            ]);
            let (process, _) = Program::new("Apicurio", argv).spawn(&host).await?;
            let apicurio =
                Self { url: format!("http://{}{API}", port.address), host, process, port };
            apicurio.wait_until_ready().await?;
            Ok(apicurio)
        })
        .await
    }

    /// Where it speaks Confluent's API. The URL has a path.
    pub fn url(&self) -> &str {
        &self.url
    }

    async fn wait_until_ready(&self) -> Result<(), Error> {
        let probe = || async {
            let mut stream = TcpStream::connect(self.port.address).await?;
            let request = format!("GET {API}/subjects HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n");
            stream.write_all(request.as_bytes()).await?;
            let mut status = [0; 12];
            stream.read_exact(&mut status).await.map(|_| &status == b"HTTP/1.1 200")
        };
        let deadline = Instant::now() + START_TIMEOUT;
        while !matches!(timeout(Duration::from_secs(10), probe()).await, Ok(Ok(true))) {
            if self.process.has_ended() {
                return Err(self.process.error("ended while starting"));
            }
            if Instant::now() > deadline {
                return Err(self
                    .process
                    .error(&format!("did not answer within {START_TIMEOUT:?}")));
            }
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}

impl Drop for Apicurio {
    fn drop(&mut self) {
        let host = self.host.clone();
        background::block_on(async move { host.close().await });
    }
}

impl fmt::Debug for Apicurio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Apicurio").field("url", &self.url).finish_non_exhaustive()
    }
}

/// The unpacked archive. It appears in one step, so if it is there it is whole.
async fn fetch() -> Result<PathBuf, Error> {
    let cache = jars::cache_dir()?;
    let app = cache.join(format!("apicurio-{VERSION}"));
    if app.is_dir() {
        return Ok(app);
    }
    jars::require("mvn", "Maven")?;
    let _lock = jars::lock("maven").await?;
    if !app.is_dir() {
        let host = Host::scratch(&cache)?;
        let maven = Program::script("Maven, fetching Apicurio,", DOWNLOAD, &[VERSION]);
        maven.output(&host, jars::DOWNLOAD_TIMEOUT).await?;
        fs::rename(Path::new(host.data_dir()).join("app"), &app).map_err(jars::at(&app))?;
    }
    Ok(app)
}
