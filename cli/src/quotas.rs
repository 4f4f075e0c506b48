//! `ottla quotas`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use ottla::admin::{Admin, QuotaChange, QuotaEntity, QuotaName};
use serde_json::{Value, json};

use crate::execute::Execute;
use crate::output::{Failures, Output, note};
use crate::text::or_dash;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List all quotas, or those of a user, a client id or an address
    List(Entity),
    /// Set and remove the quotas of a user, a client id, both together, or an address
    Set {
        /// Such as producer_byte_rate=1048576, consumer_byte_rate, request_percentage,
        /// controller_mutation_rate or connection_creation_rate
        #[arg(value_name = "KEY=VALUE", value_parser = limit, required_unless_present = "remove")]
        limits: Vec<(String, f64)>,
        /// Remove these quotas
        #[arg(long, value_name = "KEY", value_delimiter = ',')]
        remove: Vec<String>,
        #[command(flatten)]
        execute: Execute,
        #[command(flatten)]
        entity: Entity,
    },
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Entity")]
pub(crate) struct Entity {
    /// A user's name, without "User:"
    #[arg(long, value_name = "NAME", conflicts_with = "default_user")]
    user: Option<String>,
    /// Each user with no quota of its own
    #[arg(long)]
    default_user: bool,
    /// A client.id
    #[arg(long, value_name = "ID", conflicts_with = "default_client_id")]
    client_id: Option<String>,
    /// Each client.id with no quota of its own
    #[arg(long)]
    default_client_id: bool,
    /// An IP address
    #[arg(long, value_name = "ADDRESS", conflicts_with = "default_ip")]
    ip: Option<String>,
    /// Each address with no quota of its own
    #[arg(long)]
    default_ip: bool,
}

impl Entity {
    fn chosen(self) -> Result<Option<QuotaEntity>> {
        if let Some(user) = self.user.as_ref().filter(|user| user.starts_with("User:")) {
            note(format_args!("warning: {user:?} looks like a principal; give the name alone"));
        }
        let names = [&self.user, &self.client_id, &self.ip];
        ensure!(
            !names.into_iter().flatten().any(|name| name == "<default>"),
            "for <default>, use --default-user, --default-client-id or --default-ip"
        );
        let name = |name: Option<String>, is_default: bool| {
            name.map(QuotaName::Named).or(is_default.then_some(QuotaName::Default))
        };
        let clients = match (
            name(self.user, self.default_user),
            name(self.client_id, self.default_client_id),
        ) {
            (Some(user), Some(id)) => Some(QuotaEntity::user_and_client_id(user, id)),
            (user, id) => user.map(QuotaEntity::user).or(id.map(QuotaEntity::client_id)),
        };
        let address = name(self.ip, self.default_ip).map(QuotaEntity::ip);
        ensure!(
            clients.is_none() || address.is_none(),
            "an address goes with no user or client id"
        );
        Ok(clients.or(address))
    }
}

fn limit(text: &str) -> Result<(String, f64), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().parse().map_err(|_| "the value is not a number")?))
}

pub(crate) async fn run(command: Command, admin: Admin, out: &mut Output) -> Result<()> {
    match command {
        Command::List(entity) => list(entity.chosen()?, &admin, out).await,
        Command::Set { limits, remove, execute, entity } => {
            let entity = entity.chosen()?.context("say whose quota it is, as with --user")?;
            let named = limits.len() + remove.len();
            let mut wanted = BTreeMap::from_iter(remove.into_iter().map(|key| (key, None)));
            wanted.extend(limits.into_iter().map(|(key, value)| (key, Some(value))));
            ensure!(wanted.len() == named, "a quota is named twice");
            set(entity, wanted, execute, &admin, out).await
        }
    }
}

async fn list(entity: Option<QuotaEntity>, admin: &Admin, out: &mut Output) -> Result<()> {
    let quotas = match entity {
        Some(entity) => admin.describe_client_quotas(&entity).await?,
        None => admin.list_client_quotas().await?,
    };
    let mut rows = Vec::new();
    for quota in &quotas {
        for (key, &value) in quota.values() {
            if out.json {
                let entity = to_json(quota.entity());
                out.json_line(&json!({ "entity": entity, "quota": key, "value": value }))?;
            }
            rows.push([quota.entity().to_string(), key.clone(), value.to_string()]);
        }
    }
    if !out.json {
        out.table(["ENTITY", "QUOTA", "VALUE"], rows)?;
    }
    Ok(())
}

async fn set(
    entity: QuotaEntity,
    wanted: BTreeMap<String, Option<f64>>,
    execute: Execute,
    admin: &Admin,
    out: &mut Output,
) -> Result<()> {
    let found = admin.describe_client_quotas(&entity).await?;
    let current = |key: &str| found.iter().find(|it| *it.entity() == entity)?.values().get(key);
    let mut change = QuotaChange::new(entity.clone());
    for (key, value) in &wanted {
        // Brokers remove any key without complaint, even a misspelt one.
        ensure!(value.is_some() || current(key).is_some(), "{entity} has no quota {key:?}");
        change = match *value {
            Some(value) => change.set(key, value),
            None => change.remove(key),
        };
    }
    match execute.is_given() {
        true => admin.alter_client_quotas([change]).await.remove(0)?,
        false => admin.validate_client_quotas([change]).await.remove(0)?,
    }

    let mut rows = Vec::new();
    for (key, to) in &wanted {
        if out.json {
            out.json_line(&json!({
                "entity": to_json(&entity), "quota": key,
                "from": current(key), "to": to, "executed": execute.is_given(),
            }))?;
        }
        rows.push([entity.to_string(), key.clone(), or_dash(current(key)), or_dash(*to)]);
    }
    if !out.json {
        out.table(["ENTITY", "QUOTA", "FROM", "TO"], rows)?;
    }
    execute.finish(Failures::default(), out)
}

/// A default is null, as in Kafka's own API.
fn to_json(entity: &QuotaEntity) -> Value {
    let parts = entity.parts().map(|(kind, name)| match name {
        QuotaName::Named(name) => (kind, name.as_str().into()),
        QuotaName::Default => (kind, Value::Null),
    });
    parts.collect()
}
