//! Waiting until the brokers show topics at their new sizes.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::admin::Admin;
use crate::admin::call::{Change, Link};
use crate::admin::metadata::View;
use crate::base::error::{ErrorKind, Result};

#[derive(Clone, Copy)]
pub(super) enum Size {
    AtLeast(usize),
    /// With the id that it had. A client that creates topics on use may bring the name back at once.
    Deleted(Option<[u8; 16]>),
}

struct Sizes<'a>(BTreeMap<&'a str, Size>);

impl Admin {
    pub(super) async fn wait_for_sizes(&self, sizes: BTreeMap<&str, Size>) {
        if !sizes.is_empty() {
            self.wait_for_brokers(&Sizes(sizes)).await;
        }
    }
}

impl Change for Sizes<'_> {
    /// A broker takes in no further change until it has made the logs of the one before, which for
    /// thousands of partitions is slow.
    const PATIENCE: Option<Duration> = None;

    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let view = View::of(link, self.0.keys().copied().collect()).await?;
        Ok(self.0.iter().all(|(name, &size)| match (view.topic(name), size) {
            (Ok(topic), Size::AtLeast(count)) => topic.partitions().len() >= count,
            (Ok(topic), Size::Deleted(id)) => id.is_some() && topic.id() != id,
            (Err(error), Size::AtLeast(_)) => error.kind() == ErrorKind::Authorization,
            (Err(_), Size::Deleted(_)) => true,
        }))
    }
}
