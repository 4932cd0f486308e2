//! Choosing jobs.

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, IndexSet, Job, JobRef, NodeName, StateCode};

/// A job must match one entry of each list that is not empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct JobFilter {
    #[n(0)]
    pub jobs: Vec<JobRef>,
    #[n(1)]
    pub uids: Vec<u32>,
    #[n(2)]
    pub names: Vec<Bytes>,
    #[n(3)]
    pub states: Vec<StateCode>,
    #[n(4)]
    pub partitions: Vec<String>,
    #[n(5)]
    pub nodes: Vec<NodeName>,
    #[n(6)]
    pub accounts: Vec<Bytes>,
    #[n(7)]
    pub qos: Vec<Bytes>,
    #[n(8)]
    pub wckeys: Vec<Bytes>,
    #[n(9)]
    pub reservations: Vec<String>,
    #[n(10)]
    pub licences: Vec<String>,
}

impl JobFilter {
    pub fn job(job: impl Into<JobRef>) -> Self {
        Self { jobs: vec![job.into()], ..Self::default() }
    }

    /// Tests every list but `jobs`, which callers look up by id so as not to scan.
    pub fn matches_properties(&self, job: &Job) -> bool {
        fn allows<T>(list: &[T], test: impl FnMut(&T) -> bool) -> bool {
            list.is_empty() || list.iter().any(test)
        }
        let label = |list: &[Bytes], value: &Option<Bytes>| {
            allows(list, |wanted| value.as_ref() == Some(wanted))
        };
        allows(&self.uids, |&uid| uid == job.owner.uid)
            && allows(&self.names, |name| *name == job.spec.name)
            && allows(&self.states, |&state| state == job.code())
            && allows(&self.partitions, |partition| job.partitions().contains(partition))
            && allows(&self.nodes, |wanted| job.nodes().any(|node| node == wanted))
            && label(&self.accounts, &job.spec.account)
            && label(&self.qos, &job.spec.qos)
            && label(&self.wckeys, &job.spec.wckey)
            && allows(&self.reservations, |name| job.spec.reservation.as_ref() == Some(name))
            && allows(&self.licences, |name| job.spec.licences.iter().any(|one| one.is_named(name)))
    }
}

/// How much of a record a reference names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Coverage {
    Nothing,
    Tasks(IndexSet),
    Whole,
}

impl JobRef {
    pub fn covers(&self, job: &Job) -> Coverage {
        match (&self.tasks, &job.array) {
            (None, _) if self.id == job.id || self.id == job.family() => Coverage::Whole,
            (Some(wanted), Some(part)) if self.id == part.array => {
                let common = wanted.intersection(&part.tasks);
                if common.is_empty() {
                    Coverage::Nothing
                } else if common.len() == part.tasks.len() {
                    Coverage::Whole
                } else {
                    Coverage::Tasks(common)
                }
            }
            _ => Coverage::Nothing,
        }
    }
}

impl Coverage {
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Whole, _) | (_, Self::Whole) => Self::Whole,
            (Self::Nothing, coverage) | (coverage, Self::Nothing) => coverage,
            (Self::Tasks(left), Self::Tasks(right)) => Self::Tasks(left.union(&right)),
        }
    }

    /// A copy of the record that stands for the covered tasks alone.
    pub fn narrow(self, job: &Job) -> Option<Job> {
        let mut job = (self != Self::Nothing).then(|| job.clone())?;
        if let (Self::Tasks(tasks), Some(part)) = (self, &mut job.array) {
            part.tasks = tasks;
        }
        Some(job)
    }
}
