//! The binary, run as its users run it. `kafka` and `burrow` start real brokers, and under the
//! feature `long` so do the others.

#[cfg(feature = "chromium")]
mod browser;
#[cfg(feature = "burrow")]
mod burrow;
mod cluster;
mod console;
mod kafka;
mod monitor;
mod records;
mod support;
mod webhook;
