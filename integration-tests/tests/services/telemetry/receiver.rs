//! KIP-714 in front of the in-process cluster, which like a broker with no plugin lacks it.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Buf;
use futures_util::future::BoxFuture;
use ottla::{Connector, Socket};
use ottla_codec::messages::{
    GetTelemetrySubscriptionsRequest, GetTelemetrySubscriptionsResponse, PushTelemetryRequest,
    PushTelemetryResponse,
};
use ottla_codec::protocol::{Decodable, Encodable};
use ottla_codec::{Compression, Decompressor, ResponseError, StrBytes};
use ottla_testkit::{Api, MockCluster};
use support::{forward, offer, read_frame, relay, secs, write_frame};
use tokio::time::{Instant, sleep};

use super::otlp::{Payload, parse};

const GET: i16 = 71;
const PUSH: i16 = 72;

#[derive(Clone)]
pub(super) struct Receiver {
    cluster: Arc<dyn Connector>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(super) struct State {
    /// The reply to each request for the subscription, but for the instance id.
    pub(super) subscription: GetTelemetrySubscriptionsResponse,
    /// What becomes of the next pushes.
    pub(super) script: VecDeque<Step>,
    pub(super) is_hidden: bool,
    /// When the subscription was asked for, and under which instance id.
    pub(super) gets: Vec<(Instant, u128)>,
    pub(super) pushes: Vec<Push>,
}

pub(super) enum Step {
    Refuse(ResponseError),
    Close,
    Stall,
}

#[derive(Clone, Debug)]
pub(super) struct Push {
    pub(super) at: Instant,
    pub(super) instance: u128,
    pub(super) subscription: i32,
    pub(super) is_terminating: bool,
    pub(super) codec: Compression,
    /// Before compression.
    pub(super) bytes: usize,
    pub(super) payload: Payload,
}

impl Push {
    #[track_caller]
    pub(super) fn value(&self, name: &str) -> f64 {
        let Some(point) = self.payload.points.get(name) else { panic!("no {name}: {self:#?}") };
        point.value
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.payload.points.keys().map(String::as_str).collect()
    }
}

impl State {
    pub(super) fn request(&mut self, prefixes: &[&str]) {
        let names = prefixes.iter().map(|it| StrBytes::from_string((*it).to_owned()));
        self.subscription.requested_metrics = names.collect();
        self.subscription.subscription_id += 1;
    }

    /// As the KIP has it, only the first reply to an instance holds its id.
    fn answer_get(&mut self, request: &GetTelemetrySubscriptionsRequest, reply: &mut Vec<u8>) {
        let (given, mut answer) = (request.client_instance_id.as_u128(), self.subscription.clone());
        self.gets.push((Instant::now(), given));
        if given == 0 {
            answer.client_instance_id = format!("{:032x}", self.gets.len()).parse().unwrap();
        }
        answer.encode(reply, 0).unwrap();
    }

    fn take_push(&mut self, request: &PushTelemetryRequest) -> Option<Step> {
        let (codec, mut plain) = (Compression::ALL[request.compression_type as usize], Vec::new());
        Decompressor::default().decompress(codec, &request.metrics, 1 << 20, &mut plain).unwrap();
        self.pushes.push(Push {
            at: Instant::now(),
            instance: request.client_instance_id.as_u128(),
            subscription: request.subscription_id,
            is_terminating: request.terminating,
            codec,
            bytes: plain.len(),
            payload: parse(&plain),
        });
        let is_stale = request.subscription_id != self.subscription.subscription_id;
        let stale = is_stale.then_some(Step::Refuse(ResponseError::UnknownSubscriptionId));
        stale.or_else(|| self.script.pop_front())
    }
}

impl Receiver {
    pub(super) fn new(cluster: &MockCluster, prefixes: &[&str]) -> Self {
        let subscription = GetTelemetrySubscriptionsResponse::default()
            .with_push_interval_ms(10_000)
            .with_telemetry_max_bytes(1 << 20)
            .with_delta_temporality(true);
        let mut state = State { subscription, ..State::default() };
        state.request(prefixes);
        Self { cluster: Arc::new(cluster.connector()), state: Arc::new(Mutex::new(state)) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A client holds one for as long as any of its tasks lives.
    pub(super) fn clones(&self) -> usize {
        Arc::strong_count(&self.state)
    }

    /// Waits for the push with this index.
    pub(super) async fn push(&self, index: usize) -> Push {
        let deadline = Instant::now() + secs(600);
        loop {
            if let Some(push) = self.state().pushes.get(index) {
                return push.clone();
            }
            assert!(Instant::now() < deadline, "push {index} never came");
            sleep(secs(1) / 10).await;
        }
    }

    /// Takes one request at a time, as a broker does.
    async fn serve(
        self,
        mut client: Box<dyn Socket>,
        mut broker: Box<dyn Socket>,
    ) -> io::Result<()> {
        loop {
            let request = read_frame(&mut client).await?;
            let mut rest = request.clone();
            let (key, version) = (rest.get_i16(), rest.get_i16());
            // With the header's empty list of tagged fields.
            let mut reply = [&rest.split_to(4)[..], &[0]].concat();
            let client_id = rest.get_i16() as usize;
            if key == GET {
                let get = Decodable::decode(&mut rest.slice(client_id + 1..), 0).unwrap();
                self.state().answer_get(&get, &mut reply);
            } else if key == PUSH {
                let push = Decodable::decode(&mut rest.slice(client_id + 1..), 0).unwrap();
                let step = self.state().take_push(&push);
                let code = match step {
                    None => 0,
                    Some(Step::Refuse(error)) => error.code(),
                    Some(Step::Close) => return Ok(()),
                    Some(Step::Stall) => return read_frame(&mut client).await.map(drop),
                };
                PushTelemetryResponse::default()
                    .with_error_code(code)
                    .encode(&mut reply, 0)
                    .unwrap();
            } else {
                reply = forward(&mut broker, &request).await?;
                if key == Api::ApiVersions.key() && !self.state().is_hidden {
                    offer(&mut reply, version, &[(GET, 0), (PUSH, 0)]);
                }
            }
            write_frame(&mut client, &reply).await?;
        }
    }
}

impl Connector for Receiver {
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
