//! SASL in front of the in-process cluster, which has none. A script answers each message.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use bytes::Buf;
use futures_util::future::BoxFuture;
use ottla::{Connector, Socket};
use ottla_codec::ResponseError;
use ottla_codec::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};
use ottla_codec::protocol::Encodable;
use ottla_testkit::{Api, MockCluster};
use support::{forward, offer, read_frame, relay, write_frame};
use tokio::time::Instant;

pub(crate) enum Step {
    /// Lets the client in for this long, with a last message.
    Accept(Duration, String),
    Challenge(String),
    Refuse,
    Close,
    Stall,
}

#[derive(Clone)]
pub(crate) struct Front {
    cluster: Arc<dyn Connector>,
    script: Arc<dyn Fn(&str) -> Step + Send + Sync>,
    /// Requests that came outside a session, on which a broker closes the connection.
    violations: Arc<AtomicU32>,
}

impl Front {
    pub(crate) fn new(
        cluster: &MockCluster,
        script: impl Fn(&str) -> Step + Send + Sync + 'static,
    ) -> Self {
        let (cluster, script) = (Arc::new(cluster.connector()), Arc::new(script));
        Self { cluster, script, violations: Arc::default() }
    }

    pub(super) fn violations(&self) -> u32 {
        self.violations.load(Relaxed)
    }

    /// Takes one request at a time, as a broker does.
    async fn serve(
        self,
        mut client: Box<dyn Socket>,
        mut broker: Box<dyn Socket>,
    ) -> io::Result<()> {
        let mut session_end = None;
        loop {
            let request = read_frame(&mut client).await?;
            let mut rest = request.clone();
            let (api, version) = (Api::from_key(rest.get_i16()), rest.get_i16());
            let mut reply = rest.split_to(4).to_vec();
            if api == Api::SaslHandshake {
                session_end = None;
                SaslHandshakeResponse::default().encode(&mut reply, version).unwrap();
            } else if api == Api::SaslAuthenticate {
                let client_id = rest.get_i16();
                let message = String::from_utf8_lossy(&rest[client_id as usize + 4..]);
                let answer = SaslAuthenticateResponse::default();
                let answer = match (self.script)(&message) {
                    Step::Accept(lifetime, last) => {
                        session_end = Some(Instant::now() + lifetime);
                        let lifetime = lifetime.as_millis() as i64;
                        answer.with_session_lifetime_ms(lifetime).with_auth_bytes(last.into())
                    }
                    Step::Challenge(text) => answer.with_auth_bytes(text.into()),
                    Step::Refuse => {
                        answer.with_error_code(ResponseError::SaslAuthenticationFailed.code())
                    }
                    Step::Close => return Ok(()),
                    Step::Stall => std::future::pending().await,
                };
                answer.encode(&mut reply, version).unwrap();
            } else if api == Api::ApiVersions {
                reply = forward(&mut broker, &request).await?;
                let sasl = [Api::SaslHandshake, Api::SaslAuthenticate].map(|it| (it.key(), 1));
                offer(&mut reply, version, &sasl);
            } else if session_end.is_some_and(|end| Instant::now() <= end) {
                reply = forward(&mut broker, &request).await?;
            } else {
                self.violations.fetch_add(1, Relaxed);
                return Ok(());
            }
            write_frame(&mut client, &reply).await?;
        }
    }
}

impl Connector for Front {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        relay(self.cluster.connect(host, port), 1 << 16, |client, broker| {
            self.clone().serve(client, broker)
        })
    }
}
