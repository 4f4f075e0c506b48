//! The faults that the proxy and the in-process cluster share, and the connection loop that
//! applies them.

mod api;
mod corrupt;
mod describe;
#[cfg(feature = "unstable")]
mod expected;
pub(crate) mod frame;
mod handle;
pub(crate) mod link;
mod requests;
mod rig;
pub(crate) mod tasks;

pub use api::Api;
pub use describe::Fault;
pub(crate) use describe::{Answer, Scope};
#[cfg(feature = "unstable")]
pub use expected::ExpectedFaults;
pub use handle::InjectedFault;
pub(crate) use requests::Arrival;
pub use requests::LoggedRequest;
pub(crate) use rig::{Admission, Answers, Rig};
