//! `ottla cluster features` and `set-features`.

use anyhow::{Result, ensure};
use ottla::admin::{Admin, Feature, FeatureUpdate, Features};
use serde_json::{Value, json};

use crate::execute::Execute;
use crate::output::{Failures, Output};
use crate::text::or_dash;

#[derive(Debug, clap::Args)]
pub(crate) struct SetArgs {
    /// Such as share.version=1. Level 0 turns a feature off
    #[arg(required = true, value_name = "FEATURE=LEVEL", value_parser = level)]
    levels: Vec<(String, i16)>,
    /// Allow a level to be lowered
    #[arg(long)]
    downgrade: bool,
    /// Lower it even if that loses metadata
    #[arg(long = "unsafe", requires = "downgrade")]
    may_lose_metadata: bool,
    #[command(flatten)]
    execute: Execute,
}

fn level(text: &str) -> Result<(String, i16), &'static str> {
    let (name, level) = text.split_once('=').ok_or("expected FEATURE=LEVEL")?;
    Ok((name.trim().to_owned(), level.trim().parse().map_err(|_| "the level is not a number")?))
}

pub(super) fn show(features: &Features, out: &mut Output) -> Result<()> {
    if out.json {
        return Ok(features.all().iter().try_for_each(|it| out.json_line(&to_json(it)))?);
    }
    let rows = features.all().iter().map(|it| {
        let supported = it.supported().map(|range| format!("{} to {}", range.start(), range.end()));
        [it.name().to_owned(), it.level().to_string(), or_dash(supported)]
    });
    Ok(out.table(["FEATURE", "LEVEL", "SUPPORTED"], rows)?)
}

pub(super) fn to_json(feature: &Feature) -> Value {
    let (min, max) = feature.supported().map(|range| range.into_inner()).unzip();
    json!({
        "feature": feature.name(), "level": feature.level(),
        "min_supported": min, "max_supported": max,
    })
}

pub(super) async fn set(args: SetArgs, admin: &Admin, out: &mut Output) -> Result<()> {
    let (current, is_executed) = (admin.describe_features().await?, args.execute.is_given());
    let mut updates = Vec::new();
    for (name, to) in &args.levels {
        let from = current.level(name);
        ensure!(*to >= from || args.downgrade, "{name} is at {from}; add --downgrade to lower it");
        updates.push(match *to >= from {
            true => FeatureUpdate::upgrade(name, *to),
            false if args.may_lose_metadata => FeatureUpdate::unsafe_downgrade(name, *to),
            false => FeatureUpdate::downgrade(name, *to),
        });
    }
    match is_executed {
        true => admin.update_features(updates).await?,
        false => admin.validate_features(updates).await?,
    }

    let mut rows = Vec::new();
    for (name, to) in &args.levels {
        let from = current.level(name);
        if out.json {
            out.json_line(
                &json!({ "feature": name, "from": from, "to": to, "executed": is_executed }),
            )?;
        }
        rows.push([name.clone(), from.to_string(), to.to_string()]);
    }
    if !out.json {
        out.table(["FEATURE", "FROM", "TO"], rows)?;
    }
    args.execute.finish(Failures::default(), out)
}
