//! The in-process schema registry, in raw HTTP.

mod api;
mod compatibility;
mod faults;
mod http;
mod shared;
