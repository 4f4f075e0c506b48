//! The binary, run as its users run it. `kafka` and `burrow` start real brokers, and under the
//! feature `long` so do the others.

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
mod ranges;
mod records;
mod support;
mod webhook;
