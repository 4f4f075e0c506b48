//! Encryption and logging in.
//!
//! [`Sasl`] says how a client logs in. `Tls`, under the feature `tls`, says whom it trusts and which
//! certificate it shows. [`Properties`](crate::Properties) can set up both. The features `oidc`, `aws`
//! and `kerberos` add logins, `key-stores` adds formats, and `openssl` a second back end.
//!
//! ```no_run
//! # #[cfg(feature = "tls")]
//! # async fn run(password: String) -> ottla::Result<()> {
//! use ottla::Client;
//! use ottla::security::{Sasl, Tls};
//!
//! let client = Client::builder()
//!     .bootstrap_servers("kafka.example:9093")
//!     .tls(Tls::new().ca_file("ca.pem"))
//!     .sasl(Sasl::scram_sha_512("billing", password))
//!     .build()
//!     .await?;
//! # Ok(()) }
//! ```

#[cfg(feature = "kerberos")]
pub use crate::net::sasl::Kerberos;
#[cfg(feature = "oidc")]
pub use crate::net::sasl::{Assertion, Oidc};
#[cfg(feature = "aws")]
pub use crate::net::sasl::{AwsCredentials, MskIam};
pub use crate::net::sasl::{LoginRefused, OAuthToken, Sasl, SaslExchange, SaslMechanism};
#[cfg(feature = "tls")]
pub use crate::net::tls::Tls;
/// The version of rustls that [`Tls::rustls`] takes.
#[cfg(feature = "tls")]
pub use tokio_rustls::rustls;
