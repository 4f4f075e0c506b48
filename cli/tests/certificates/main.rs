//! Key stores and certificates as the usual tools write them, on real Kafka, and `ottla check`.
//!
//! `make.sh` writes the files with the `openssl` and `keytool` on the path, or with those in the
//! directory that `OTTLA_CERTIFICATE_TOOLS` names. `lab` starts the broker, and a `case` tries one
//! set of properties through both the library and the binary.

mod advertised;
mod backends;
mod case;
mod check;
mod identities;
mod lab;
mod limits;
mod saved;
mod setters;
#[expect(dead_code, reason = "it serves other targets too")]
#[path = "../cli/support.rs"]
mod support;
mod trust;
