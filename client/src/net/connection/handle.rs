//! The handle through which requests are made.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{self, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use ottla_codec::{ApiVersions, Request};
use tokio::sync::{mpsc, oneshot};

use super::driver::{Call, Order, Waiter};
use crate::base::address::Broker;
use crate::base::error::{Error, ErrorKind, Result};
use crate::net::{Context, Meter};

/// An open connection. It closes when its last clone and last [`Reply`] are dropped.
///
/// Requests are written in the order of the calls, without waiting for earlier replies. An error
/// answers [`Error::may_be_written`] with whether the broker may have received the request.
#[derive(Clone)]
pub(crate) struct Connection(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    broker: Broker,
    versions: ApiVersions,
    orders: mpsc::UnboundedSender<Order>,
}

impl Connection {
    pub(in crate::net) fn new(
        context: Arc<Context>,
        broker: Broker,
        versions: ApiVersions,
        orders: mpsc::UnboundedSender<Order>,
    ) -> Self {
        Self(Arc::new(Inner { context, broker, versions, orders }))
    }

    pub(in crate::net) fn broker(&self) -> &Broker {
        &self.0.broker
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    pub(in crate::net) fn downgrade(&self) -> WeakConnection {
        WeakConnection { inner: Arc::downgrade(&self.0), context: self.0.context.clone() }
    }

    pub(in crate::net) fn weak_orders(&self) -> mpsc::WeakUnboundedSender<Order> {
        self.0.orders.downgrade()
    }

    /// Runs `task` until it ends or the socket closes.
    pub(in crate::net) fn attach(&self, task: impl Future<Output = ()> + Send + 'static) {
        let (alive, closed) = oneshot::channel();
        self.order(Order::KeepUntilClosed(alive));
        self.0.context.runtime.spawn(async move {
            tokio::select! {
                biased;
                _ = closed => {}
                () = task => {}
            }
        });
    }

    /// Counts the connection, and its requests from now on.
    pub(in crate::net) fn count_in(&self, meter: Arc<Meter>) {
        meter.readings.lock().connections_opened += 1;
        self.order(Order::Meter(meter));
    }

    pub(in crate::net) fn order(&self, order: Order) {
        if let Err(unsent) = self.0.orders.send(order)
            && let Order::Call(call) | Order::Login(call) = unsent.0
        {
            call.waiter.fail(self.lost());
        }
    }

    /// Makes a request of a SASL login. All others wait from now until [`Order::LoggedIn`].
    pub(in crate::net) async fn call_for_login<R: Request>(
        &self,
        request: R,
    ) -> Result<R::Response> {
        let (version, timeout) =
            (self.version::<R>()?, self.0.context.settings.connection_setup_timeout);
        let (sender, receiver) = oneshot::channel();
        self.queue(
            Order::Login,
            &request,
            version,
            timeout,
            Box::new(Decode::<R> { version, sender }),
        );
        Reply { receiver, connection: self.clone() }.await
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.0.orders.is_closed()
    }

    pub(crate) fn versions(&self) -> &ApiVersions {
        &self.0.versions
    }

    /// The newest version of `R` that both sides speak.
    pub(crate) fn version<R: Request>(&self) -> Result<i16> {
        let (api, broker) = (R::API, &self.0.broker);
        self.versions().pick(api).ok_or_else(|| {
            let range = self.versions().range(api.key);
            let offered = match range {
                Some((min, max)) => format!("versions {min} to {max}"),
                None => "no version".to_owned(),
            };
            let (name, min, max) = (api.name, api.min, api.max);
            let is_controller = name == "Metadata" && range.is_none();
            let advice =
                if is_controller { "; is that a controller's port? Use a broker's" } else { "" };
            let message =
                format!("{broker} offers {offered} of {name}, and we need {min} to {max}{advice}");
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// Sends the request that `build` makes for the newest shared version, and waits for its reply.
    pub(crate) async fn call<R: Request>(
        &self,
        timeout: Duration,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response> {
        let version = self.version::<R>()?;
        self.send(&build(version), version, timeout).await
    }

    /// Queues the request before it returns. If `timeout` passes with no reply, not counting time
    /// for which the broker throttles us, the connection closes.
    pub(crate) fn send<R: Request>(
        &self,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Reply<R::Response> {
        let (sender, receiver) = oneshot::channel();
        self.queue(
            Order::Call,
            request,
            version,
            timeout,
            Box::new(Decode::<R> { version, sender }),
        );
        Reply { receiver, connection: self.clone() }
    }

    /// For a request that the broker does not answer. It succeeds once the socket has taken it.
    pub(crate) fn send_one_way<R: Request>(
        &self,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Reply<()> {
        let (sender, receiver) = oneshot::channel();
        self.queue(Order::Call, request, version, timeout, Box::new(OneWay(sender)));
        Reply { receiver, connection: self.clone() }
    }

    fn queue<R: Request>(
        &self,
        order: fn(Call) -> Order,
        request: &R,
        version: i16,
        timeout: Duration,
        waiter: Box<dyn Waiter>,
    ) {
        let api = R::API.name;
        let frame = match request.encode_frame(version, &self.0.context.settings.client_id) {
            Ok(frame) => frame,
            Err(cause) => {
                let message = format!("cannot encode version {version} of {api}");
                return waiter.fail(Error::new(ErrorKind::Unsupported, message).with_source(cause));
            }
        };
        self.order(order(Call { api, frame, timeout, waiter }));
    }

    fn lost(&self) -> Error {
        Error::new(ErrorKind::Connection, format!("the connection to {} closed", self.0.broker))
    }
}

/// A handle that does not keep its connection open.
pub(in crate::net) struct WeakConnection {
    inner: Weak<Inner>,
    context: Arc<Context>,
}

impl WeakConnection {
    pub(in crate::net) fn upgrade(&self) -> Option<Connection> {
        self.inner.upgrade().map(Connection)
    }

    pub(in crate::net) fn context(&self) -> &Context {
        &self.context
    }
}

/// The result of a request. Dropping it does not take the request back.
pub(crate) struct Reply<T> {
    receiver: oneshot::Receiver<Result<T>>,
    connection: Connection,
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<T>> {
        let received = ready!(Pin::new(&mut self.receiver).poll(cx));
        Poll::Ready(received.unwrap_or_else(|_| Err(self.connection.lost().with_doubt(true))))
    }
}

struct Decode<R: Request> {
    version: i16,
    sender: oneshot::Sender<Result<R::Response>>,
}

impl<R: Request> Waiter for Decode<R> {
    fn expects_reply(&self) -> bool {
        true
    }

    fn complete(self: Box<Self>, frame: Bytes, broker: &Broker) -> Result<Duration> {
        let decoded = R::decode_response(frame, self.version).map_err(|cause| {
            let message = format!("{broker} sent a malformed {} reply", R::API.name);
            Error::new(ErrorKind::Protocol, message).with_source(cause).with_doubt(true)
        });
        let throttle = decoded.as_ref().map(R::throttle_time_ms).map_err(Error::clone);
        let _ = self.sender.send(decoded);
        Ok(Duration::from_millis(u64::try_from(throttle?).unwrap_or(0)))
    }

    fn fail(self: Box<Self>, error: Error) {
        let _ = self.sender.send(Err(error));
    }
}

struct OneWay(oneshot::Sender<Result<()>>);

impl Waiter for OneWay {
    fn expects_reply(&self) -> bool {
        false
    }

    fn complete(self: Box<Self>, _: Bytes, _: &Broker) -> Result<Duration> {
        let _ = self.0.send(Ok(()));
        Ok(Duration::ZERO)
    }

    fn fail(self: Box<Self>, error: Error) {
        let _ = self.0.send(Err(error));
    }
}
