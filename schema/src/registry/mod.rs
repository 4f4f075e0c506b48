//! The registry's client: its `builder`, the `calls` that users make, what formats need to `resolve`,
//! and the `transport` under them all.

mod builder;
mod calls;
mod resolve;
mod transport;

use std::fmt;
use std::sync::Arc;

use self::builder::Settings;
#[cfg(any(feature = "avro", feature = "json", feature = "protobuf"))]
pub(crate) use self::builder::Writing;
pub use self::builder::{RegistryBuilder, Subject};
pub use self::calls::{Compatibility, CompatibilityLevel, Deletion};
use self::transport::Transport;
use crate::cache::Cache;
use crate::error::Result;
use crate::framing::SchemaId;
use crate::schema::Bundle;

/// A client of one schema registry. Clones, and the formats that are made from them, share its
/// schemas and one background thread.
///
/// Each call tries all URLs, and then again with a backoff, before it fails as
/// [`Unavailable`](crate::ErrorKind::Unavailable). Any executor can await it. Dropping its future does
/// not stop it.
#[derive(Clone)]
#[doc(alias = "SchemaRegistryClient")]
pub struct Registry(Arc<Inner>);

struct Inner {
    transport: Arc<Transport>,
    settings: Settings,
    /// By id, and the subject that says which context the id is of.
    bundles: Arc<Cache<(SchemaId, Option<String>), Bundle>>,
}

impl Registry {
    /// Connects to one or more URLs, with commas. See [`RegistryBuilder::build`].
    pub async fn connect(urls: impl Into<String>) -> Result<Self> {
        Self::builder().urls(urls).build().await
    }

    /// Starts from the default settings.
    pub fn builder() -> RegistryBuilder {
        RegistryBuilder::default()
    }

    pub(crate) fn service(&self) -> &ottla::http::Service {
        &self.0.transport.service
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registry").field(&self.service().servers()).finish()
    }
}
