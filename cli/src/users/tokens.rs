//! `ottla users tokens`. A token is named by its id, and its HMAC comes from the broker.

use std::time::Duration;

use anyhow::{Context, Result};
use ottla::admin::{Admin, DelegationToken, NewDelegationToken};
use serde_json::{Value, json};

use crate::execute::Execute;
use crate::output::{Failures, Output};
use crate::text::{date, join, or_dash, parse_seconds};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the tokens that this user may see
    List {
        /// Only those that log in as this principal, such as User:alice
        #[arg(long, value_name = "PRINCIPAL")]
        owner: Option<String>,
        /// Show their secrets too
        #[arg(long)]
        show_hmac: bool,
    },
    /// Create a token, and print it with its secret
    Create {
        /// Whom it logs in as, such as User:alice [default: this user]
        #[arg(long, value_name = "PRINCIPAL")]
        owner: Option<String>,
        /// Who may renew and expire it, besides its owner
        #[arg(long, value_name = "PRINCIPAL")]
        renewer: Vec<String>,
        /// How long renewals can keep it alive, such as 12h [default: the broker's]
        #[arg(long, value_name = "SPAN", value_parser = parse_seconds)]
        max_lifetime: Option<Duration>,
    },
    /// Set anew when a token expires
    Renew {
        // One id in 64 starts with a hyphen.
        #[arg(allow_hyphen_values = true)]
        id: String,
        /// How long from now, such as 12h [default: the broker's]
        #[arg(long, value_name = "SPAN", value_parser = parse_seconds)]
        period: Option<Duration>,
        /// Needed for a period that ends the token sooner
        #[arg(long)]
        execute: bool,
    },
    /// End a token now
    Expire {
        #[arg(allow_hyphen_values = true)]
        id: String,
        #[command(flatten)]
        execute: Execute,
    },
}

pub(super) async fn run(command: Command, admin: &Admin, out: &mut Output) -> Result<()> {
    match command {
        Command::List { owner, show_hmac } => {
            let mut tokens = admin.describe_delegation_tokens().await?;
            tokens.retain(|token| owner.as_ref().is_none_or(|owner| token.owner() == owner));
            show(&tokens, show_hmac, out)
        }
        Command::Create { owner, renewer, max_lifetime } => {
            let mut new = renewer.iter().fold(NewDelegationToken::new(), |new, it| new.renewer(it));
            if let Some(owner) = owner {
                new = new.owner(owner);
            }
            if let Some(lifetime) = max_lifetime {
                new = new.max_lifetime(lifetime);
            }
            show(&[admin.create_delegation_token(new).await?], true, out)
        }
        Command::Renew { id, period, execute } => {
            let token = find(&id, admin).await?;
            let end =
                period.map_or(i64::MAX, |it| crate::text::now_millis() + it.as_millis() as i64);
            anyhow::ensure!(
                execute || end >= token.expiry_timestamp(),
                "that would end the token at {}, and not at {}; add --execute to do so",
                date(end),
                date(token.expiry_timestamp())
            );
            let expiry = admin.renew_delegation_token(token.hmac(), period).await?;
            let json = json!({ "id": id, "expiry_timestamp": expiry });
            Ok(out.either(json, format_args!("{id} expires at {}", date(expiry)))?)
        }
        Command::Expire { id, execute } => {
            let token = find(&id, admin).await?;
            if execute.is_given() {
                admin.expire_delegation_token(token.hmac()).await?;
            }
            if out.json {
                let mut line = to_json(&token);
                line["executed"] = execute.is_given().into();
                out.json_line(&line)?;
            } else {
                show(&[token], false, out)?;
            }
            execute.finish(Failures::default(), out)
        }
    }
}

async fn find(id: &str, admin: &Admin) -> Result<DelegationToken> {
    let token = admin.describe_delegation_tokens().await?.into_iter().find(|it| it.id() == id);
    // Not echoed, as it may be the HMAC, which Kafka's own tool takes here.
    token
        .context("this user can see no token with that id; `ottla users tokens list` shows the ids")
}

fn show(tokens: &[DelegationToken], with_hmac: bool, out: &mut Output) -> Result<()> {
    if out.json {
        for token in tokens {
            let mut line = to_json(token);
            if with_hmac {
                line["hmac"] = token.hmac().into();
            }
            out.json_line(&line)?;
        }
        return Ok(());
    }
    let rows = tokens.iter().map(|token| {
        let renewers = Some(join(token.renewers(), ",")).filter(|it| !it.is_empty());
        [
            token.id().to_owned(),
            token.owner().to_owned(),
            or_dash(renewers),
            date(token.expiry_timestamp()),
            date(token.max_timestamp()),
            if with_hmac { token.hmac() } else { "hidden" }.to_owned(),
        ]
    });
    Ok(out.table(["ID", "OWNER", "RENEWERS", "EXPIRES", "RENEWABLE UNTIL", "HMAC"], rows)?)
}

fn to_json(token: &DelegationToken) -> Value {
    json!({
        "id": token.id(), "owner": token.owner(), "requester": token.requester(),
        "renewers": token.renewers(), "issue_timestamp": token.issue_timestamp(),
        "expiry_timestamp": token.expiry_timestamp(), "max_timestamp": token.max_timestamp(),
    })
}
