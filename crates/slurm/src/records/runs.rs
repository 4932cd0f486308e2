//! A job that carries on from checkpoints does one piece of work in several runs. Where only its
//! last run is shown, that row has the usage of them all.

use std::collections::BTreeMap;

use drover_client::{Client, Error, JobWithSteps};
use drover_model::{JobFilter, JobRef, Outcome, RunId, Timestamp};
use drover_wire::call::History;

use super::account::Account;
use super::{job_facts, traffic};

const JOBS_PER_CALL: usize = 1000;

/// The time of a row's earlier runs.
#[derive(Default)]
pub struct Spent {
    pub seconds: u64,
    pub cpu_seconds: u64,
    /// For a job's row: as `cpu_seconds`, unrounded.
    pub cpu_millis: u64,
}

#[derive(Default)]
pub struct EarlierRuns(BTreeMap<RunId, JobWithSteps>);

impl EarlierRuns {
    /// Asks nothing unless some of these jobs have been saved and run again.
    pub fn of(client: &Client, latest: &[JobWithSteps], with_steps: bool) -> Result<Self, Error> {
        let jobs = latest.iter().map(|entry| &entry.job);
        let resumed = jobs.filter(|job| job.attempt > 0 && job.spec.checkpoint.is_some());
        let resumed: Vec<JobRef> = resumed.map(|job| job.reference()).collect();
        let mut runs = BTreeMap::new();
        for jobs in resumed.chunks(JOBS_PER_CALL) {
            let filter = JobFilter { jobs: jobs.to_vec(), ..JobFilter::default() };
            let history = History { from: None, until: None, all_attempts: true };
            let entries = client.list(filter, Some(history), with_steps)?;
            runs.extend(entries.into_iter().map(|entry| (entry.job.run_id(), entry)));
        }
        Ok(Self(runs))
    }

    /// A step that ended in an earlier run gets its row back.
    pub fn add_to(&mut self, job: &mut Account, steps: &mut Vec<Account>, now: Timestamp) {
        let last = job.job.run_id();
        let mut earlier = (0..last.attempt)
            .rev()
            .map_while(|attempt| self.0.remove(&RunId { attempt, ..last }))
            // A job that is requeued after it has completed starts afresh.
            .take_while(|run| run.job.ending().is_none_or(|end| end.outcome != Outcome::Completed))
            .peekable();
        if earlier.peek().is_none() {
            return;
        }
        let mut by_id: BTreeMap<_, _> = steps.drain(..).map(|row| (row.step_id(), row)).collect();
        for run in earlier {
            let (run, its_steps) = Account::rows(run, job.window);
            job.absorb(&run, now);
            for step in its_steps {
                match by_id.get_mut(&step.step_id()) {
                    Some(later) => later.absorb(&step, now),
                    None => _ = by_id.insert(step.step_id(), step),
                }
            }
        }
        // Those of a job that waits would read as cancelled, though they are to go on.
        steps.extend(by_id.into_values().filter(|_| job.job.run().is_some()));
    }
}

impl Account {
    fn absorb(&mut self, earlier: &Self, now: Timestamp) {
        let add = |total: &mut u64, more: u64| *total = total.saturating_add(more);
        let millis = job_facts::elapsed_millis(&earlier.job, now);
        add(&mut self.earlier.seconds, earlier.elapsed(now));
        add(&mut self.earlier.cpu_seconds, earlier.cpu_seconds_held(now));
        add(&mut self.earlier.cpu_millis, millis.saturating_mul(earlier.tres().cpus));
        add(&mut self.user_micros, earlier.user_micros);
        add(&mut self.system_micros, earlier.system_micros);
        self.traffic = traffic::own_total([&self.traffic, &earlier.traffic].into_iter());
        self.usage.absorb(&earlier.usage);
    }
}
