#![no_main]
#![allow(dead_code, reason = "each target uses one of the checks")]

#[path = "../../codec/tests/codec/hostile/mod.rs"]
mod hostile;

ottla_fuzz::target!(hostile::zstd::seeds, hostile::zstd::check);
