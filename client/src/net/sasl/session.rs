//! Logging in, and doing so again on a live connection (KIP-368).

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until};
use tracing::{debug, warn};

use super::refused::failure;
use super::{Sasl, SaslExchange};
use crate::base::error::{Error, Result};
use crate::base::runtime::panicked;
use crate::base::settings::capped;
use crate::net::connection::{Connection, Order, WeakConnection};

/// A broker refuses to renew a session twice in one second.
const RENEWAL_SPACING: Duration = Duration::from_millis(1050);

/// The time for which a broker honours a login.
#[derive(Clone, Copy)]
pub(in crate::net) struct SaslSession {
    start: Instant,
    lifetime: Duration,
}

impl SaslSession {
    pub(super) fn new(start: Instant, lifetime: Duration) -> Self {
        Self { start, lifetime: capped(lifetime) }
    }

    fn after(self, share: f64) -> Instant {
        self.start + self.lifetime.mul_f64(share)
    }
}

/// Logs in on a new connection. `None` means that the session has no end.
pub(in crate::net) async fn log_in(
    sasl: &Sasl,
    connection: &Connection,
) -> Result<Option<SaslSession>> {
    converse(sasl, &mut SaslExchange::new(connection.clone(), sasl.mechanism.name())).await
}

async fn converse(sasl: &Sasl, exchange: &mut SaslExchange) -> Result<Option<SaslSession>> {
    let name = sasl.mechanism.name();
    match AssertUnwindSafe(sasl.mechanism.run(exchange)).catch_unwind().await {
        Err(panic) => return Err(panicked("SASL mechanism", &*panic)),
        Ok(Err(cause)) => {
            return Err(cause.downcast().map_or_else(
                |cause| failure(format!("{name} failed"), cause),
                |ours: Box<Error>| *ours,
            ));
        }
        Ok(Ok(())) if !exchange.has_begun => {
            return Err(Error::config(format!("the SASL mechanism {name} sent nothing")));
        }
        Ok(Ok(())) => {}
    }
    // The margin is for a request's way to the broker, which closes on one that comes late.
    let usable_until = exchange.session.map(|session| session.after(0.95));
    exchange.connection.order(Order::LoggedIn { usable_until });
    Ok(exchange.session)
}

/// Renews the session for as long as the connection is in use.
pub(in crate::net) async fn keep_alive(sasl: Sasl, weak: WeakConnection, mut session: SaslSession) {
    let mut rng = weak.context().fork_rng();
    let (mut not_before, mut failures) = (Instant::now(), 0_u32);
    loop {
        // Spread out, so that a client's connections do not all pause at once.
        sleep_until(session.after(0.7 + 0.1 * rng.f64()).max(not_before)).await;
        let Some(connection) = weak.upgrade() else { return };
        let mut exchange = SaslExchange::new(connection, sasl.mechanism.name());
        let outcome = converse(&sasl, &mut exchange).await;
        let (now, broker) = (Instant::now(), exchange.connection.broker());
        match outcome {
            Ok(renewed) => {
                debug!(%broker, "logged in again");
                weak.context().stats.lock().reauthentications += 1;
                let Some(renewed) = renewed else { return };
                (session, not_before, failures) = (renewed, now + RENEWAL_SPACING, 0);
            }
            Err(error) if !exchange.has_begun && now < session.after(0.95) => {
                warn!(%broker, %error, "cannot log in again yet; the session still holds");
                failures = failures.saturating_add(1);
                not_before = now + weak.context().retry_delay(failures);
            }
            Err(error) => {
                let error = error.context(format!("the session with {broker} was not renewed"));
                return exchange.connection.order(Order::Close(error));
            }
        }
    }
}
