//! Reaching a broker, logging in, and knowing whose broker it is.

mod logins;
mod sockets;
mod strangers;
