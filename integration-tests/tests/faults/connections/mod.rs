//! Reaching a broker, logging in, and knowing whose broker it is.

mod io_threads;
mod logins;
mod sockets;
mod starting;
mod strangers;
