//! Configs of topics and brokers: the `api`, and the `requests` behind it.

mod api;
mod requests;

pub use api::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
