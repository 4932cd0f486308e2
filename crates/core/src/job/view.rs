//! Jobs as commands see them.

use std::collections::BTreeMap;

use drover_model::{
    Condition, Coverage, Job, JobFilter, JobId, JobRef, JobState, Refusal, RunId, WaitReason,
    Waiting,
};

use super::dependency::{Verdict, verdict};
use super::refusal::unknown_job;
use crate::Cluster;

impl Cluster {
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(id)
    }

    /// The job, if this is its current attempt.
    pub fn attempt(&self, run: RunId) -> Option<&Job> {
        self.jobs.get(run.job).filter(|job| job.attempt == run.attempt)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter()
    }

    /// Waiting tasks, and jobs that hold nodes.
    pub fn job_counts(&self) -> (u64, u64) {
        (self.jobs.indexes().pending_tasks, self.jobs.indexes().started.len() as u64)
    }

    pub fn has_unfinished(&self, reference: &JobRef) -> bool {
        self.jobs.named_unfinished(reference).next().is_some()
    }

    /// The one record that a reference means where only one will do.
    pub fn resolve<'a>(&'a self, reference: &'a JobRef) -> Result<&'a Job, Refusal> {
        let own = self.jobs.get(reference.id).filter(|_| reference.tasks.is_none());
        own.or_else(|| self.jobs.named(reference).map(|(job, _)| job).next())
            .ok_or_else(|| unknown_job(reference))
    }

    /// The matching jobs from `first` on, in order of id, each with its reason for waiting.
    pub fn list<'a>(&'a self, filter: &'a JobFilter, first: JobId) -> impl Iterator<Item = Job> {
        let mut named: BTreeMap<JobId, Coverage> = BTreeMap::new();
        for (job, coverage) in filter
            .jobs
            .iter()
            .flat_map(|reference| self.jobs.named(reference))
            .filter(|(job, _)| job.id >= first && filter.matches_properties(job))
        {
            let so_far = named.remove(&job.id).unwrap_or(Coverage::Nothing);
            named.insert(job.id, so_far.join(coverage));
        }
        let all =
            filter.jobs.is_empty().then(|| self.jobs.starting_at(first)).into_iter().flatten();
        let named = named.into_iter().map(|(id, coverage)| (&self.jobs[id], coverage));
        all.filter(|job| filter.matches_properties(job))
            .map(|job| (job, Coverage::Whole))
            .chain(named)
            .filter_map(|(job, coverage)| coverage.narrow(job))
            .map(|job| self.with_reason(job))
    }

    pub fn with_reason(&self, mut job: Job) -> Job {
        if let Some(reason) = job.waiting().map(|waiting| self.reason(&job, waiting))
            && let JobState::Pending(waiting) = &mut job.state
        {
            waiting.reason = reason;
            let names_array = |condition: &Condition| matches!(condition, Condition::On { job, .. } if job.tasks.is_none() && self.jobs.array(job.id).is_some());
            let conditions = (0..).zip(&job.spec.dependency.conditions);
            waiting.on_arrays = conditions
                .filter(|(_, on)| names_array(on))
                .map(|(position, _)| position)
                .collect();
        }
        job
    }

    fn reason(&self, job: &Job, waiting: &Waiting) -> WaitReason {
        match (waiting.hold, verdict(&job.spec.dependency, &waiting.progress)) {
            (Some(hold), _) => WaitReason::Held(hold),
            (None, Verdict::Never) => WaitReason::DependencyNeverSatisfied,
            (None, Verdict::Open) => WaitReason::Dependency,
            (None, Verdict::Holds) if waiting.not_before.is_some() => WaitReason::BeginTime,
            (None, Verdict::Holds) if self.jobs.startable_tasks(job) == 0 => {
                WaitReason::ArrayThrottle
            }
            (None, Verdict::Holds) => self.scheduler_reason(job),
        }
    }
}
