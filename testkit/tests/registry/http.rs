//! Just enough of an HTTP client.

use std::io;

use ottla::{Connector, Socket};
use ottla_testkit::SchemaRegistry;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// One kept connection.
pub(crate) struct Http {
    socket: BufReader<Box<dyn Socket>>,
    base: String,
    pub(crate) content_type: &'static str,
    pub(crate) authorization: Option<&'static str>,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    body: Value,
}

impl Answer {
    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.body
    }

    /// The status and the error code.
    #[track_caller]
    pub(crate) fn error(&self) -> (u16, u64) {
        (self.status, self.body["error_code"].as_u64().unwrap_or_else(|| panic!("{self:?}")))
    }

    pub(crate) fn message(&self) -> &str {
        self.body["message"].as_str().unwrap()
    }
}

impl Http {
    pub(crate) async fn tcp(url: &str) -> io::Result<Self> {
        let rest = url.strip_prefix("http://").unwrap();
        let (address, base) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Ok(Self::new(Box::new(TcpStream::connect(address).await?), base))
    }

    pub(crate) async fn pipe(registry: &SchemaRegistry) -> io::Result<Self> {
        Ok(Self::new(registry.connector().connect("any", 1).await?, ""))
    }

    /// A new registry, and a connection to it.
    pub(crate) async fn in_memory() -> (SchemaRegistry, Self) {
        let registry = SchemaRegistry::in_memory();
        let http = Self::pipe(&registry).await.unwrap();
        (registry, http)
    }

    fn new(socket: Box<dyn Socket>, base: &str) -> Self {
        let content_type = "application/vnd.schemaregistry.v1+json";
        Self {
            socket: BufReader::new(socket),
            base: base.into(),
            content_type,
            authorization: None,
        }
    }

    pub(crate) async fn get(&mut self, path: &str) -> Answer {
        self.send("GET", path, "").await.unwrap()
    }

    pub(crate) async fn delete(&mut self, path: &str) -> Answer {
        self.send("DELETE", path, "").await.unwrap()
    }

    pub(crate) async fn post(&mut self, path: &str, body: &Value) -> Answer {
        self.send("POST", path, &body.to_string()).await.unwrap()
    }

    pub(crate) async fn register(&mut self, subject: &str, schema: &Value) -> Answer {
        self.post(&format!("/subjects/{subject}/versions"), schema).await
    }

    pub(crate) async fn set_level(&mut self, path: &str, level: &str) -> Answer {
        self.send("PUT", path, &json!({"compatibility": level}).to_string()).await.unwrap()
    }

    pub(crate) async fn send(
        &mut self,
        method: &str,
        path: &str,
        body: &str,
    ) -> io::Result<Answer> {
        let login = self.authorization.map(|value| format!("Authorization: {value}\r\n"));
        let request = format!(
            "{method} {}{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {}\r\n{}\
             Content-Length: {}\r\n\r\n{body}",
            self.base,
            self.content_type,
            login.unwrap_or_default(),
            body.len(),
        );
        self.socket.write_all(request.as_bytes()).await?;

        let status = self.line().await?.split(' ').nth(1).unwrap().parse().unwrap();
        let mut body = Vec::new();
        while let Some((name, value)) = self.line().await?.split_once(':') {
            if name.eq_ignore_ascii_case("content-length") {
                body.resize(value.trim().parse().unwrap(), 0);
            }
        }
        self.socket.read_exact(&mut body).await?;
        Ok(Answer { status, body: serde_json::from_slice(&body).unwrap_or_default() })
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        match self.socket.read_line(&mut line).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(line),
        }
    }
}

/// The body that registers an Avro schema.
pub(crate) fn avro(schema: Value) -> Value {
    json!({"schema": schema.to_string()})
}

pub(crate) fn record(name: &str, fields: Value) -> Value {
    avro(json!({"type": "record", "name": name, "fields": fields}))
}

pub(crate) fn protobuf(text: &str) -> Value {
    json!({"schemaType": "PROTOBUF", "schema": text})
}

pub(crate) fn proto3(body: &str) -> Value {
    protobuf(&format!("syntax = \"proto3\";\n{body}\n"))
}

pub(crate) fn json_schema(schema: Value) -> Value {
    json!({"schemaType": "JSON", "schema": schema.to_string()})
}

/// Adds a reference to the first version of a subject.
pub(crate) fn referring(mut schema: Value, name: &str, subject: &str) -> Value {
    schema["references"] = json!([{"name": name, "subject": subject, "version": 1}]);
    schema
}
