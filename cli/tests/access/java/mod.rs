//! Kafka's own tools see what Ottla has done, and Ottla sees what they have.

mod access;
mod cluster;

use crate::rig::{OPERATOR, PASSWORD, properties, rig};

/// What a tool prints, when run as the operator. `line` is split at spaces.
async fn tool(name: &str, line: &str) -> String {
    tool_with(&properties("PLAIN", OPERATOR, PASSWORD, ""), name, line).await.unwrap()
}

async fn tool_with(settings: &str, name: &str, line: &str) -> Result<String, ottla_testkit::Error> {
    let rig = rig().await;
    // Java reads the file as Latin-1.
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let command = (rig.0.java(format!("org.apache.kafka.tools.{name}")))
        .args(["--bootstrap-server", &rig.login_servers(), "--command-config", "settings"])
        .file("settings", String::from_iter(settings.encode_utf16().map(escape)));
    Ok(String::from_utf8(command.args(line.split(' ')).output().await?).unwrap())
}

#[track_caller]
fn assert_shows(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text}"));
}
