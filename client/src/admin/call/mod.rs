//! What every admin call goes through.
//!
//! A call is a list of `items`. `batch` is the one retry loop, `route` finds each item's broker,
//! and `spread` waits until all brokers know of a change.

mod batch;
mod items;
mod route;
mod spread;

pub(super) use batch::{Answers, Item, Link, Subject};
pub(super) use items::{named, only};
pub(super) use route::Target;
pub(super) use spread::Change;
