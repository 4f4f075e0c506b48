//! What every admin call goes through.
//!
//! A call is a list of `items`. `batch` is the one retry loop, `route` finds each item's broker,
//! and `spread` waits until all brokers know of a change. `listing` asks all coordinators.

mod batch;
mod items;
mod listing;
mod route;
mod spread;

pub(super) use batch::{Answers, Item, Link, Subject};
pub(super) use items::{named, only, placed};
pub(super) use route::Target;
pub(super) use spread::Change;
