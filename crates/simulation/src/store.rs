//! The store, in memory. It keeps what the real one keeps, and hands a new core the same.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::Outbox;
use drover_model::{
    Charged, Checkpoints, Job, JobId, Node, NodeName, Records, RunId, Step, StepKey, Subject,
    Timestamp,
};

#[derive(Default)]
pub struct Store {
    pub epoch: u64,
    /// The latest attempt of each.
    pub jobs: BTreeMap<JobId, Job>,
    /// Those that have not ended.
    pub steps: BTreeMap<StepKey, Step>,
    pub nodes: BTreeMap<NodeName, Node>,
    pub checkpoints: BTreeMap<JobId, Checkpoints>,
    charges: BTreeMap<Subject, Charged>,
    /// The jobs and arrays whose scripts are kept.
    pub payloads: BTreeSet<JobId>,
    /// By call.
    pub receipts: BTreeMap<usize, Timestamp>,
}

impl Store {
    pub fn commit(&mut self, outbox: Outbox) {
        for job in outbox.jobs {
            if self.jobs.get(&job.id).is_none_or(|stored| stored.attempt <= job.attempt) {
                self.jobs.insert(job.id, job);
            }
        }
        for step in outbox.steps {
            match step.ending {
                Some(_) => self.steps.remove(&step.key),
                None => self.steps.insert(step.key, step),
            };
        }
        self.nodes.extend(outbox.nodes.into_iter().map(|node| (node.name.clone(), node)));
        self.checkpoints.extend(outbox.checkpoints.into_iter().map(|record| (record.job, record)));
        self.charges.extend(outbox.charges.into_iter().map(|own| (own.subject.clone(), own)));
        outbox.removed_checkpoints.iter().for_each(|job| _ = self.checkpoints.remove(job));
        outbox.forgotten.iter().for_each(|family| _ = self.payloads.remove(family));
    }

    pub fn attempt(&self, run: RunId) -> Option<&Job> {
        self.jobs.get(&run.job).filter(|job| job.attempt == run.attempt)
    }

    pub fn live(&self, finished_since: Timestamp) -> Records {
        let has_script = |job: &&Job| self.payloads.contains(&job.family());
        let is_live = |job: &&Job| {
            job.ending().filter(|_| job.is_finished()).is_none_or(|end| end.at >= finished_since)
                || self.payloads.contains(&job.id)
                || self.checkpoints.contains_key(&job.id)
        };
        Records {
            last_job: self.jobs.keys().next_back().copied().unwrap_or_default(),
            jobs: self.jobs.values().filter(is_live).filter(has_script).cloned().collect(),
            steps: self.steps.values().cloned().collect(),
            nodes: self.nodes.values().cloned().collect(),
            checkpoints: self.checkpoints.values().cloned().collect(),
            charges: self.charges.values().cloned().collect(),
            ..Records::default()
        }
    }
}
