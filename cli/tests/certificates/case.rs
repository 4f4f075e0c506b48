//! One set of properties, tried through the library and through the binary.

use std::collections::BTreeMap;
use std::process::Output;
use std::time::Duration;

use ottla::{Client, ClientBuilder, ErrorKind, Properties, Record};
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio::time::timeout;

use crate::lab::{PASSWORD, TOPIC, path};
use crate::support::{Ottla, PATIENCE};

#[derive(Clone, Debug)]
#[must_use]
pub(crate) struct Case(BTreeMap<&'static str, String>);

/// A case's properties in a file, which lasts as long as this.
pub(crate) struct Saved(NamedTempFile);

impl Case {
    /// With limits that a busy machine does not reach.
    pub(crate) fn new(servers: &str) -> Self {
        Self(BTreeMap::new())
            .set("bootstrap.servers", servers)
            .set("bootstrap.timeout.ms", "60000")
            .set("socket.connection.setup.timeout.ms", "60000")
    }

    pub(crate) fn set(mut self, key: &'static str, value: &str) -> Self {
        self.0.insert(key, value.to_owned());
        self
    }

    pub(crate) fn without(mut self, key: &str) -> Self {
        self.0.remove(key).unwrap();
        self
    }

    /// Names one of the lab's files.
    pub(crate) fn file(self, key: &'static str, name: &str) -> Self {
        self.set(key, path(name).to_str().unwrap())
    }

    pub(crate) fn pem(self, chain: &str, key: &str) -> Self {
        self.file("ssl.certificate.location", chain).file("ssl.key.location", key)
    }

    pub(crate) fn key_store(self, name: &str) -> Self {
        self.file("ssl.keystore.location", name).set("ssl.keystore.password", PASSWORD)
    }

    pub(crate) fn trust_store(self, name: &str) -> Self {
        let case = self.without("ssl.ca.location").file("ssl.truststore.location", name);
        case.set("ssl.truststore.password", PASSWORD)
    }

    /// Once for each TLS back end in the build.
    pub(crate) fn on_each_backend(self) -> impl Iterator<Item = Self> {
        let names = ["rustls"].into_iter().chain(cfg!(feature = "openssl").then_some("openssl"));
        names.map(move |name| self.clone().set("ssl.backend", name))
    }

    pub(crate) fn save(&self) -> Saved {
        let lines = self.0.iter().map(|(key, value)| format!("{key}={value}\n"));
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, String::from_iter(lines)).unwrap();
        Saved(file)
    }

    pub(crate) fn builder(&self) -> ClientBuilder {
        Client::builder().exit_timeout(Duration::ZERO).properties(&self.save().properties())
    }

    /// The library writes a record, and the binary reads it.
    pub(crate) async fn works(&self) {
        self.works_with_warnings(&[]).await;
    }

    /// Each of `expected` is part of one warning, and the settings give no others.
    pub(crate) async fn works_with_warnings(&self, expected: &[&str]) {
        let saved = self.save();
        let warnings = saved.properties().warnings();
        assert_eq!(warnings.len(), expected.len(), "{self:?}: {warnings:?}");
        let client = self.builder().build().await.unwrap_or_else(|it| panic!("{self:?}: {it}"));
        // It spans several TLS records.
        let value = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(100_000));
        let producer = client.producer().build().await.unwrap();
        let written = producer.send_and_wait(Record::to(TOPIC).value(&value)).await.unwrap();
        producer.close().await.unwrap();

        let line = format!("consume -t {TOPIC} -p 0 -c 1 -o {}", written.offset().unwrap());
        let (succeeded, stdout, stderr) = run(&mut saved.command(&line)).await;
        assert!(succeeded && stdout.trim_end() == value, "{self:?}: {stderr}");
        for (warning, part) in warnings.iter().zip(expected) {
            assert!(warning.contains(part) && stderr.contains(warning), "{warning}: {stderr}");
        }
    }

    /// Both give one short line that has all of `parts`, and no password.
    pub(crate) async fn is_refused(&self, kind: ErrorKind, parts: &[&str]) {
        let Err(error) = self.builder().build().await else { panic!("{self:?} connects") };
        assert_eq!(error.kind(), kind, "{self:?}: {error}");
        let (succeeded, _, stderr) = run(&mut self.save().command("topics list")).await;
        assert!(!succeeded, "{self:?} connects");
        let printed = Vec::from_iter(stderr.lines().filter(|it| !it.starts_with("warning: ")));
        assert_eq!(printed.len(), 1, "{self:?}: {stderr}");
        for message in [&error.to_string(), printed[0]] {
            let message = message.replace(path("").to_str().unwrap(), "");
            assert!(parts.iter().all(|part| message.contains(part)), "{self:?}: {message}");
            assert!(message.len() < 250 && !message.contains("Error("), "{message}");
            let mut passwords = self.0.iter().filter(|(key, _)| key.ends_with("password"));
            assert!(!passwords.any(|(_, password)| message.contains(password)), "{message}");
        }
    }
}

impl Saved {
    fn properties(&self) -> Properties {
        Properties::from_file(self.0.path()).unwrap()
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Ottla(String::new()).command(line);
        command.arg("-F").arg(self.0.path());
        command
    }
}

/// Whether it succeeded, its standard output and its standard error.
pub(crate) async fn run(command: &mut Command) -> (bool, String, String) {
    let Output { status, stdout, stderr } =
        timeout(PATIENCE, command.output()).await.unwrap().unwrap();
    (status.success(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}
