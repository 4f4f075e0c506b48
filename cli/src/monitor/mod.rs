//! `ottla monitor`: consumer lag seen from outside.
//!
//! One task a cluster folds what it finds into a state, which HTTP handlers read and a webhook
//! reports on. A file imports only those above it in this list:
//!
//! | File | Job |
//! |---|---|
//! | `clock`, `log`, `status` | Times, log lines, and statuses with their reasons |
//! | `config` | The settings file and its checks |
//! | `window` | A partition's recent offsets, and the rules that judge them |
//! | `known_log` | What probes have shown of a partition's log, for all groups |
//! | `partition`, then `group` | What is known of each, and how partitions add up |
//! | `state` | All groups and topics of each cluster |
//! | `budget`, `backlog`, then `probes` | The bytes to spend, what on, and the fetches of unread records |
//! | `incident`, then `webhook` | Turns changes of status into events, and delivers them |
//! | `poll` | The task that watches one cluster |
//! | `http` | The page, Burrow's API and Prometheus metrics |

mod backlog;
mod budget;
mod clock;
mod config;
mod group;
mod http;
mod incident;
mod known_log;
mod log;
mod partition;
mod poll;
mod probes;
mod state;
mod status;
mod webhook;
mod window;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::config::{ClusterSettings, File, Seconds, Settings};
use self::state::{Cluster, Monitor};
use self::webhook::Webhook;
use crate::connect::Connection;
use crate::output::Output;
use crate::stop::Stop;
use crate::text::{parse_interval, parse_seconds};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A TOML file with clusters, thresholds and a webhook. Options win over it
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The same file, as an option
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    config: Option<PathBuf>,
    /// Where to serve HTTP, which has no authentication [default: 127.0.0.1:8000]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The time between polls [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = parse_interval)]
    interval: Option<Duration>,
    /// How long an offset may stand, or a lag rise, before it is a fault [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    window: Option<Duration>,
    /// Check the settings, print what they come to, and end
    #[arg(long)]
    check: bool,
}

pub(crate) async fn run(args: Args, connection: &Connection, out: &mut Output) -> Result<()> {
    let settings = load(&args, connection)?;
    if args.check {
        return Ok(show(&settings, out)?);
    }
    let Settings { listen, interval, clusters, webhook } = settings;
    let mut stop = Stop::on_signal()?;
    let listener = TcpListener::bind(&listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {listen:?}"))?;
    let url = format!("http://{}", listener.local_addr()?);
    out.either(serde_json::json!({ "url": url }), format_args!("listening on {url}"))?;
    out.flush()?;

    let webhook = webhook.map(Webhook::start).transpose()?;
    let cluster = |settings| Arc::new(Cluster { settings, state: Default::default() });
    let clusters = Vec::from_iter(clusters.into_iter().map(cluster));
    let mut tasks = JoinSet::new();
    for cluster in &clusters {
        tasks.spawn(poll::run(cluster.clone(), webhook.clone()));
    }
    let host = gethostname::gethostname().to_string_lossy().into_owned();
    let routes = http::routes(Arc::new(Monitor { clusters, interval, host }));
    tasks.spawn(async move { Ok(axum::serve(listener, routes).await?) });
    // A monitor that has lost a task would go on serving old data, so it ends instead.
    tokio::select! {
        () = stop.asked() => Ok(()),
        Some(ended) = tasks.join_next() => ended?,
    }
}

fn load(args: &Args, connection: &Connection) -> Result<Settings> {
    let path = args.file.as_ref().or(args.config.as_ref());
    let file = path.map(|path| File::read(path).with_context(|| path.display().to_string()));
    let mut file = file.transpose()?.unwrap_or_default();
    file.listen = args.listen.clone().or(file.listen);
    file.interval = args.interval.map(Seconds).or(file.interval);
    file.window = args.window.map(Seconds).or(file.window);
    let both = file.has_clusters() && connection.is_given();
    ensure!(!both, "the file names clusters, so -b, -F and -X have none to apply to");
    let local = (!file.has_clusters()).then(|| connection.properties()).transpose()?;
    file.settle(local)
}

fn show(settings: &Settings, out: &mut Output) -> std::io::Result<()> {
    for cluster in &settings.clusters {
        let ClusterSettings { name, interval, defaults, .. } = cluster;
        let servers = cluster.properties.get("bootstrap.servers").unwrap_or_default();
        let (listen, window, rules) = (&settings.listen, defaults.window, cluster.rule_count());
        let webhook = settings.webhook.is_some();
        let json = serde_json::json!({
            "cluster": name, "bootstrap_servers": servers, "listen": listen, "group_rules": rules,
            "interval": interval.as_secs_f64(), "window": window.as_secs_f64(), "webhook": webhook,
        });
        let text = format!(
            "{name} at {servers}: listen {listen}, interval {interval:?}, window {window:?}, \
             group rules {rules}, webhook {}",
            if webhook { "on" } else { "off" }
        );
        out.either(json, text)?;
    }
    Ok(())
}
