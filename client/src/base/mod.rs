//! Value types and tools that know nothing of sockets or roles. Every other folder may use them.

pub(crate) mod address;
pub(crate) mod alarm;
pub(crate) mod backoff;
pub(crate) mod buffers;
pub(crate) mod cure;
pub(crate) mod effective;
pub(crate) mod error;
mod error_codes;
pub(crate) mod exit;
pub(crate) mod header;
pub(crate) mod ids;
pub(crate) mod machine;
pub(crate) mod name_map;
pub(crate) mod offsets;
pub(crate) mod rates;
pub(crate) mod record;
pub(crate) mod runtime;
pub(crate) mod settings;
pub(crate) mod stall;
pub(crate) mod text;
pub(crate) mod timing;
pub(crate) mod wall_clock;
pub(crate) mod watch;
