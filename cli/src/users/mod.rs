//! `ottla users`.

mod password;
mod tokens;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ottla::admin::{Admin, NewScramCredential, ScramCredential, ScramMechanism};
use serde_json::json;

use crate::execute::Execute;
use crate::output::{Failures, Output, note};

/// That of Kafka's own tools.
const DEFAULT_ITERATIONS: u32 = 4096;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List all SCRAM users, or some, with their mechanisms
    List { users: Vec<String> },
    /// Set a user's password. It comes from a file, from standard input, or from a prompt
    Set(SetArgs),
    /// Delete users' passwords. Their ACLs, quotas and tokens stay
    Delete {
        #[arg(required = true)]
        users: Vec<String>,
        /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: both]
        #[arg(long)]
        mechanism: Option<ScramMechanism>,
        #[command(flatten)]
        execute: Execute,
    },
    /// List, create, renew and expire delegation tokens
    #[command(subcommand)]
    Tokens(tokens::Command),
}

#[derive(Debug, clap::Args)]
pub(crate) struct SetArgs {
    /// The user's name, without "User:"
    user: String,
    /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: those that the user has, or both for a new one]
    #[arg(long)]
    mechanism: Option<ScramMechanism>,
    /// How many times the password is hashed [default: as before, or 4096]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(4096..=16_384))]
    iterations: Option<u32>,
    /// A file that holds the password, and nothing else
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    #[command(flatten)]
    execute: Execute,
}

/// One line of a plan.
struct Step {
    user: String,
    mechanism: ScramMechanism,
    iterations: u32,
    action: &'static str,
}

pub(crate) async fn run(command: Command, admin: Admin, out: &mut Output) -> Result<()> {
    match command {
        Command::List { users } => list(&users, &admin, out).await,
        Command::Set(args) => set(args, &admin, out).await,
        Command::Delete { users, mechanism, execute } => {
            let plan =
                Vec::from_iter(find(&users, mechanism, &admin).await?.iter().map(|it| Step {
                    user: it.user().to_owned(),
                    mechanism: it.mechanism(),
                    iterations: it.iterations(),
                    action: "delete",
                }));
            let mut results = Vec::new();
            if execute.is_given() {
                results = admin
                    .delete_scram_credentials(plan.iter().map(|it| (&it.user, it.mechanism)))
                    .await;
            }
            report(plan, results, execute, out)
        }
        Command::Tokens(command) => tokens::run(command, &admin, out).await,
    }
}

/// Fails for a user that has no such credential.
async fn find(
    users: &[String],
    mechanism: Option<ScramMechanism>,
    admin: &Admin,
) -> Result<Vec<ScramCredential>> {
    let mut credentials = Vec::new();
    for user in BTreeSet::from_iter(users) {
        let mut found = admin.describe_scram_credentials(user).await?;
        found.retain(|it| mechanism.is_none_or(|wanted| it.mechanism() == wanted));
        let kind = mechanism.map_or_else(|| "SCRAM".to_owned(), |it| it.to_string());
        ensure!(!found.is_empty(), "user {user:?} has no {kind} password");
        credentials.extend(found);
    }
    Ok(credentials)
}

async fn list(users: &[String], admin: &Admin, out: &mut Output) -> Result<()> {
    let credentials = match users {
        [] => admin.list_scram_credentials().await?,
        _ => find(users, None, admin).await?,
    };
    let mut rows = Vec::new();
    for it in &credentials {
        let (user, mechanism, iterations) =
            (it.user(), it.mechanism().to_string(), it.iterations());
        if out.json {
            out.json_line(
                &json!({ "user": user, "mechanism": mechanism, "iterations": iterations }),
            )?;
        }
        rows.push([user.to_owned(), mechanism, iterations.to_string()]);
    }
    if !out.json {
        out.table(["USER", "MECHANISM", "ITERATIONS"], rows)?;
    }
    Ok(())
}

async fn set(args: SetArgs, admin: &Admin, out: &mut Output) -> Result<()> {
    let SetArgs { user, mechanism, iterations, password_file, execute } = args;
    if user.starts_with("User:") {
        note(format_args!("warning: {user:?} looks like a principal; give the name alone"));
    }
    let current = admin.describe_scram_credentials(&user).await?;
    // By default, no mechanism is left with the old password.
    let mechanisms = match mechanism {
        Some(only) => vec![only],
        None if current.is_empty() => vec![ScramMechanism::Sha256, ScramMechanism::Sha512],
        None => current.iter().map(ScramCredential::mechanism).collect(),
    };
    for kept in current.iter().filter(|it| !mechanisms.contains(&it.mechanism())) {
        note(format_args!("warning: the password for {} stays as it is", kept.mechanism()));
    }
    let plan = Vec::from_iter(mechanisms.into_iter().map(|mechanism| {
        let before = current.iter().find(|it| it.mechanism() == mechanism);
        let iterations = iterations.or(before.map(ScramCredential::iterations));
        Step {
            user: user.clone(),
            mechanism,
            iterations: iterations.unwrap_or(DEFAULT_ITERATIONS),
            action: if before.is_some() { "replace" } else { "create" },
        }
    }));
    let mut results = Vec::new();
    if execute.is_given() {
        let password = password::read(password_file.as_deref())?;
        let credentials = plan.iter().map(|step| {
            NewScramCredential::new(&user, step.mechanism, &password).iterations(step.iterations)
        });
        results = admin.set_scram_credentials(credentials).await;
    }
    report(plan, results, execute, out)
}

/// Shows the steps that did not fail. A plan that was not carried out has no results.
fn report(
    plan: Vec<Step>,
    results: Vec<ottla::Result<()>>,
    execute: Execute,
    out: &mut Output,
) -> Result<()> {
    let (mut failures, mut results, mut rows) =
        (Failures::default(), results.into_iter(), Vec::new());
    for Step { user, mechanism, iterations, action } in plan {
        if failures.sift(results.next().unwrap_or(Ok(()))).is_none() {
            continue;
        }
        if out.json {
            out.json_line(&json!({
                "user": user, "mechanism": mechanism.to_string(), "iterations": iterations,
                "action": action, "executed": execute.is_given(),
            }))?;
        }
        rows.push([user, mechanism.to_string(), iterations.to_string(), action.to_owned()]);
    }
    if !out.json && !rows.is_empty() {
        out.table(["USER", "MECHANISM", "ITERATIONS", "ACTION"], rows)?;
    }
    execute.finish(failures, out)
}
