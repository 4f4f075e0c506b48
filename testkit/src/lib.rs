//! Kafka clusters for tests.
//!
//! | Type | Job |
//! |---|---|
//! | [`MockCluster`] | A cluster inside the test's process, which needs only Rust |
//! | [`Kafka`] | Real brokers on this machine |
//! | [`Proxy`] | Stands in front of real brokers to inject faults |
//! | [`Fault`] | What goes wrong, for both the proxy and the in-process cluster |
//! | [`History`] | Finds lost, duplicated and reordered records in what a workload saw |
//! | `SchemaRegistry` | A schema registry inside the test's process, with the feature `registry` |

mod cluster;
mod error;
mod fault;
mod history;
mod kafka;
#[cfg(feature = "unstable")]
mod on_both;
mod proxy;
#[cfg(feature = "registry")]
mod registry;

pub use cluster::{
    GroupMember, MockCluster, MockClusterBuilder, ShareRecord, ShareState, StoredRecord,
};
pub use error::Error;
pub use fault::{Api, Fault, InjectedFault, LoggedRequest};
pub use history::{Anomaly, ConsumerHistory, History, ProducerHistory, Report, ShareHistory};
pub use kafka::{Backend, JavaCommand, JavaProcess, Kafka, KafkaBuilder, Listener};
pub use proxy::Proxy;
#[cfg(feature = "registry")]
pub use registry::{SchemaFormat, SchemaRegistry};
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub use {
    fault::ExpectedFaults,
    kafka::Apicurio,
    on_both::{CaseFn, Fixture},
};

#[cfg(doctest)]
#[doc = include_str!("../../docs/testing.md")]
struct Manual;
