//! One case as two tests: on the in-process cluster, and on real Kafka.

use futures_util::future::LocalBoxFuture;

/// An async function that `on_both!` lists.
pub type CaseFn<F> = fn(F) -> LocalBoxFuture<'static, ()>;

/// The one argument of a case. Its type says how the clusters are set up, and on which clock.
pub trait Fixture: Sized {
    /// Runs the case to its end on the in-process cluster.
    fn in_process(case: CaseFn<Self>);

    /// Runs the case to its end on real brokers.
    fn on_kafka(case: CaseFn<Self>);
}

/// Makes two tests of each async function that takes a [`Fixture`]: `NAME::in_process`, and under
/// the calling crate's feature `long` also `NAME::on_kafka`.
#[doc(hidden)]
#[macro_export]
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn in_process() {
                <_ as $crate::Fixture>::in_process(|it| Box::pin(super::$name(it)));
            }

            #[cfg(feature = "long")]
            #[test]
            fn on_kafka() {
                <_ as $crate::Fixture>::on_kafka(|it| Box::pin(super::$name(it)));
            }
        }
    )*};
}
