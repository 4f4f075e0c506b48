//! Changes to the configs of a topic or a group.

use anyhow::{Result, ensure};
use ottla::admin::{Admin, ConfigChange, ConfigResource};
use serde_json::Value;

use crate::text::or_dash;

#[derive(Debug, clap::Args)]
pub(crate) struct ConfigArgs {
    /// Give a config a value
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    config: Vec<(String, String)>,
    /// Return a config to its default
    #[arg(long, value_name = "KEY")]
    delete_config: Vec<String>,
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// Changes that the broker has found valid.
pub(crate) struct Plan {
    change: ConfigChange,
    steps: Vec<Step>,
}

struct Step {
    name: String,
    from: Option<String>,
    /// `None` for the default.
    to: Option<String>,
}

impl ConfigArgs {
    pub(crate) async fn plan(self, admin: &Admin, resource: ConfigResource) -> Result<Plan> {
        let mut plan = Plan { change: ConfigChange::new(resource.clone()), steps: Vec::new() };
        if self.config.is_empty() && self.delete_config.is_empty() {
            return Ok(plan);
        }
        let current = admin.describe_configs([resource]).await.remove(0)?;
        let sets = self.config.into_iter().map(|(name, value)| (name, Some(value)));
        for (name, to) in sets.chain(self.delete_config.into_iter().map(|name| (name, None))) {
            ensure!(
                plan.steps.iter().all(|it| it.name != name),
                "the config {name:?} is named twice"
            );
            let entry = current.iter().find(|entry| entry.name() == name);
            // The broker lets a misspelt name pass if it is only to be deleted.
            ensure!(entry.is_some() || to.is_some(), "there is no config {name:?} to delete");
            plan.change = match &to {
                Some(value) => plan.change.set(&name, value),
                None => plan.change.delete(&name),
            };
            let from = entry.and_then(|it| it.value()).map(str::to_owned);
            plan.steps.push(Step { name, from, to });
        }
        admin.validate_configs([plan.change.clone()]).await.remove(0)?;
        Ok(plan)
    }
}

impl Plan {
    pub(crate) async fn carry_out(&self, admin: &Admin) -> ottla::Result<()> {
        if self.steps.is_empty() {
            return Ok(());
        }
        admin.alter_configs([self.change.clone()]).await.remove(0)
    }

    /// `common` has the fields that every JSON line gets.
    pub(crate) fn rows(&self, common: Value) -> Vec<(Value, [String; 3])> {
        let rows = self.steps.iter().map(|Step { name, from, to }| {
            let mut json = common.clone();
            json["config"] = name.as_str().into();
            json["from"] = from.as_deref().into();
            json["to"] = to.as_deref().into();
            let to = to.as_deref().unwrap_or("(default)");
            (json, [name.clone(), or_dash(from.as_deref()), to.to_owned()])
        });
        rows.collect()
    }
}
