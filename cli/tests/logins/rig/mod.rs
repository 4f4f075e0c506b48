//! What the tests of all logins share.

pub(crate) mod broker;
pub(crate) mod files;
pub(crate) mod front;
pub(crate) mod http;
pub(crate) mod maven;
pub(crate) mod programs;
pub(crate) mod server;
pub(crate) mod user;
