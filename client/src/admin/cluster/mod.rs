//! The cluster itself: its features, its metadata quorum, and what this client may do to it.

mod controller;
mod features;
mod operations;
mod quorum;

pub use features::{Feature, FeatureUpdate, Features};
pub use quorum::{Quorum, QuorumReplica};
