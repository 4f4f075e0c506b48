//! The options of `consume` and `produce` for a schema registry.

use anyhow::{Result, ensure};
use ottla::Properties;
use ottla_schema::{Dynamic, Registry};
use serde_json::value::RawValue;

/// One line of JSON, with its fields in their own order.
pub(crate) type Document = Box<RawValue>;

#[derive(Debug, clap::Args)]
#[group(id = "registry")]
pub(crate) struct Options {
    /// Turn framed Avro, Protobuf and JSON Schema values into plain JSON, or back, through this registry.
    /// Without URL, through schema.registry.url
    #[arg(short = 'r', long, value_name = "URL")]
    schema_registry: Option<Option<String>>,
    /// Do the same for keys
    #[arg(long, requires = "schema_registry")]
    framed_keys: bool,
}

/// `None` leaves bytes as they are.
#[derive(Default)]
pub(crate) struct Formats {
    pub(crate) key: Option<Dynamic<Document>>,
    pub(crate) value: Option<Dynamic<Document>>,
}

impl Options {
    pub(crate) async fn connect(&self, properties: &Properties) -> Result<Formats> {
        let Some(url) = &self.schema_registry else { return Ok(Formats::default()) };
        let is_named = url.is_some() || properties.get("schema.registry.url").is_some();
        ensure!(
            is_named,
            "--schema-registry needs a URL, unless the properties have schema.registry.url"
        );
        let builder = Registry::builder().properties(properties).connect_in_background(false);
        let registry = url.iter().fold(builder, |builder, url| builder.urls(url)).build().await?;
        let format = Dynamic::new(&registry);
        Ok(Formats { key: self.framed_keys.then(|| format.clone()), value: Some(format) })
    }
}
