//! The producer, consumer and admin for programs with no async runtime.
//!
//! Build as usual, and end with `build_blocking` in place of `build().await`. Each type here wraps
//! its async namesake and dereferences to it, so what needs no waiting is found there. The client's own
//! thread does the work.
//!
//! ```no_run
//! use ottla::Record;
//! use ottla::blocking::Client;
//! use ottla::consumer::Event;
//!
//! # fn run() -> ottla::Result<()> {
//! let client = Client::connect("localhost:9092")?;
//!
//! let producer = client.producer().build_blocking()?;
//! producer.send_and_wait(Record::to("orders").value("2 lamps"))?;
//!
//! let mut consumer = client.consumer().group("billing").subscribe(["orders"]).build_blocking()?;
//! loop {
//!     if let Event::Records(records) = consumer.poll()? {
//!         records.iter().for_each(|record| println!("{:?}", record.value()));
//!     }
//! }
//! # }
//! ```
//!
//! These calls block their thread, so they do not belong in async code.

/// Declares the blocking form of a type.
macro_rules! wrapper {
    ($(#[$attribute:meta])* $name:ident($inner:ty)) => {
        $(#[$attribute])*
        #[derive(Debug)]
        pub struct $name(pub(super) $inner);

        impl From<$inner> for $name {
            fn from(inner: $inner) -> Self {
                Self(inner)
            }
        }

        impl std::ops::Deref for $name {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.0
            }
        }
    };
}

/// Declares methods that wait for their namesakes on `$inner`. After `=>` comes a function that gives
/// the result its blocking form.
macro_rules! waiting {
    ($inner:literal: $(fn $name:ident $(<$($generic:ident: $bound:path),*>)? ($($argument:ident: $type:ty),* $(,)?) -> $output:ty $(=> $wrap:expr)?;)*) => {$(
        #[doc = concat!("Waits for [`", stringify!($name), "`](", $inner, "::", stringify!($name), ").")]
        #[inline]
        pub fn $name $(<$($generic: $bound),*>)? (&self, $($argument: $type),*) -> $output {
            $crate::blocking::wait(self.0.$name($($argument),*)) $(.map($wrap))?
        }
    )*};
}

mod admin;
mod admin_access;
mod consumer;
mod producer;
mod share;

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub use self::admin::Admin;
pub use self::consumer::{Consumer, ConsumerHandle, Events, WithRetries};
pub use self::producer::{Producer, Transaction, TransactionalProducer};
pub use self::share::{ShareConsumer, ShareHandle};
use crate::base::error::Result;
use crate::config::ClientBuilder;
use crate::telemetry::Health;

/// Blocks the thread until one of Ottla's futures ends. It is for those with no blocking form, such as
/// a [`Delivery`](crate::producer::Delivery) or [`Records::commit`](crate::consumer::Records::commit).
///
/// ```no_run
/// # fn run(producer: ottla::blocking::Producer) -> ottla::Result<()> {
/// let delivery = producer.send(ottla::Record::to("orders").value("1 desk"))?;
/// println!("written at {:?}", ottla::blocking::wait(delivery)?.offset());
/// # Ok(()) }
/// ```
#[inline]
pub fn wait<F: IntoFuture>(future: F) -> F::Output {
    // On a thread of tokio's, a task that is out of budget would be woken only after we return.
    let mut future = pin!(tokio::task::coop::unconstrained(future.into_future()));
    // Most sends never wait, and need no waker made for them.
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => pollster::block_on(future),
    }
}

wrapper! {
    /// A blocking [`Client`](crate::Client).
    #[derive(Clone)]
    Client(crate::Client)
}

impl Client {
    /// Waits for [`connect`](crate::Client::connect).
    pub fn connect(bootstrap_servers: impl Into<String>) -> Result<Self> {
        wait(crate::Client::connect(bootstrap_servers)).map(Self)
    }

    /// Starts from the default settings. End with [`build_blocking`](ClientBuilder::build_blocking).
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// A handle for managing the cluster.
    pub fn admin(&self) -> Admin {
        self.0.admin().into()
    }

    waiting! { "crate::Client":
        fn health() -> Health;
        fn health_within(limit: Duration) -> Health;
    }
}

impl ClientBuilder {
    /// Waits for [`build`](Self::build), and gives a [blocking](crate::blocking) client.
    pub fn build_blocking(self) -> Result<Client> {
        wait(self.build()).map(Client)
    }
}
