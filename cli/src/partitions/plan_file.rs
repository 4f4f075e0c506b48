//! The JSON file that Kafka's own reassignment tool reads and writes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ottla::TopicPartition;
use serde::Deserialize;

/// Room for several hundred thousand partitions. It keeps a wrong path from filling memory.
const MAX_BYTES: u64 = 64 << 20;

pub(super) type Targets = BTreeMap<TopicPartition, Vec<i32>>;

#[derive(Deserialize)]
struct Plan {
    version: Option<u32>,
    partitions: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    topic: String,
    partition: i32,
    replicas: Vec<i32>,
    #[serde(default)]
    log_dirs: Vec<String>,
}

pub(super) fn read(path: &Path) -> Result<Targets> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes).with_context(|| format!("{} is no reassignment plan", path.display()))
}

fn parse(bytes: &[u8]) -> Result<Targets> {
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 64 MiB");
    // This follows a byte order mark, also one for UTF-16.
    let text = encoding_rs::UTF_8.decode(bytes).0;
    ensure!(!text.contains('\0'), "it is UTF-16 with no byte order mark; save it as UTF-8");
    ensure!(
        text.trim_start().starts_with('{'),
        "it must hold one JSON object, with no heading and no second plan"
    );
    let plan: Plan = serde_json::from_str(&text)?;
    ensure!(matches!(plan.version, None | Some(1)), "only version 1 is known");
    ensure!(!plan.partitions.is_empty(), "it names no partition");
    let mut targets = Targets::new();
    for Entry { topic, partition, replicas, log_dirs } in plan.partitions {
        let at = TopicPartition::new(topic, partition);
        ensure!(log_dirs.iter().all(|it| it == "any"), "{at} has log_dirs other than \"any\"");
        ensure!(targets.insert(at.clone(), replicas).is_none(), "it names {at} twice");
    }
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRY: &str = r#"{"topic":"t","partition":0,"replicas":[2,1],"log_dirs":["any","any"]}"#;

    #[test]
    fn a_plan_reads_the_same_however_it_was_saved() {
        let plan = format!("\u{feff}{{\"version\":1,\r\n\"partitions\":[{ENTRY}]}}\r\n");
        let wide = Vec::from_iter(plan.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [plan.as_bytes(), &plan.as_bytes()[3..], &wide] {
            assert_eq!(parse(bytes).unwrap(), [(("t", 0).into(), vec![2, 1])].into());
        }
    }

    #[test]
    fn a_plan_that_cannot_be_followed_says_why() {
        let placed = ENTRY.replace("any", "/data");
        for (entries, cause) in [
            (&*format!("{ENTRY},{ENTRY}"), "t-0 twice"),
            (&placed, "log_dirs"),
            ("", "no partition"),
        ] {
            let error = parse(format!("{{\"partitions\":[{entries}]}}").as_bytes()).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
