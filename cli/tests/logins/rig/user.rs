//! What a user does with a login: through the library, and through the binary.

use std::time::Duration;

use ottla::{Client, ClientBuilder, Error, ErrorKind, Record};
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio::time::timeout;

use crate::support::{Ottla, PATIENCE};

/// Every cluster here has it, with one partition.
pub(crate) const TOPIC: &str = "t";

pub(crate) fn client(servers: &str) -> ClientBuilder {
    Client::builder().bootstrap_servers(servers).exit_timeout(Duration::ZERO)
}

/// Writes a record on a connection of its own, and returns its value.
pub(crate) async fn write(client: &Client) -> String {
    let (producer, value) = (client.producer().build().await.unwrap(), unique());
    producer.send(Record::to(TOPIC).value(&value)).await.unwrap().await.unwrap();
    producer.close().await.unwrap();
    value
}

pub(crate) async fn assert_writes(builder: ClientBuilder) {
    write(&builder.build().await.unwrap()).await;
}

/// Expects an error that is final. One that was retried would end as a timeout.
pub(crate) async fn assert_refused(builder: ClientBuilder, why: &str) -> Error {
    let error = builder.build().await.expect_err(why);
    assert_error(&error, ErrorKind::Authentication, why);
    error
}

/// Makes one attempt, and expects an error of the kind that is retried.
pub(crate) async fn assert_may_pass(builder: ClientBuilder, why: &str) {
    let checks = builder.check().await.unwrap();
    assert_error(checks[0].failure().expect(why).1, ErrorKind::Connection, why);
}

#[track_caller]
pub(crate) fn assert_error(error: &Error, kind: ErrorKind, why: &str) {
    let is_expected = error.kind() == kind && error.to_string().contains(why);
    assert!(is_expected, "not {kind:?} with {why:?}, but {:?}: {error}", error.kind());
}

/// A `.properties` file for a `SASL_PLAINTEXT` listener.
pub(crate) struct Settings {
    servers: String,
    text: String,
    file: NamedTempFile,
    /// All of the binary's environment.
    variables: Vec<(String, String)>,
}

impl Settings {
    pub(crate) fn new(servers: &str, text: &str) -> Self {
        let text = format!("security.protocol=SASL_PLAINTEXT\n{text}\n");
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        Self { servers: servers.to_owned(), text, file, variables: Vec::new() }
    }

    pub(crate) fn variables(mut self, variables: &[(&str, &str)]) -> Self {
        self.variables.extend(variables.iter().map(|&(name, it)| (name.into(), it.into())));
        self
    }

    pub(crate) fn client(&self) -> ClientBuilder {
        client(&self.servers).properties(&self.text.parse().unwrap())
    }

    pub(crate) fn spawn(&self, line: &str) -> Child {
        let mut command = Ottla(self.servers.clone()).command(line);
        command.arg("-F").arg(self.file.path()).envs(self.variables.clone()).spawn().unwrap()
    }

    /// All that the binary prints, as an error if it fails.
    pub(crate) async fn run(&self, line: &str, input: &str) -> Result<String, String> {
        let mut child = self.spawn(line);
        // It may end without reading.
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.ok();
        let ended = timeout(PATIENCE, child.wait_with_output()).await.expect(line).unwrap();
        let text = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
        if ended.status.success() { Ok(text) } else { Err(text) }
    }

    pub(crate) async fn assert_binary_works(&self) {
        let value = unique();
        self.run(&format!("produce -t {TOPIC}"), &value).await.unwrap();
        let read = self.run(&format!("consume -t {TOPIC} -e"), "").await.unwrap();
        assert!(read.lines().any(|line| line == value), "{read}");
    }

    pub(crate) async fn assert_binary_refused(&self, why: &str) {
        let said = self.run("topics list", "").await.expect_err(why);
        assert!(said.contains(why) && !said.contains("no Kafka broker answered"), "{why}: {said}");
    }

    pub(crate) async fn assert_both_work(&self) {
        assert_writes(self.client()).await;
        self.assert_binary_works().await;
    }

    pub(crate) async fn assert_both_refused(&self, why: &str) {
        assert_refused(self.client(), why).await;
        self.assert_binary_refused(why).await;
    }
}

fn unique() -> String {
    format!("{:016x}", fastrand::u64(..))
}
