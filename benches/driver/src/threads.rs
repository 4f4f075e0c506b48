//! How the process's CPU time is shared among its threads.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use ottla_benches::driver::{Report, Result, cpu_time};

/// Linux forgets a thread that has ended, so they are read this often.
const INTERVAL: Duration = Duration::from_millis(50);
const APPLICATION: &str = "application";
const SAMPLER: &str = "sampler";

/// Each thread's name and nanoseconds of CPU, by its id.
type Times = BTreeMap<OsString, (String, u64)>;

/// Adds to the report of `run` the CPU time of the whole process so far, and that of its threads.
pub(crate) async fn measure(run: impl Future<Output = Result<Report>>) -> Result<Report> {
    let (stop, stopped) = channel::<()>();
    let sampler = std::thread::Builder::new().name(SAMPLER.to_owned()).spawn(move || {
        let mut times = Times::new();
        while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            sample(&mut times)?;
        }
        sample(&mut times).map(|()| (times, cpu_time().as_nanos() as u64))
    })?;
    let report = run.await?;
    drop(stop);
    let (mut times, process) = sampler.join().map_err(|_| "the sampler panicked")??;
    // The main thread has the program's name, which may be that of the client's thread.
    let main = times.get_mut(&OsString::from(std::process::id().to_string()));
    main.ok_or("the main thread is not listed")?.0 = APPLICATION.to_owned();

    let named = |name: &str| times.values().filter(|it| it.0 == name).map(|it| it.1).sum::<u64>();
    let each = || times.values().filter(|it| it.0 != SAMPLER).map(|it| it.1);
    let all = process - named(SAMPLER);
    // What a thread did after its last sample is put on the busiest, so that figure errs upwards.
    let unseen = all.saturating_sub(each().sum());
    Ok(report
        .with("all_threads_ns", all)
        .with("busiest_thread_ns", each().max().unwrap_or(0) + unseen)
        .with("application_thread_ns", named(APPLICATION))
        .with("own_thread_ns", named("ottla"))
        .with("io_threads", times.values().filter(|it| it.0 == "ottla-io").count() as u64))
}

fn sample(times: &mut Times) -> Result {
    for thread in std::fs::read_dir("/proc/self/task")? {
        let thread = thread?;
        let read = |file| std::fs::read_to_string(thread.path().join(file));
        // It may have ended since it was listed.
        if let (Ok(name), Ok(counts)) = (read("comm"), read("schedstat")) {
            let nanos = counts.split(' ').next().unwrap_or_default().parse()?;
            times.insert(thread.file_name(), (name.trim_end().to_owned(), nanos));
        }
    }
    if times.is_empty() {
        Err("this kernel has no /proc/self/task/*/schedstat".into())
    } else {
        Ok(())
    }
}
