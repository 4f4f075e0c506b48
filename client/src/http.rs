//! Requests to a service beside Kafka, with Ottla's TLS, logins and settings. The crate `ottla-schema`
//! reaches its registry through this. It needs the feature `http`.

pub use crate::net::service::{Login, Server, Service, ServiceBuilder};
