//! `sacct` among many finished jobs. Running them would take days to spread over days, so copies of
//! one real job's records are put in the store.

use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use drover_client::JobWithSteps;
use drover_model::{Job, JobFilter, JobId, JobState, Step, Timestamp};
use drover_store::{Commit, Store};
use drover_wire::call::History;

use crate::jobs::Submitter;
use crate::report::Target::AtMost;
use crate::site::Site;
use crate::{Options, Report};

const USERS: u32 = 100;
const FIRST_UID: u32 = 70_000;
const DAYS: u32 = 10;
const DAY_MILLIS: u64 = 24 * 3600 * 1000;
const RUN_MILLIS: u64 = 1000;
const COPIES_PER_COMMIT: usize = 10_000;

fn copy(model: &JobWithSteps, number: u32, started: Timestamp) -> (Job, Vec<Step>) {
    let (mut job, mut steps) = (model.job.clone(), model.steps.clone());
    let ended = started.plus_millis(RUN_MILLIS);
    job.id = JobId(job.id.0 + 1 + u64::from(number));
    job.owner.make_mut().uid = FIRST_UID + number % USERS;
    (job.submitted, job.eligible) = (started, Some(started));
    if let JobState::Finished { run: Some(run), ending } = &mut job.state {
        (run.started, ending.at) = (started, ended);
    }
    for step in &mut steps {
        (step.key.run, step.started) = (job.run_id(), started);
        step.ending.iter_mut().for_each(|ending| ending.at = ended);
    }
    (job, steps)
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let total = options.scaled(1_000_000);
    report.heading(&format!("{total} finished jobs of {USERS} users over {DAYS} days"));
    let mut site = Site::start(options)?;
    Submitter::new(&site, &site.add_nodes(1)?)?;
    let mut stored =
        site.commands.client().list(JobFilter::default(), Some(History::default()), true)?;
    let model = stored.pop().context("the first job is not in the store")?;
    site.kill()?;

    let span = u64::from(DAYS) * DAY_MILLIS;
    let first = Timestamp::from(SystemTime::now()).minus_seconds(span / 1000);
    let start_of = |number| first.plus_millis(span * u64::from(number) / u64::from(total));
    let mut store = Store::open(&site.store())?;
    for from in (0..total).step_by(COPIES_PER_COMMIT) {
        let numbers = (from..total).take(COPIES_PER_COMMIT);
        let (jobs, steps): (Vec<_>, Vec<_>) =
            numbers.map(|number| copy(&model, number, start_of(number))).unzip();
        store.commit(&Commit { jobs: &jobs, steps: &steps.concat(), ..Commit::default() })?;
    }
    drop(store);
    site.start_again()?;

    let (expected, mut slowest) = (total / USERS / DAYS, 0.0_f64);
    for day in 1..DAYS {
        let (uid, since) = (FIRST_UID + day, Instant::now());
        let sacct = format!("sacct -n -u {uid} -S now-{}days -E now-{day}days", day + 1);
        let listed = site.commands.output(&sacct)?.matches("batch").count() / 2;
        slowest = slowest.max(since.elapsed().as_secs_f64() * 1e3);
        ensure!(listed.abs_diff(expected as usize) <= 1, "{sacct} has {listed} of {expected} jobs");
    }
    report.add(
        &format!("sacct for one user's day of {expected} jobs, slowest, ms"),
        slowest,
        AtMost(100.0),
    );
    Ok(())
}
