//! Asking the policy for a plan, checking it and carrying it out.

use std::collections::VecDeque;

use drover_model::{Job, JobId, NodeShare, Partition, WaitReason};

use super::policy::openings;
use super::{Candidate, Offer, Plan, Policy, Portion, Rules, Shape, Snapshot, Start};
use crate::node::NodeState;
use crate::{Cluster, Forecast};

pub struct Scheduler {
    policy: Box<dyn Policy>,
    /// The last plan, less its starts. It is what commands are told about waiting jobs.
    decision: Plan,
    is_stale: bool,
    /// Jobs that have started or finished, whose dependents are being told.
    pub news: VecDeque<JobId>,
}

impl Scheduler {
    pub fn new(policy: Box<dyn Policy>) -> Self {
        Self { policy, decision: Plan::default(), is_stale: true, news: VecDeque::new() }
    }

    /// Something has changed that may let a job start.
    pub fn rouse(&mut self) {
        self.is_stale = true;
    }
}

impl Cluster {
    pub(crate) fn schedule(&mut self) {
        // A start can release jobs that wait for it, so one pass may call for another.
        while std::mem::take(&mut self.scheduler.is_stale) {
            let mut plan = self.plan();
            for start in std::mem::take(&mut plan.starts) {
                if let Some(allocation) = self.validate(&start) {
                    self.start(start.job, start.partition, allocation, start.time_limit);
                }
            }
            self.scheduler.decision = plan;
        }
    }

    fn plan(&mut self) -> Plan {
        let jobs = &self.jobs;
        if jobs.indexes().queue.is_empty() {
            return Plan::default();
        }
        let queue = jobs.indexes().queue.iter().map(|key| Candidate {
            job: &jobs[key.id],
            tasks: jobs.startable_tasks(&jobs[key.id]),
            throttle_room: jobs.throttle_room(&jobs[key.id]),
        });
        let nodes = self.nodes.iter().map(|node| self.offer(node)).collect();
        self.scheduler.policy.plan(Snapshot {
            now: self.now,
            settings: &self.settings,
            nodes,
            queue: Box::new(queue.filter(|candidate| candidate.tasks > 0)),
        })
    }

    fn validate(&self, start: &Start) -> Option<Vec<NodeShare>> {
        let job = self
            .jobs
            .get(start.job)
            .filter(|job| job.waiting().is_some() && job.eligible.is_some())?;
        let shape = Shape::of(job).ok()?;
        let share = |portion: &Portion| {
            let node =
                self.nodes.get(&portion.node).filter(|node| node.offer().can_give(job, portion))?;
            node.share_for(&shape, portion)
        };
        let distinct = start.portions.is_sorted_by(|left, right| left.node < right.node)
            && !start.portions.is_empty();
        (distinct && self.jobs.startable_tasks(job) > 0)
            .then(|| start.portions.iter().map(share).collect())?
    }

    pub(crate) fn rules_of(&self, partition: &Partition) -> Rules {
        Rules::of(partition, &self.settings)
    }

    /// Why a job in the queue has not started, as the last plan has it.
    pub(crate) fn scheduler_reason(&self, job: &Job) -> WaitReason {
        let decision = &self.scheduler.decision;
        let unvisited = || match openings(&self.settings, job, self.now) {
            Ok(_) => WaitReason::Priority { behind: decision.reserved.values().next().copied() },
            Err(reason) => reason,
        };
        decision.waits.get(&job.id).cloned().unwrap_or_else(unvisited)
    }

    /// The jobs on the nodes that a waiting job could use.
    pub fn jobs_in_the_way<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Job> {
        let shape = Shape::of(job).ok();
        let could_use = move |node: &&NodeState| {
            node.partitions.iter().any(|name| job.spec.partitions.contains(name))
                && shape.as_ref().is_some_and(|shape| shape.may_use(&node.idle_offer()))
        };
        let mut seen = std::collections::BTreeSet::new();
        self.nodes
            .iter()
            .filter(could_use)
            .flat_map(|node| node.tenants.keys())
            .filter(move |&&id| seen.insert(id))
            .map(|&id| &self.jobs[id])
    }

    /// Where a job that is not in the queue would start, and when if that is known.
    pub(crate) fn forecast_placement(&self, job: &Job) -> Forecast {
        let free: Vec<Offer<'_>> = self.nodes.iter().map(|node| self.offer(node)).collect();
        let idle: Vec<Offer<'_>> = free.iter().map(|node| node.idle()).collect();
        let (shape, openings) =
            (Shape::of(job).ok(), openings(&self.settings, job, self.now).unwrap_or_default());
        let is_kept = |node: &Offer<'_>| self.scheduler.decision.reserved.contains_key(node.name);
        let place = |offers: &[Offer<'_>], open: &dyn Fn(&Offer<'_>) -> bool| {
            openings.iter().find_map(|opening| {
                let open = |position: usize| {
                    offers[position].takes_work
                        && opening.includes(&offers[position])
                        && open(&offers[position])
                };
                Some((
                    opening.partition.name.clone(),
                    shape.as_ref()?.place(offers, opening.rules, open)?,
                ))
            })
        };
        let now = place(&free, &|node| !is_kept(node) && node.occupants.admit(job))
            .map(|placed| (placed, Some(self.now)));
        let later = || {
            let (partition, portions) = place(&idle, &|_| true)?;
            let ends = portions
                .iter()
                .flat_map(|portion| self.nodes.tenants_of(&portion.node))
                .map(|id| self.jobs[id].limit_expires());
            let free_at = ends.collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max());
            let is_behind = portions
                .iter()
                .any(|portion| self.scheduler.decision.reserved.contains_key(&portion.node));
            Some((
                (partition, portions),
                free_at.filter(|_| !is_behind).map(|at| at.max(self.now.plus_seconds(1))),
            ))
        };
        let ((partition, portions), at) = now
            .or_else(later)
            .unwrap_or_else(|| ((job.spec.partitions.join(","), Vec::new()), None));
        Forecast {
            job: job.id,
            at,
            cpus: job.needs.cpus,
            nodes: portions.into_iter().map(|portion| portion.node).collect(),
            partition,
        }
    }
}
