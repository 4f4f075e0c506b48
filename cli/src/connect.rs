//! The options that say which cluster to use, and how.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ottla::{Client, Properties};

use crate::output::note;

const SERVERS: &str = "bootstrap.servers";

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Brokers to start from, as host:port,host:port [default: $KAFKA_BOOTSTRAP_SERVERS]
    #[arg(short = 'b', long, alias = "bootstrap-server", value_name = "HOSTS", global = true)]
    brokers: Option<String>,
    /// A .properties file, with the Java client's or librdkafka's names
    #[arg(short = 'F', long, value_name = "FILE", global = true)]
    properties_file: Option<PathBuf>,
    /// Also read the KAFKA_* variables, over the file
    #[arg(long, global = true)]
    env: bool,
    /// One property, over those of the file
    #[arg(short = 'X', long = "property", value_name = "KEY=VALUE", global = true)]
    properties: Vec<String>,
}

impl Connection {
    pub(crate) fn is_given(&self) -> bool {
        let has_properties = self.properties_file.is_some() || !self.properties.is_empty();
        self.brokers.is_some() || has_properties || self.env
    }

    pub(crate) fn properties(&self) -> Result<Properties> {
        let file = self.properties_file.as_ref().map(Properties::from_file);
        let mut properties = file.transpose()?.unwrap_or_default();
        if self.env {
            properties.merge(Properties::from_env()?);
        }
        for pair in &self.properties {
            // Not echoed, as it may be a secret that lost its key.
            let (key, value) = pair.split_once('=').context("-X takes KEY=VALUE")?;
            properties.set(key, value)?;
        }
        if let Some(brokers) = &self.brokers {
            properties.set(SERVERS, brokers)?;
        } else if properties.get(SERVERS).is_none() {
            properties
                .set(SERVERS, &std::env::var("KAFKA_BOOTSTRAP_SERVERS").unwrap_or_default())?;
        }
        ensure!(properties.get(SERVERS).is_some(), "name a broker with -b HOST:PORT");
        let has_protocol = self.env || properties.get("security.protocol").is_some();
        if !has_protocol && std::env::var_os("KAFKA_SECURITY_PROTOCOL").is_some() {
            note(format_args!("warning: KAFKA_SECURITY_PROTOCOL has no effect without --env"));
        }
        properties.warnings().iter().for_each(|warning| note(format_args!("warning: {warning}")));
        Ok(properties)
    }

    pub(crate) async fn open(&self) -> Result<Connected> {
        let mut properties = self.properties()?;
        // In an application's file, this is about that application's code.
        properties.set("enable.auto.offset.store", "")?;
        // Each command closes what it opens, and a second Ctrl-C must end the process at once.
        let client = Client::builder().exit_timeout(std::time::Duration::ZERO);
        let client = client.properties(&properties).connect_in_background(false).build().await?;
        crate::unreachable::watch(client.clone(), note);
        Ok(Connected { client, properties })
    }
}

/// A connected client, and the properties for its producers and consumers.
pub(crate) struct Connected {
    pub(crate) client: Client,
    pub(crate) properties: Properties,
}
