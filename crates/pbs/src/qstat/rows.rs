//! The controller's records as the jobs, arrays and subjobs that PBS lists, with their states.

use std::collections::{BTreeMap, HashMap};

use drover_model::{Exit, Job, JobId, JobState, Outcome, PbsPart, Usage, WaitReason};

/// A job, or the records of one array.
pub struct Family {
    jobs: Vec<Job>,
    /// Subjobs were named, and so the array itself is not shown.
    is_partial: bool,
    pub used: HashMap<JobId, Usage>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub part: PbsPart,
    pub state: char,
    /// For an array, one of its records.
    pub job: &'a Job,
    pub family: &'a Family,
}

impl Family {
    pub fn group(jobs: Vec<Job>, is_partial: bool) -> Vec<Self> {
        let mut groups: BTreeMap<JobId, Vec<Job>> = BTreeMap::new();
        jobs.into_iter().for_each(|job| groups.entry(job.family()).or_default().push(job));
        let family = |mut jobs: Vec<Job>| {
            jobs.sort_by_key(|job| job.array.as_ref().and_then(|part| part.tasks.first()));
            Self { jobs, is_partial, used: HashMap::new() }
        };
        groups.into_values().map(family).collect()
    }

    pub fn is_finished(&self) -> bool {
        self.jobs.iter().all(Job::is_finished)
    }

    /// How many subjobs are in one of these states.
    pub fn count(&self, states: &str) -> u32 {
        let chosen = self.jobs.iter().filter(|job| states.contains(state(job)));
        chosen.map(|job| job.array.as_ref().map_or(1, |part| part.tasks.len())).sum()
    }

    pub fn rows(&self, with_subjobs: bool) -> impl Iterator<Item = Row<'_>> {
        let whole = self.jobs.last().filter(|_| !self.is_partial).map(|job| match &job.array {
            None => Row { part: PbsPart::Job, state: state(job), job, family: self },
            Some(part) => {
                let state = match self.count("QHW") {
                    _ if self.is_finished() => 'F',
                    waiting if waiting < part.extent.count => 'B',
                    _ if self.count("Q") > 0 => 'Q',
                    _ => state(job),
                };
                Row { part: PbsPart::Array, state, job, family: self }
            }
        });
        let records = self.jobs.iter().filter(move |_| with_subjobs || self.is_partial);
        let subjobs = records.flat_map(move |job| {
            let state = if job.is_finished() { 'X' } else { state(job) };
            let indices = job.array.iter().flat_map(|part| part.tasks.iter());
            indices.map(move |index| Row { part: PbsPart::Subjob(index), state, job, family: self })
        });
        whole.into_iter().chain(subjobs)
    }
}

fn state(job: &Job) -> char {
    match &job.state {
        JobState::Pending(waiting) => match waiting.reason {
            _ if waiting.hold.is_some() => 'H',
            WaitReason::Dependency | WaitReason::DependencyNeverSatisfied => 'H',
            WaitReason::BeginTime => 'W',
            _ => 'Q',
        },
        JobState::Running(run) if run.suspended_since.is_some() => 'S',
        JobState::Running(_) => 'R',
        JobState::Completing { .. } => 'E',
        JobState::Finished { .. } => 'F',
    }
}

impl<'a> Row<'a> {
    /// The record, unless the row is an array's, which does not itself run.
    pub fn single(&self) -> Option<&'a Job> {
        (self.part != PbsPart::Array).then_some(self.job)
    }

    /// For an array: 2 if a subjob was deleted, else 1 if one failed.
    pub fn exit_status(&self) -> Option<i32> {
        if let Some(job) = self.single() {
            return exit_status(job);
        }
        let grade = |status| match status {
            0 => 0,
            DELETED => 2,
            _ => 1,
        };
        self.family
            .jobs
            .iter()
            .filter_map(exit_status)
            .map(grade)
            .max()
            .filter(|_| self.state == 'F')
    }
}

/// Death by SIGKILL, by which tools tell a job that was deleted from one that failed.
const DELETED: i32 = 256 + libc::SIGKILL;

/// The negative numbers are OpenPBS's.
fn exit_status(job: &Job) -> Option<i32> {
    let ending = job.ending()?;
    Some(match (&ending.outcome, ending.exit) {
        (Outcome::Completed | Outcome::Failed, Exit::Code(code)) => code.into(),
        (Outcome::Completed | Outcome::Failed, Exit::Signal(signal)) => 256 + i32::from(signal),
        (Outcome::LaunchFailed { .. }, _) => -1,
        (Outcome::Requeued, _) => -11,
        (Outcome::NodeFailed { .. }, _) => -20,
        (Outcome::OutOfMemory { .. }, _) => -27,
        (Outcome::TimedOut, _) => -29,
        _ => DELETED,
    })
}
