//! `ottla transactions`.

use std::time::Duration;

use anyhow::Result;
use ottla::admin::{
    Admin, HangingTransaction, ProducerState, TransactionDescription, TransactionFilter,
    TransactionState,
};
use ottla::{ErrorKind, TopicPartition};
use serde_json::{Value, json};

use crate::execute::Execute;
use crate::groups::{assignment, assignment_json};
use crate::output::{Failures, Output};
use crate::selection::{self, Selection};
use crate::text::{date, or_dash, parse_seconds};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List transactional ids and their states
    List {
        /// Only those in this state, such as Ongoing
        #[arg(long)]
        state: Vec<TransactionState>,
        /// Only the one with this producer id
        #[arg(long, value_name = "ID")]
        producer_id: Vec<i64>,
        /// Only those whose latest transaction began longer ago than this, such as 5m
        #[arg(long, value_name = "AGE", value_parser = parse_seconds)]
        older_than: Option<Duration>,
        /// Only ids that match this regular expression as a whole
        #[arg(long, value_name = "REGEX")]
        pattern: Option<String>,
    },
    /// Show each transactional id's producer and latest transaction
    Describe {
        #[arg(required = true)]
        ids: Vec<String>,
    },
    /// Show the producers that partitions know, and where their open transactions start
    Producers {
        /// A topic, or some of its partitions
        #[arg(short, long, value_name = "TOPIC[:0,1,..]", required = true)]
        topic: Vec<Selection>,
    },
    /// Fence each transactional id's producer, and abort its open transaction
    Fence {
        #[arg(required = true)]
        ids: Vec<String>,
        #[command(flatten)]
        execute: Execute,
    },
    /// Find open transactions that no coordinator will end
    FindHanging {
        /// A topic, or some of its partitions [default: all, internal ones included]
        #[arg(short, long, value_name = "TOPIC[:0,1,..]")]
        topic: Vec<Selection>,
        /// Only partitions with a replica on this broker
        #[arg(long, value_name = "ID")]
        broker: Option<i32>,
        /// Only transactions whose last record is at least this old. 0 takes all
        #[arg(long, value_name = "AGE", default_value = "15m", value_parser = parse_seconds)]
        idle_for: Duration,
    },
    /// Abort a hanging transaction in one partition
    Abort {
        #[arg(short, long)]
        topic: String,
        #[arg(short, long, value_name = "N")]
        partition: i32,
        /// The offset of its first record, as find-hanging shows it
        #[arg(long, value_name = "OFFSET")]
        start_offset: i64,
        #[command(flatten)]
        execute: Execute,
    },
}

pub(crate) async fn run(command: Command, admin: Admin, out: &mut Output) -> Result<()> {
    match command {
        Command::List { state, producer_id, older_than, pattern } => {
            let mut filter = TransactionFilter::all().states(state).producer_ids(producer_id);
            if let Some(age) = older_than {
                filter = filter.older_than(age);
            }
            if let Some(pattern) = pattern {
                filter = filter.pattern(pattern);
            }
            list(&admin, filter, out).await
        }
        Command::Describe { ids } => {
            let mut failures = Failures::default();
            let described = admin.describe_transactions(&ids).await.into_iter();
            let found = Vec::from_iter(described.filter_map(|it| failures.sift(it)));
            if !found.is_empty() {
                out.rows(TRANSACTION, found.iter().map(transaction_row))?;
            }
            failures.finish()
        }
        Command::Producers { topic } => producers(&admin, &topic, out).await,
        Command::Fence { ids, execute } => fence(&admin, ids, execute, out).await,
        Command::FindHanging { topic, broker, idle_for } => {
            find_hanging(&admin, &topic, broker, idle_for, out).await
        }
        Command::Abort { topic, partition, start_offset, execute } => {
            let at = TopicPartition::new(topic, partition);
            let hanging = admin.hanging_transaction(&at, start_offset).await?;
            if execute.is_given() {
                admin.abort_transaction(&at, start_offset).await?;
            }
            out.rows(HANGING, [marked(hanging_row(&hanging), execute)])?;
            execute.finish(Failures::default(), out)
        }
    }
}

async fn list(admin: &Admin, filter: TransactionFilter, out: &mut Output) -> Result<()> {
    let listed = admin.list_transactions(filter).await?;
    let rows = listed.iter().map(|it| {
        let (state, producer, broker) =
            (it.state().to_string(), it.producer_id(), it.coordinator());
        let json = json!({
            "transactional_id": it.id(), "state": state, "producer_id": producer,
            "coordinator": broker,
        });
        (json, [it.id().into(), state, producer.to_string(), broker.to_string()])
    });
    Ok(out.rows(["TRANSACTIONAL-ID", "STATE", "PRODUCER-ID", "COORDINATOR"], rows)?)
}

async fn producers(admin: &Admin, chosen: &[Selection], out: &mut Output) -> Result<()> {
    let partitions = selection::describe(admin, chosen).await?;
    let described = admin.describe_producers(partitions.keys()).await;
    let (mut rows, mut failures) = (Vec::new(), Failures::default());
    for (at, producers) in partitions.keys().zip(described) {
        rows.extend(failures.sift(producers).iter().flatten().map(|it| producer_row(at, it)));
    }
    out.rows(PRODUCER, rows)?;
    failures.finish()
}

async fn fence(admin: &Admin, ids: Vec<String>, execute: Execute, out: &mut Output) -> Result<()> {
    // Fencing would create an id that is misspelt, so each must be known.
    let mut plan = Vec::new();
    for (id, described) in ids.iter().zip(admin.describe_transactions(&ids).await) {
        plan.push(match described {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let cells = std::array::from_fn(|at| or_dash((at == 0).then_some(id)));
                (json!({ "transactional_id": id }), cells)
            }
            described => transaction_row(&described?),
        });
    }
    let mut failures = Failures::default();
    if execute.is_given() {
        plan = failures.keep(plan, admin.fence_producers(&ids).await);
    }
    out.rows(TRANSACTION, plan.into_iter().map(|row| marked(row, execute)))?;
    execute.finish(failures, out)
}

async fn find_hanging(
    admin: &Admin,
    chosen: &[Selection],
    broker: Option<i32>,
    idle_for: Duration,
    out: &mut Output,
) -> Result<()> {
    let mut partitions = selection::describe(admin, chosen).await?;
    if let Some(id) = broker {
        partitions.retain(|_, it| it.replicas().contains(&id));
        anyhow::ensure!(!partitions.is_empty(), "broker {id} has none of these partitions");
    }
    let found = admin.find_hanging_transactions(partitions.keys(), idle_for).await;
    let is_complete = found.iter().all(Result::is_ok);
    let mut failures = Failures::default();
    let hanging = Vec::from_iter(found.into_iter().filter_map(|it| failures.sift(it)).flatten());
    if !hanging.is_empty() {
        out.rows(HANGING, hanging.iter().map(hanging_row))?;
    } else if is_complete && !out.json {
        let age = humantime::format_duration(idle_for);
        let searched = selection::extent(chosen, partitions.len());
        out.line(format_args!(
            "no hanging transaction has been idle for {age} or more, in {searched}"
        ))?;
    }
    failures.finish()
}

type Row<const N: usize> = (Value, [String; N]);

fn marked<const N: usize>((mut json, cells): Row<N>, execute: Execute) -> Row<N> {
    json["executed"] = execute.is_given().into();
    (json, cells)
}

const TRANSACTION: [&str; 8] = [
    "TRANSACTIONAL-ID",
    "STATE",
    "PRODUCER-ID",
    "EPOCH",
    "COORDINATOR",
    "TIMEOUT",
    "STARTED",
    "PARTITIONS",
];

fn transaction_row(it: &TransactionDescription) -> Row<8> {
    let json = json!({
        "transactional_id": it.id(), "state": it.state().to_string(),
        "producer_id": it.producer_id(), "producer_epoch": it.producer_epoch(),
        "coordinator": it.coordinator(), "timeout_ms": it.timeout().as_millis() as u64,
        "start_time": it.start_time(), "partitions": assignment_json(it.partitions()),
    });
    let cells = [
        it.id().into(),
        it.state().to_string(),
        it.producer_id().to_string(),
        it.producer_epoch().to_string(),
        it.coordinator().to_string(),
        humantime::format_duration(it.timeout()).to_string(),
        or_dash(it.start_time().map(date)),
        assignment(it.partitions()),
    ];
    (json, cells)
}

const PRODUCER: [&str; 7] =
    ["TOPIC", "PARTITION", "PRODUCER-ID", "EPOCH", "SEQUENCE", "LAST-WRITE", "START-OFFSET"];

fn producer_row(at: &TopicPartition, it: &ProducerState) -> Row<7> {
    let json = json!({
        "topic": at.topic(), "partition": at.partition(), "producer_id": it.producer_id(),
        "producer_epoch": it.producer_epoch(), "last_sequence": it.last_sequence(),
        "last_timestamp": it.last_timestamp(), "coordinator_epoch": it.coordinator_epoch(),
        "start_offset": it.transaction_start_offset(),
    });
    let cells = [
        at.topic().into(),
        at.partition().to_string(),
        it.producer_id().to_string(),
        it.producer_epoch().to_string(),
        or_dash(it.last_sequence()),
        or_dash(it.last_timestamp().map(date)),
        or_dash(it.transaction_start_offset()),
    ];
    (json, cells)
}

const HANGING: [&str; 7] = [
    "TOPIC",
    "PARTITION",
    "START-OFFSET",
    "PRODUCER-ID",
    "EPOCH",
    "LAST-WRITE",
    "TRANSACTIONAL-ID",
];

fn hanging_row(it: &HangingTransaction) -> Row<7> {
    let (mut json, [topic, partition, producer, epoch, _, last_write, start]) =
        producer_row(it.topic_partition(), it.producer());
    json["transactional_id"] = it.transactional_id().into();
    (json, [topic, partition, start, producer, epoch, last_write, or_dash(it.transactional_id())])
}
