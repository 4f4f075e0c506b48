//! ACLs, quotas, users, tokens and the cluster's own state, through the library and the binary.
//!
//! All but `input` share the real Kafka of `rig`. Under the feature `long` it has three brokers,
//! `java` holds each call against Kafka's own tools, and `older` starts older releases.

mod acls;
mod cluster;
mod input;
#[cfg(feature = "long")]
mod java;
#[cfg(feature = "long")]
mod older;
mod quotas;
mod rig;
#[allow(dead_code, reason = "most of it serves the other tests of the binary")]
#[path = "../cli/support.rs"]
mod support;
mod tokens;
mod unsupported;
mod users;
