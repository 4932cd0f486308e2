//! The figures by which policies are compared.

use std::fmt;

use drover_model::SchedulingPolicy;
use serde::Serialize;

use super::simulation::History;
use super::swf::Log;

/// A shorter job's slowdown is counted as if it had run this long.
const SLOWDOWN_BOUND_SECONDS: f64 = 10.0;

#[derive(Serialize)]
pub struct Report {
    pub policy: &'static str,
    pub processors: u32,
    pub jobs: usize,
    pub skipped_jobs: u64,
    pub mean_wait_minutes: f64,
    pub max_wait_minutes: f64,
    pub mean_bounded_slowdown: f64,
    /// From 0 to 1. Saves and restores do not count as work.
    pub utilization: f64,
    pub saves: u64,
}

impl Report {
    /// A job's wait is all its time in the system that was not work.
    pub fn new(log: &Log, history: &History, policy: SchedulingPolicy) -> Self {
        let (mut waits, mut longest, mut slowdowns, mut work) = (0.0, 0.0f64, 0.0, 0.0);
        for (job, end) in log.jobs.iter().zip(&history.ends) {
            let (stay, run) = (end - job.submitted as f64, job.run as f64);
            let wait = (stay - run).max(0.0);
            (waits, longest) = (waits + wait, longest.max(wait));
            slowdowns += (stay / run.max(SLOWDOWN_BOUND_SECONDS)).max(1.0);
            work += run * f64::from(job.processors);
        }
        let (jobs, (from, until)) = (log.jobs.len(), extent(log, history));
        Self {
            policy: policy.name(),
            processors: log.processors,
            jobs,
            skipped_jobs: log.skipped,
            mean_wait_minutes: waits / jobs as f64 / 60.0,
            max_wait_minutes: longest / 60.0,
            mean_bounded_slowdown: slowdowns / jobs as f64,
            utilization: work / (f64::from(log.processors) * (until - from)),
            saves: history.saves,
        }
    }
}

/// From the first submission to the last end, in seconds.
pub fn extent(log: &Log, history: &History) -> (f64, f64) {
    let from = log.jobs.first().map_or(0.0, |job| job.submitted as f64);
    (from, history.ends.iter().copied().fold(from + 1.0, f64::max))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { policy, processors, jobs, skipped_jobs, .. } = self;
        writeln!(
            f,
            "Policy {policy}: {jobs} jobs on {processors} processors, {skipped_jobs} skipped"
        )?;
        writeln!(f, "mean_wait_minutes      {:10.1}", self.mean_wait_minutes)?;
        writeln!(f, "max_wait_minutes       {:10.1}", self.max_wait_minutes)?;
        writeln!(f, "mean_bounded_slowdown  {:10.1}", self.mean_bounded_slowdown)?;
        writeln!(f, "utilization            {:10.3}", self.utilization)?;
        writeln!(f, "saves                  {:10}", self.saves)
    }
}
