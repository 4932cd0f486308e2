//! The view's copy of the cluster, kept up by the feed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use drover_model::{Job, JobId, NodeName, NodeStatus};
use drover_wire::watch::{Changes, Subject};

const ENDED_JOBS_KEPT: usize = 200;

#[derive(Default)]
pub struct Mirror {
    pub cluster: String,
    pub nodes: BTreeMap<NodeName, NodeStatus>,
    pub jobs: BTreeMap<JobId, Job>,
    /// Those that hold nodes, newest first.
    pub started: Vec<JobId>,
    /// Latest first.
    pub ended: Vec<JobId>,
    /// In the scheduler's order.
    pub queue: Vec<JobId>,
    pub waiting_tasks: u64,
}

fn tasks_of(job: &Job) -> u64 {
    job.array.as_ref().map_or(1, |part| part.tasks.len().into())
}

impl Mirror {
    /// `listed` are all the jobs, if the feed starts here. `pinned` is kept however long it has ended.
    pub fn take(&mut self, changes: Changes, listed: Vec<Job>, pinned: Option<JobId>) {
        if let Some(start) = changes.start {
            self.cluster = start.cluster;
            self.nodes = start.nodes.into_iter().map(|it| (it.node.name.clone(), it)).collect();
            self.jobs.retain(|_, job| job.is_finished());
            self.jobs.extend(listed.into_iter().map(|job| (job.id, job)));
        }
        for change in changes.changes {
            match change.subject {
                Subject::Job { job, .. } => drop(self.jobs.insert(job.id, *job)),
                Subject::Node(status) => drop(self.nodes.insert(status.node.name.clone(), *status)),
                Subject::NodeRemoved(name) => drop(self.nodes.remove(&name)),
            }
        }
        self.sort(pinned);
    }

    fn sort(&mut self, pinned: Option<JobId>) {
        let (mut started, mut ended, mut queue) = (Vec::new(), Vec::new(), Vec::new());
        self.waiting_tasks = 0;
        for job in self.jobs.values() {
            match (job.run(), job.ending().filter(|_| job.is_finished())) {
                (_, Some(ending)) => ended.push((Reverse(ending.at), job.id)),
                (Some(run), None) => started.push((Reverse(run.started), job.id)),
                (None, None) => {
                    self.waiting_tasks += tasks_of(job);
                    queue.push((Reverse(job.priority), job.id));
                }
            }
        }
        (self.started, self.ended, self.queue) = (ids(started), ids(ended), ids(queue));
        for id in self.ended.drain(ENDED_JOBS_KEPT.min(self.ended.len())..) {
            if Some(id) != pinned {
                self.jobs.remove(&id);
            }
        }
    }

    pub fn started_jobs(&self) -> impl Iterator<Item = &Job> {
        self.started.iter().filter_map(|id| self.jobs.get(id))
    }
}

fn ids<K: Ord>(mut keyed: Vec<(K, JobId)>) -> Vec<JobId> {
    keyed.sort();
    keyed.into_iter().map(|(_, id)| id).collect()
}
