//! A full cluster with a long queue: memory, submits, throughput and a restart.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use drover_client::Client;
use drover_model::{JobFilter, JobId, StateCode};

use crate::jobs::{JOBS_PER_NODE, Submitter};
use crate::report::Target::{self, AtLeast, AtMost};
use crate::site::Site;
use crate::{Options, Report};

const POLLERS: u64 = 50;
const BETWEEN_POLLS: Duration = Duration::from_millis(100);
const BETWEEN_SUBMITS: Duration = Duration::from_millis(5);

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (nodes, waiting) = (options.nodes(10_000, 1), options.scaled(100_000));
    let (tasks, timed) = (options.scaled(1_000_000), options.scaled(25_000));
    let running = nodes * JOBS_PER_NODE;
    report.heading(&format!(
        "{nodes} nodes with {running} running jobs, {waiting} waiting and an array of {tasks}"
    ));
    let mut site = Site::start(options)?;
    let fleet = site.add_nodes(nodes)?;
    let submitter = Submitter::new(&site, &fleet)?;
    // The jobs that are timed come first, so the whole queue still waits behind them.
    submitter.array(running)?;
    fleet.await_running(running)?;
    submitter.separate(timed)?;
    let array = submitter.array(tasks)?;
    let since = Instant::now();
    submitter.separate(waiting)?;
    report.add(
        "Submits a second",
        f64::from(waiting) / since.elapsed().as_secs_f64(),
        Target::None,
    );

    let (client, probe) = (site.commands.client(), site.probe()?);
    let cpu_before = probe.cpu_seconds()?;
    let rate = || -> Result<f64> {
        let since = Instant::now();
        fleet.finish(timed)?;
        fleet.await_running(running)?;
        Ok(f64::from(timed) / since.elapsed().as_secs_f64())
    };
    let polled = (1..=POLLERS).map(|place| JobId(array.0 + place));
    let ((of_jobs, of_tasks), mut waits) =
        among_clients(&client, polled, &submitter, || Ok((rate()?, rate()?)))?;
    let cpu_micros = (probe.cpu_seconds()? - cpu_before) * 1e6 / f64::from(2 * timed);
    report.add("Separate jobs started and finished a second", of_jobs, AtLeast(5000.0));
    report.add("Array tasks started and finished a second", of_tasks, AtLeast(5000.0));
    report.add("The controller's CPU time for each, in microseconds", cpu_micros, Target::None);
    waits.sort();
    let millis = |percent: usize| waits[waits.len() * percent / 100].as_secs_f64() * 1e3;
    report.add("A submit meanwhile, median, ms", millis(50), Target::None);
    report.add("A submit meanwhile, 99th percentile, ms", millis(99), AtMost(50.0));
    report.add("The controller's peak memory, MB", probe.peak_memory_mb()?, AtMost(1000.0));

    let counts =
        || client.cluster().map(|all| (all.controller.pending_jobs, all.controller.running_jobs));
    let left = u64::from(waiting + tasks - timed) + waits.len() as u64;
    ensure!(counts()? == (left, running.into()), "the queue has {:?} jobs", counts()?);
    site.kill()?;
    fleet.await_absence()?;
    let since = Instant::now();
    site.start_again()?;
    submitter.one()?;
    report.add("From a restart to the next submit, s", since.elapsed().as_secs_f64(), AtMost(5.0));
    fleet.await_service()?;
    report.add(
        "From a restart to every node's return, s",
        since.elapsed().as_secs_f64(),
        Target::None,
    );
    ensure!(counts()? == (left + 1, running.into()), "the restart left {:?} jobs", counts()?);
    fleet.finish(running.min(timed) / 10)?;
    fleet.await_running(running)
}

/// Does `work` while clients poll these jobs as `squeue -j` does, and another submits. Returns how
/// long each submit took, and there is at least one.
fn among_clients<T>(
    client: &Client,
    polled: impl Iterator<Item = JobId>,
    submitter: &Submitter,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<Duration>)> {
    let is_over = AtomicBool::new(false);
    let repeat = |pause, call: &dyn Fn() -> Result<()>| {
        let mut waits = Vec::new();
        while waits.is_empty() || !is_over.load(Relaxed) {
            let since = Instant::now();
            call()?;
            waits.push(since.elapsed());
            std::thread::sleep(pause);
        }
        Ok(waits)
    };
    let poll = |job: JobId| {
        let filter = JobFilter { states: vec![StateCode::Pending], ..JobFilter::job(job) };
        ensure!(client.jobs(filter)?.len() == 1, "job {job} is not listed as waiting");
        Ok(())
    };
    std::thread::scope(|scope| {
        let pollers = polled.map(|job| scope.spawn(move || repeat(BETWEEN_POLLS, &|| poll(job))));
        let mut clients: Vec<_> = pollers.collect();
        clients.push(scope.spawn(|| repeat(BETWEEN_SUBMITS, &|| submitter.one().map(drop))));
        let done = work();
        is_over.store(true, Relaxed);
        let joined =
            clients.into_iter().map(|own| own.join().map_err(|_| anyhow!("a client failed"))?);
        let mut waits = joined.collect::<Result<Vec<_>>>()?;
        Ok((done?, waits.pop().unwrap_or_default()))
    })
}
