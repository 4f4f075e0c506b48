//! Which failures of a login are final.

use std::{error, fmt, iter};

use crate::base::error::{BoxError, Error, ErrorKind};

/// An error that another attempt cannot cure, from a [`SaslMechanism`](super::SaslMechanism) or a
/// source of tokens or credentials.
///
/// It fails its callers at once, with the kind [`Authentication`](ErrorKind::Authentication), as a
/// broker's refusal does. Any other error of yours is retried. Its text is shown, so keep secrets
/// out of it.
///
/// ```
/// use ottla::security::{LoginRefused, OAuthToken, Sasl};
///
/// let sasl = Sasl::oauth_bearer(|| async {
///     let token = std::env::var("TOKEN").map_err(|_| LoginRefused::new("TOKEN is not set"))?;
///     Ok(OAuthToken::new(token))
/// });
/// ```
#[derive(Debug)]
pub struct LoginRefused(BoxError);

impl LoginRefused {
    /// From a message, or from any error.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(cause.into())
    }
}

impl fmt::Display for LoginRefused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl error::Error for LoginRefused {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(&*self.0)
    }
}

/// No broker has refused anything, so by default it may pass, as an outage of a token service does.
pub(crate) fn failure(message: String, cause: BoxError) -> Error {
    let mut causes = iter::successors(Some(&*cause as &dyn error::Error), |it| it.source());
    let is_final = causes.any(|it| it.is::<LoginRefused>());
    let kind = if is_final { ErrorKind::Authentication } else { ErrorKind::Connection };
    Error::new(kind, message).with_boxed_source(cause)
}
