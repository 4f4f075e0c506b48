//! Slow handlers, unread partitions and hot keys. `tests/memory.rs` has the same at full size.

mod downloads;
mod ends;
mod handlers;
