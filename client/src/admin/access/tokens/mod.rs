//! Delegation tokens (KIP-48): what a `token` is, and the `calls`.

mod calls;
mod token;

pub use token::{DelegationToken, NewDelegationToken};
