//! Ways to find jobs without scanning. Every entry is derived from the job's record alone.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use drover_model::{
    CHECKPOINT_KEPT_SECONDS, Condition, IndexSet, Job, JobId, JobState, Outcome, Timestamp,
};

use super::timers;

#[derive(Default)]
pub struct Indexes {
    /// Jobs that wait only for resources, in the order in which they should start.
    pub queue: BTreeSet<QueueKey>,
    pub deadlines: BTreeSet<(Timestamp, JobId)>,
    /// By end or, for a job that someone may yet restart from its checkpoint, by the end of that.
    pub finished: BTreeSet<(Timestamp, JobId)>,
    pub arrays: HashMap<JobId, Array>,
    /// (the job waited for, its one task if one is named, the waiting job)
    pub dependents: BTreeSet<(JobId, Option<u32>, JobId)>,
    /// Unfinished jobs by owner and name, those that have started first.
    pub namesakes: BTreeSet<Namesake>,
    pub pending_tasks: u64,
    /// Running or completing.
    pub started: BTreeSet<JobId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    priority: Reverse<u32>,
    /// The id whose place it has, and whether it is just after that.
    place: (JobId, bool),
    first_task: Option<u32>,
    pub id: JobId,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Namesake {
    pub owner_and_name: u64,
    pub pending: bool,
    pub family: JobId,
    pub id: JobId,
}

/// The records of one array that are still held.
#[derive(Default)]
pub struct Array {
    pub pending: BTreeSet<JobId>,
    /// Running or completing.
    pub started: BTreeSet<JobId>,
    pub finished: BTreeSet<JobId>,
    /// These two outlast the records that they were learnt from.
    pub has_begun: bool,
    pub failure: Option<Outcome>,
}

impl Array {
    pub fn unfinished(&self) -> impl Iterator<Item = JobId> {
        self.pending.iter().chain(&self.started).copied()
    }

    pub fn members(&self) -> impl Iterator<Item = JobId> {
        self.unfinished().chain(self.finished.iter().copied())
    }
}

impl QueueKey {
    pub fn of(job: &Job) -> Self {
        let first_task = job.array.as_ref().and_then(|part| part.tasks.first());
        let behind = job.waiting().and_then(|waiting| waiting.behind);
        let place = behind.map_or((job.family(), false), |last| (last, true));
        Self { priority: Reverse(job.priority), place, first_task, id: job.id }
    }
}

impl Namesake {
    pub fn of(job: &Job) -> Self {
        let owner_and_name =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((job.owner.uid, &job.spec.name));
        Self { owner_and_name, pending: job.waiting().is_some(), family: job.family(), id: job.id }
    }
}

impl Indexes {
    /// Adds or removes all of the job's entries.
    pub fn set(&mut self, job: &Job, present: bool) {
        let id = job.id;
        if let Some(deadline) = timers::next(job) {
            set(&mut self.deadlines, (deadline, id), present);
        }
        let count = |total: &mut u64, tasks: u64| {
            *total = if present { *total + tasks } else { *total - tasks }
        };
        match &job.state {
            JobState::Finished { ending, .. } => {
                let is_kept = job.resumption.as_ref().is_some_and(|saved| match ending.outcome {
                    Outcome::Completed => false,
                    Outcome::Cancelled { .. } => saved.outlasts_cancelling,
                    _ => true,
                });
                let kept = if is_kept { CHECKPOINT_KEPT_SECONDS } else { 0 };
                set(&mut self.finished, (ending.at.plus_seconds(kept), id), present)
            }
            JobState::Running(_) | JobState::Completing { .. } => {
                set(&mut self.started, id, present)
            }
            JobState::Pending(_) => {
                count(
                    &mut self.pending_tasks,
                    job.array.as_ref().map_or(1, |part| part.tasks.len()).into(),
                );
                self.set_waiting(job, present);
            }
        }
        if !job.is_finished() {
            set(&mut self.namesakes, Namesake::of(job), present);
        }
        if let Some(part) = &job.array {
            let array = self.arrays.entry(part.array).or_default();
            array.has_begun |= job.run().is_some();
            let members = match &job.state {
                JobState::Pending(_) => &mut array.pending,
                JobState::Running(_) | JobState::Completing { .. } => &mut array.started,
                JobState::Finished { ending, .. } => {
                    if array.failure.is_none()
                        && !matches!(
                            ending.outcome,
                            Outcome::Completed | Outcome::Requeued | Outcome::Preempted { .. }
                        )
                    {
                        array.failure = Some(ending.outcome.clone());
                    }
                    &mut array.finished
                }
            };
            set(members, id, present);
        }
    }

    fn set_waiting(&mut self, job: &Job, present: bool) {
        if job.eligible.is_some() {
            set(&mut self.queue, QueueKey::of(job), present);
        }
        // Only open conditions, or every task that `aftercorr` has freed would hear of each other end.
        let progress = job.waiting().map_or(&[][..], |waiting| &waiting.progress);
        for (condition, &progress) in job.spec.dependency.conditions.iter().zip(progress) {
            if let Condition::On { job: target, .. } = condition
                && super::dependency::is_open(progress)
            {
                let task = target.tasks.as_ref().and_then(IndexSet::only);
                set(&mut self.dependents, (target.id, task, job.id), present);
            }
        }
    }
}

fn set<T: Ord>(index: &mut BTreeSet<T>, key: T, present: bool) {
    if present {
        index.insert(key);
    } else {
        index.remove(&key);
    }
}
