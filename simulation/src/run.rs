//! One seed, from its cluster's start to the last check.

use std::{
    cell::RefCell,
    fmt,
    ops::AddAssign,
    panic::{self, AssertUnwindSafe},
    sync::Arc,
    time::Duration,
};

use tokio::{
    runtime::{self, Handle},
    time::{Instant, sleep},
};
use tracing::{Level, info};
use tracing_subscriber::fmt::{format::Writer, time::FormatTime};

use crate::{
    storm, workloads,
    world::{World, within},
};

/// Longer than any close that a dropped handle starts.
const WIND_DOWN: Duration = Duration::from_secs(150);
/// No run that passes comes near this.
const MAX_REQUESTS: usize = 20_000;

thread_local! {
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Makes any panic fail its seed, even one that tokio or the client catches.
pub(crate) fn collect_panics() {
    panic::set_hook(Box::new(|panic| {
        let text = panic.to_string().replacen('\n', " ", 1);
        FIRST_PANIC.with_borrow_mut(|first| _ = first.get_or_insert(text.clone()));
        info!("{text}");
    }));
}

pub(crate) fn run(seed: u64, trace: Option<Level>) -> Result<Totals, String> {
    let mut runtime = runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().map_err(|e| e.to_string())?;
    let played = panic::catch_unwind(AssertUnwindSafe(|| {
        runtime.block_on(async {
            let _tracing = trace.map(|level| {
                let lines = tracing_subscriber::fmt()
                    .with_max_level(level)
                    .with_level(false)
                    .log_internal_errors(false);
                tracing::subscriber::set_default(lines.with_timer(Since(Instant::now())).finish())
            });
            play(seed).await
        })
    }));
    let why = FIRST_PANIC.take();
    drop(runtime);
    FIRST_PANIC.take();
    why.map_or_else(|| played.map_err(|_| "it panicked".to_owned()), Err)
}

async fn play(seed: u64) -> Totals {
    let (started, world) = (Instant::now(), World::new(seed));
    info!("seed {seed}: {:?}", world.plan);
    let weather = tokio::spawn(storm::blow(world.clone()));
    within(Duration::from_secs(900), "the workload", workloads::run(&world)).await;
    weather.await.unwrap();
    let simulated = started.elapsed();

    sleep(WIND_DOWN).await;
    let report = world.audit();
    info!("{report}");
    report.assert_clean();
    let (records, requests) = (world.values_drawn(), world.cluster.requests().len());
    assert!(requests < MAX_REQUESTS, "{requests} requests: something retries without backoff");
    assert_eq!(world.cluster.open_connections(), 0, "connections are left");
    drop(Arc::into_inner(world).expect("a task of the workload is left"));
    sleep(Duration::from_millis(1)).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0, "tasks are left");
    Totals { records, requests, simulated }
}

/// How much work the seeds that passed have done.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    records: u64,
    requests: usize,
    simulated: Duration,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.records += more.records;
        self.requests += more.requests;
        self.simulated += more.simulated;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, requests, simulated } = self;
        write!(f, "{records} records and {requests} requests in {simulated:.0?} of simulated time")
    }
}

struct Since(Instant);

impl FormatTime for Since {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        write!(line, "{:8.3}", self.0.elapsed().as_secs_f64())
    }
}
