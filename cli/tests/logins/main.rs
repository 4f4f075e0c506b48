//! Each login, through the library and through the binary.
//!
//! `oidc`, `keycloak`, `kerberos` and `delegation` run against real servers. MSK has none to run,
//! so `msk` has mocks, and AWS's Java library as the judge. All of them stand on the `rig`.

mod custom;
mod delegation;
#[cfg(feature = "kerberos")]
mod kerberos;
#[cfg(feature = "keycloak")]
mod keycloak;
mod msk;
mod oidc;
mod rig;
mod schema_registry;
#[allow(dead_code, reason = "most of it serves the other tests of the binary")]
#[path = "../cli/support.rs"]
mod support;
