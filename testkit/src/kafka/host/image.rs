//! The image that a container runs: Apache's own, or one built from the jars with no pull.

use std::path::Path;

use futures_util::TryStreamExt;
use testcontainers::GenericImage;
use testcontainers::bollard::query_parameters::CreateImageOptions;
use testcontainers::bollard::{Docker, body_try_stream};
use testcontainers::runners::AsyncRunner;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use super::Host;
use super::container::failed;
use crate::Error;
use crate::kafka::jars::{self, DOWNLOAD_TIMEOUT};
use crate::kafka::process::Program;
use crate::kafka::settings::{Image, Version};

/// Part of the built image's tag. Raise it when `image.sh` or `pom.xml` changes what is inside.
const REVISION: u32 = 1;

/// Makes sure that the engine has the image, and returns its name and tag.
pub(super) async fn provide(
    docker: &Docker,
    image: Image,
    version: Version,
) -> Result<(&'static str, String), Error> {
    let (name, tag) = match image {
        Image::Official => ("docker.io/apache/kafka", version.to_string()),
        Image::Built => ("localhost/ottla-kafka", format!("{version}-{REVISION}")),
    };
    let reference = format!("{name}:{tag}");
    let _lock = jars::lock(&format!("image-{tag}")).await?;
    if docker.inspect_image(&reference).await.is_ok() {
        return Ok((name, tag));
    }
    let get = async {
        match image {
            Image::Official => pull(name, &tag).await,
            Image::Built => build(docker, &reference, version).await,
        }
    };
    let got = timeout(DOWNLOAD_TIMEOUT, get).await.unwrap_or_else(|_| Err(Error::new("timed out")));
    got.map_err(|error| error.context(format!("cannot get the image {reference}")))?;
    Ok((name, tag))
}

pub(super) fn java_options(image: Image) -> Vec<String> {
    let logging: &[&str] = match image {
        // Warnings to standard error, for Kafka 4 and for Kafka 3.
        Image::Official => &[
            "-Dlog4j2.configurationFile=/opt/kafka/config/tools-log4j2.yaml",
            "-Dlog4j.configuration=file:/opt/kafka/config/tools-log4j.properties",
        ],
        Image::Built => &[],
    };
    ["-cp", "/opt/kafka/libs/*"].iter().chain(logging).map(|word| word.to_string()).collect()
}

async fn pull(name: &str, tag: &str) -> Result<(), Error> {
    GenericImage::new(name, tag).pull_image().await.map(drop).map_err(|error| {
        Error::new(format!(
            "{error}. OTTLA_KAFKA_IMAGE=built and OTTLA_KAFKA_BACKEND=jvm need no registry"
        ))
    })
}

async fn build(docker: &Docker, reference: &str, version: Version) -> Result<(), Error> {
    if !cfg!(target_os = "linux") {
        return Err(Error::new(
            "OTTLA_KAFKA_IMAGE=built copies this machine's Java, so needs Linux",
        ));
    }
    jars::require("busybox", "busybox-static")?;
    jars::require("jlink", "a JDK")?;
    jars::check_java(version).await?;
    let libs = jars::fetch(version).await?;

    let host = Host::scratch(&std::env::temp_dir())?;
    let script = Program::script("the build", include_str!("image.sh"), &[&libs.to_string_lossy()]);
    script.output(&host, DOWNLOAD_TIMEOUT).await?;
    let path = Path::new(host.data_dir()).join("image.tar");
    let tar = tokio::fs::File::open(&path).await.map_err(jars::at(&path))?;

    let options = CreateImageOptions {
        from_src: Some("-".to_owned()),
        repo: Some(reference.to_owned()),
        ..CreateImageOptions::default()
    };
    let body = body_try_stream(ReaderStream::with_capacity(tar, 1 << 20));
    let progress = docker.create_image(Some(options), Some(body), None);
    let imported = progress.try_collect::<Vec<_>>().await;
    host.close().await;
    imported.map(drop).map_err(failed("import it"))
}
