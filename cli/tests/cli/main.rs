//! The binary, run as its users run it. `kafka`, `burrow`, `streams` and those about share groups
//! start real brokers, and under the feature `long` so do the others.

#[cfg(feature = "chromium")]
mod browser;
#[cfg(feature = "burrow")]
mod burrow;
mod cluster;
// Only Linux tells a pipe's writer how much is unread, and has `/dev/full`.
#[cfg(target_os = "linux")]
mod commits;
mod console;
mod copies;
mod kafka;
mod monitor;
mod probes;
mod ranges;
mod records;
mod schemas;
#[cfg(target_os = "linux")]
mod share_consume;
mod share_groups;
#[cfg(all(feature = "long", feature = "counterparts"))]
mod streams;
mod support;
mod webhook;

#[cfg(all(feature = "long", feature = "counterparts"))]
#[path = "../logins/rig"]
#[expect(dead_code, reason = "only the downloads are needed here")]
mod rig {
    pub(crate) mod maven;
    mod programs;
}
