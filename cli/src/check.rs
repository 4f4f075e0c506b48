//! `ottla check`.

use std::time::Duration;

use anyhow::{Result, ensure};
use ottla::{Client, ConnectionCheck, ConnectionStep, ErrorKind};
use serde_json::json;

use crate::connect::Connection;
use crate::output::{Output, note};

/// Unless the properties set one. A dropped packet should not cost more.
const SETUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// If all is well, also print the client's settings as they are in effect
    #[arg(long)]
    settings: bool,
}

pub(crate) async fn run(args: Args, connection: &Connection, out: &mut Output) -> Result<()> {
    let builder = Client::builder().connection_setup_timeout(SETUP_TIMEOUT);
    let properties = connection.properties()?;
    let checks = builder.properties(&properties).check().await?;
    checks.iter().try_for_each(|check| print(check, out))?;
    let failed = checks.iter().filter(|check| check.failure().is_some()).count();
    ensure!(failed == 0, "{failed} of {} addresses cannot be used", checks.len());
    // In the background, a role's `build` checks its settings and waits for nothing.
    let client = Client::builder().exit_timeout(Duration::ZERO).properties(&properties);
    let client = client.connect_in_background(true).build().await?;
    let producer = client.producer().properties(&"transactional.id=".parse()?).build().await;
    let consumer = client.consumer().group("ottla-check").build().await;
    for (role, refusal) in [("producer", producer.err()), ("consumer", consumer.err())] {
        let Some(refusal) = refusal else { continue };
        note(format_args!("warning: a {role} would refuse these settings: {refusal}"));
    }
    if args.settings {
        let settings = client.settings();
        for (key, value) in settings.iter().filter(|(key, _)| *key != "bootstrap.in.background") {
            out.either(json!({ "setting": key, "value": value }), format_args!("{key}={value}"))?;
        }
    }
    Ok(())
}

fn print(check: &ConnectionCheck, out: &mut Output) -> std::io::Result<()> {
    let (address, broker) = (check.address(), check.broker_id());
    let passed = Vec::from_iter(check.passed().iter().map(|&step| name(step)));
    let failure = check.failure();
    let advice = failure.and_then(|(step, error)| advice(step, error, broker.is_some()));
    if out.json {
        return out.json_line(&json!({
            "address": address, "broker": broker, "passed": passed,
            "failed": failure.map(|(step, _)| name(step)),
            "error": failure.map(|(_, error)| error.to_string()), "advice": advice,
        }));
    }
    let who = broker.map_or("bootstrap server".to_owned(), |id| format!("broker {id} at"));
    let steps = passed.iter().map(|step| format!("{step} ok"));
    let steps = steps.chain(failure.map(|(step, _)| format!("{} FAILED", name(step))));
    out.line(format_args!("{who} {address}: {}", Vec::from_iter(steps).join(", ")))?;
    let details =
        failure.map(|(_, error)| error.to_string()).into_iter().chain(advice.map(String::from));
    details.into_iter().try_for_each(|detail| out.line(format_args!("  {detail}")))
}

fn name(step: ConnectionStep) -> &'static str {
    match step {
        ConnectionStep::Dns => "DNS",
        ConnectionStep::Tcp => "TCP",
        ConnectionStep::Tls => "TLS",
        ConnectionStep::Versions => "versions",
        ConnectionStep::Login => "login",
        _ => "metadata",
    }
}

/// `None` where the error has its own.
fn advice(step: ConnectionStep, error: &ottla::Error, is_advertised: bool) -> Option<&'static str> {
    use ConnectionStep::{Dns, Login, Tcp, Tls};
    Some(match step {
        Login if error.to_string().contains("refused the credentials") => {
            "Check the user and the secret, and that the user exists for this mechanism."
        }
        Login => return None,
        _ if matches!(error.kind(), ErrorKind::Authentication | ErrorKind::Config) => return None,
        // The same settings have worked at a bootstrap server.
        _ if is_advertised => {
            "The broker tells clients to use this address. Set its advertised.listeners to one that \
             reaches it from here, or open the way to this one."
        }
        _ if error.kind() == ErrorKind::Protocol => return None,
        _ if error.kind() == ErrorKind::Unsupported => {
            "Check that this port is a broker's and not a controller's, or upgrade Kafka."
        }
        Dns => "Check the name in bootstrap.servers, and that this machine is in its network.",
        Tcp => "Check the port, that the broker runs, and any firewall on the way.",
        Tls => "Check that this port is Kafka's, and takes TLS.",
        _ => "Check that this port is Kafka's, and that security.protocol is its listener's.",
    })
}
