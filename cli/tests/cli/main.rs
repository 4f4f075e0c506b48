//! The binary, run as its users run it. Only `kafka` and `burrow` start real brokers.

#[cfg(feature = "chromium")]
mod browser;
#[cfg(feature = "burrow")]
mod burrow;
mod console;
mod kafka;
mod monitor;
mod records;
mod support;
mod webhook;
