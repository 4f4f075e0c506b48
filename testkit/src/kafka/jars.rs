//! Java on this machine, and the cache of Kafka's jars.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::host::{Host, search_path};
use super::process::{CHORE_TIMEOUT, Program};
use super::settings::{Version, variable};
use crate::Error;

pub(super) const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Leaves slf4j-simple as the only logger binding. Maven reports errors on standard output.
const DOWNLOAD: &str = "cat > pom.xml && mvn --batch-mode --quiet -Dkafka.version=\"$1\" \
    dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=libs \
    -DexcludeArtifactIds=slf4j-reload4j,slf4j-log4j12,log4j-slf4j-impl >&2";

/// The folder with this version's jars. It appears in one step, so if it is there it is whole.
pub(super) async fn fetch(version: Version) -> Result<PathBuf, Error> {
    let cache = cache_dir()?;
    let libs = cache.join(format!("kafka-{version}"));
    if libs.is_dir() {
        return Ok(libs);
    }
    require("mvn", "Maven")?;
    let _lock = lock("maven").await?;
    if libs.is_dir() {
        return Ok(libs);
    }

    let host = Host::scratch(&cache)?;
    let name = format!("Maven, fetching Kafka {version},");
    let mut maven = Program::script(name, DOWNLOAD, &[&version.to_string()]);
    maven.stdin = include_bytes!("pom.xml").to_vec();
    maven.output(&host, DOWNLOAD_TIMEOUT).await?;
    fs::rename(Path::new(host.data_dir()).join("libs"), &libs).map_err(at(&libs))?;
    Ok(libs)
}

pub(super) fn list(libs: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(libs).map_err(at(libs))?;
    let jars: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut jars = jars.map_err(at(libs))?;
    jars.sort();
    Ok(jars)
}

pub(super) async fn check_java(version: Version) -> Result<(), Error> {
    let oldest = version.oldest_java();
    let wanted = format!("Java {oldest} or later and Maven");
    require("java", &wanted)?;
    let host = Host::scratch(&env::temp_dir())?;
    let java = Program::new("`java --version`", vec!["java".into(), "--version".into()]);
    let found = match java.output(&host, CHORE_TIMEOUT).await {
        Ok(output) => String::from_utf8_lossy(&output).lines().next().unwrap_or("").to_owned(),
        Err(error) => error.to_string(),
    };
    host.close().await;
    // Such as "openjdk 17.0.2 2022-01-18". Java 8 lacks the option.
    let major = found.split([' ', '.', '-']).nth(1).and_then(|major| major.parse::<u32>().ok());
    if major.is_some_and(|major| major >= oldest) {
        return Ok(());
    }
    Err(Error::unavailable(format!("install {wanted} for Kafka {version}; found {found}")))
}

/// Fails, naming what to install, unless a program is on the path.
pub(super) fn require(program: &str, package: &str) -> Result<(), Error> {
    if env::split_paths(&search_path()).any(|dir| dir.join(program).is_file()) {
        return Ok(());
    }
    Err(Error::unavailable(format!("`{program}` is not on the PATH: install {package}")))
}

/// Keeps other tasks and processes from the same job until the file is dropped.
pub(super) async fn lock(job: &str) -> Result<File, Error> {
    let path = cache_dir()?.join(format!("{job}.lock"));
    let file = File::create(&path).map_err(at(&path))?;
    let deadline = Instant::now() + DOWNLOAD_TIMEOUT;
    loop {
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => return Ok(file),
            Err(Errno::WOULDBLOCK) if Instant::now() < deadline => {}
            Err(error) => return Err(Error::new(format!("cannot lock {path:?}: {error}"))),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

pub(super) fn cache_dir() -> Result<PathBuf, Error> {
    let base = match (variable("XDG_CACHE_HOME")?, variable("HOME")?) {
        (Some(cache), _) => PathBuf::from(cache),
        (None, Some(home)) => Path::new(&home).join(".cache"),
        (None, None) => return Err(Error::new("set HOME or XDG_CACHE_HOME, to cache Kafka there")),
    };
    let dir = base.join("ottla-testkit");
    fs::create_dir_all(&dir).and_then(|()| dir.canonicalize()).map_err(at(&dir))
}

pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(format!("cannot use {path:?}: {error}"))
}
