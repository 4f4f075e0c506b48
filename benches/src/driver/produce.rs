//! The loop that sends records and observes each one's result.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::report::epoch_micros;
use super::{Job, KEY_LEN, Meter, Report, Result};

const KEYS: usize = 1 << 14;
/// Results are collected this often, while they are still in the cache.
const SENDS_PER_COLLECTION: u64 = 250;

/// A client's producer, set up for a job.
pub trait Producer: Send + Sync + 'static {
    /// The result of a record that was accepted.
    type Pending: Pending;

    /// Hands a record to the client. It is static so that no client has to copy it.
    fn send(
        &self,
        key: Option<&'static [u8]>,
        value: &'static [u8],
    ) -> impl Future<Output = Result<Self::Pending>> + Send;

    /// Waits for the results that arrive through a callback, if any do.
    fn drain(&self) -> Result {
        Ok(())
    }
}

/// A record's result to come.
pub trait Pending: Send + Sized {
    /// The result, if it is there.
    fn try_finish(&mut self) -> Option<Result>;

    /// Waits for the result.
    fn finish(self) -> impl Future<Output = Result> + Send;
}

/// A result that is a future.
#[derive(Debug)]
pub struct Awaited<F>(pub F);

impl<F, T, E> Pending for Awaited<F>
where
    F: Future<Output = Result<T, E>> + Send + Unpin,
    E: std::error::Error + Send + Sync + 'static,
{
    #[inline]
    fn try_finish(&mut self) -> Option<Result> {
        match Pin::new(&mut self.0).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result.map(drop).map_err(Into::into)),
            Poll::Pending => None,
        }
    }

    async fn finish(self) -> Result {
        self.0.await.map(drop).map_err(Into::into)
    }
}

/// Sends the job's warm-up, then its measured records. The producer is never closed.
pub async fn produce(job: &'static Job, producer: impl Producer) -> Result<Report> {
    let producer = &*Box::leak(Box::new(producer));
    let records = Records::load(job)?;
    send(job, producer, records, job.warm_up).await?;
    let meter = Meter::start();
    send(job, producer, records, job.records).await?;
    Ok(meter.stop(job.records))
}

async fn send<P: Producer>(
    job: &'static Job,
    producer: &'static P,
    records: Records,
    count: u64,
) -> Result {
    if job.tasks == 0 {
        return send_ahead(job, producer, records, count).await;
    }
    let task = |first: u64| async move {
        for index in (first..count).step_by(job.tasks as usize) {
            producer.send(records.key(index), records.value(index)).await?.finish().await?;
        }
        <Result>::Ok(())
    };
    for task in Vec::from_iter((0..job.tasks).map(|first| tokio::spawn(task(first)))) {
        task.await??;
    }
    Ok(())
}

async fn send_ahead<P: Producer>(job: &Job, producer: &P, records: Records, count: u64) -> Result {
    let (start, start_micros, window) = (Instant::now(), epoch_micros(), job.window());
    let mut unfinished = VecDeque::<P::Pending>::new();
    let mut due_millis = 0;
    for index in 0..count {
        // Records fall due at whole milliseconds.
        if let Some(due) = (index * 1000).checked_div(job.rate).filter(|&due| due > due_millis) {
            due_millis = due;
            sleep_until(job, start + Duration::from_millis(due)).await;
        }
        let key = match job.stamped {
            true => Some(stamped_key(start_micros + due_millis * 1000, index)),
            false => records.key(index),
        };
        unfinished.push_back(producer.send(key, records.value(index)).await?);

        if index % SENDS_PER_COLLECTION == 0 {
            while let Some(result) = unfinished.front_mut().and_then(Pending::try_finish) {
                result?;
                unfinished.pop_front();
            }
        }
        // Some clients accept records without limit.
        if unfinished.len() >= window
            && let Some(oldest) = unfinished.pop_front()
        {
            oldest.finish().await?;
        }
    }
    for pending in unfinished {
        pending.finish().await?;
    }
    producer.drain()
}

/// tokio's timers fire up to a millisecond late, so they are used only where blocking would stop
/// the client.
async fn sleep_until(job: &Job, due: Instant) {
    match job.is_one_thread() {
        true => tokio::time::sleep_until(due.into()).await,
        false => std::thread::sleep(due.saturating_duration_since(Instant::now())),
    }
}

fn stamped_key(due_micros: u64, index: u64) -> &'static [u8] {
    [due_micros.to_be_bytes(), index.to_be_bytes()].concat().leak()
}

/// A power of two of values, and of keys if the job has any.
#[derive(Clone, Copy)]
struct Records {
    keys: Option<&'static [u8]>,
    values: &'static [u8],
    value_len: usize,
    value_mask: usize,
}

impl Records {
    fn load(job: &Job) -> Result<Self> {
        let values = &*std::fs::read(&job.values_file)?.leak();
        let count = values.len().checked_div(job.value_len).filter(|it| it.is_power_of_two());
        let count = count.ok_or("the number of values must be a power of two")?;
        let keys = || (0..KEYS).map(|it| format!("key-{it:012}")).collect::<String>().leak();
        let keys = job.keyed.then(|| keys().as_bytes());
        Ok(Self { keys, values, value_len: job.value_len, value_mask: count - 1 })
    }

    #[inline]
    fn key(&self, index: u64) -> Option<&'static [u8]> {
        Some(&self.keys?[index as usize % KEYS * KEY_LEN..][..KEY_LEN])
    }

    #[inline]
    fn value(&self, index: u64) -> &'static [u8] {
        &self.values[(index as usize & self.value_mask) * self.value_len..][..self.value_len]
    }
}
