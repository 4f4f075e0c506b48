//! `ottla acls`.

mod add;
mod resources;
mod selection;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ottla::admin::{Acl, Admin};
use serde_json::json;

use self::selection::Selection;
use crate::execute::Execute;
use crate::output::{Failures, Output};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List all ACLs, or those that the options find
    List(Selection),
    /// Allow or deny principals operations on resources
    Add(add::Args),
    /// Delete the ACLs that `list` finds with the same options
    Delete {
        /// Every ACL of the cluster
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        execute: Execute,
        #[command(flatten)]
        selection: Selection,
    },
}

pub(crate) async fn run(command: Command, admin: Admin, out: &mut Output) -> Result<()> {
    let mut failures = Failures::default();
    match command {
        Command::List(selection) => show(&selection.find(&admin).await?, None, out),
        Command::Add(args) => {
            let mut acls = args.acls()?;
            args.warn();
            keep_done(&mut acls, async |acls| admin.create_acls(acls).await, &mut failures).await;
            show(&acls, Some(true), out)?;
            failures.finish()
        }
        Command::Delete { all, execute, selection } => {
            ensure!(
                all == selection.is_everything(),
                "say which ACLs to delete, or give only --all"
            );
            let mut acls = selection.find(&admin).await?;
            ensure!(!acls.is_empty(), "no ACL matches; those on a prefix need --prefixed");
            if execute.is_given() {
                keep_done(&mut acls, async |acls| admin.delete_acls(acls).await, &mut failures)
                    .await;
            }
            show(&acls, Some(execute.is_given()), out)?;
            execute.finish(failures, out)
        }
    }
}

/// Leaves only the ACLs for which the change has worked.
async fn keep_done(
    acls: &mut BTreeSet<Acl>,
    change: impl AsyncFnOnce(BTreeSet<Acl>) -> Vec<ottla::Result<()>>,
    failures: &mut Failures,
) {
    let mut results = change(acls.clone()).await.into_iter();
    acls.retain(|_| results.next().and_then(|result| failures.sift(result)).is_some());
}

fn show(acls: &BTreeSet<Acl>, executed: Option<bool>, out: &mut Output) -> Result<()> {
    if executed.is_some() && acls.is_empty() {
        return Ok(());
    }
    let rows = acls.iter().map(|acl| {
        let resource = acl.resource();
        [
            resource.resource_type().to_string(),
            resource.name().to_owned(),
            resource.pattern_type().to_string(),
            acl.principal().to_owned(),
            acl.host().to_owned(),
            acl.operation().to_string(),
            acl.permission().to_string(),
        ]
    });
    if !out.json {
        let header =
            ["RESOURCE", "NAME", "PATTERN", "PRINCIPAL", "HOST", "OPERATION", "PERMISSION"];
        return Ok(out.table(header, rows)?);
    }
    for [resource_type, name, pattern_type, principal, host, operation, permission] in rows {
        let mut line = json!({
            "resource_type": resource_type, "name": name, "pattern_type": pattern_type,
            "principal": principal, "host": host, "operation": operation, "permission": permission,
        });
        if let Some(executed) = executed {
            line["executed"] = executed.into();
        }
        out.json_line(&line)?;
    }
    Ok(())
}
