//! Making a plan, checking it against the nodes and carrying it out.

use std::collections::BTreeSet;

use drover_model::{Demand, Job, JobId, NodeShare, Partition, Timestamp, WaitReason};

use super::calendar::is_suspended;
use super::order::{Experience, FRONT};
use super::outlook::Estimates;
use super::pass::{Pass, Purpose};
use super::request::openings;
use super::{Plan, Portion, Rules, SchedulerWork, Shape, Start};
use crate::Cluster;
use crate::job::JobTable;

/// How long a controller that has just started waits to hear from every node.
const ROLL_CALL_SECONDS: u64 = 10;

pub struct Scheduler {
    /// The last plan, less what has been carried out. It is what commands are told about waiting jobs.
    pub(super) decision: Plan,
    is_stale: bool,
    /// Worked out only when a command asks.
    pub(super) estimates: Option<Estimates>,
    pub experience: Experience,
    /// The jobs that preemption has suspended, and perhaps some that have run on since.
    pub(super) suspended: BTreeSet<JobId>,
    /// While nodes are still coming back, a booking made on the others would be too late and a
    /// victim might be needless. Until then no job passes another, and none is preempted.
    pub(super) roll_call_ends: Option<Timestamp>,
    work: SchedulerWork,
}

impl Scheduler {
    pub fn restore(jobs: &JobTable, now: Timestamp) -> Self {
        Self {
            decision: Plan::default(),
            is_stale: true,
            estimates: None,
            work: SchedulerWork::default(),
            experience: Experience::default(),
            roll_call_ends: Some(now.plus_seconds(ROLL_CALL_SECONDS)),
            suspended: jobs.iter().filter(|job| awaits_room(job)).map(|job| job.id).collect(),
        }
    }

    /// Something has changed that may let a job start.
    pub fn rouse(&mut self) {
        self.is_stale = true;
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.decision.revisit
    }
}

fn awaits_room(job: &Job) -> bool {
    is_suspended(job) && job.run().is_some_and(|run| run.preemption.is_some())
}

impl Cluster {
    /// The job has joined the queue, or left it. No pass would reach the last of a long one in a
    /// full cluster, and a pass costs more than all else that a submit does.
    pub(crate) fn note_queue_change(&mut self, id: JobId) {
        let (queue, scheduler) = (&self.jobs.indexes().queue, &mut self.scheduler);
        let is_far_back = queue.len() > FRONT && queue.last().is_some_and(|last| last.id == id);
        scheduler.is_stale |= !(is_far_back && scheduler.decision.is_saturated);
    }

    pub(crate) fn schedule(&mut self) {
        self.schedule_up_to(usize::MAX);
    }

    /// A pass that has given out so many shares of nodes stops, and leaves the next one due.
    pub(crate) fn schedule_up_to(&mut self, shares: usize) {
        self.scheduler.is_stale |= self.scheduler.next_deadline().is_some_and(|at| at <= self.now);
        let mut victims = BTreeSet::new();
        // A start can release jobs that wait for it, so one pass may call for another.
        while std::mem::take(&mut self.scheduler.is_stale) {
            let mut plan = self.plan(shares);
            self.scheduler.work.depth += plan.work.depth;
            self.scheduler.work.backfilled += plan.work.backfilled;
            for start in std::mem::take(&mut plan.starts) {
                self.carry_out(start);
            }
            // Whatever the passes decide, no job goes to and fro in one instant, so they come to an end.
            if plan.resumptions.extract_if(.., |id| victims.contains(&*id)).count() > 0 {
                plan.revisit = plan.revisit.into_iter().chain([self.now.plus_seconds(1)]).min();
            }
            victims.extend(plan.victims.iter().map(|victim| victim.job));
            std::mem::take(&mut plan.victims).into_iter().for_each(|own| self.preempt(own));
            std::mem::take(&mut plan.resumptions)
                .into_iter()
                .for_each(|id| self.resume_preempted(id));
            self.scheduler.estimates.iter_mut().for_each(|estimates| estimates.is_stale = true);
            if plan.is_partial {
                // The bookings of the last whole plan must outlast this one.
                self.scheduler.decision.revisit = Some(self.now);
                return self.scheduler.rouse();
            }
            self.scheduler.decision = plan;
        }
    }

    /// Since it was last asked for, with the queue as it is now.
    pub fn take_scheduler_work(&mut self) -> SchedulerWork {
        let queue_length = self.jobs.indexes().queue.len() as u64;
        SchedulerWork { queue_length, ..std::mem::take(&mut self.scheduler.work) }
    }

    fn plan(&mut self, shares: usize) -> Plan {
        self.scheduler.suspended.retain(|&id| self.jobs.get(id).is_some_and(awaits_room));
        self.scheduler.roll_call_ends = self.scheduler.roll_call_ends.filter(|ends| {
            (1..=ROLL_CALL_SECONDS * 1000).contains(&ends.millis_since(self.now))
                && self.nodes.iter().any(|node| !node.has_reported && node.record.outage.is_none())
        });
        if self.jobs.indexes().queue.is_empty() && self.scheduler.suspended.is_empty() {
            return Plan::default();
        }
        let mut pass = Pass::new(self, Purpose::Decide);
        pass.shares_left = shares;
        pass.run(|_| true);
        pass.plan
    }

    fn carry_out(&mut self, start: Start) {
        let Some(allocation) = self.validate(&start) else { return };
        let started = self.start(start.job, start.partition, allocation, start.time_limit);
        if let Some((id, closes)) = started.zip(start.gap_closes) {
            self.open_gap(id, closes);
        }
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
        let unvisited = || match openings(&self.settings, job, self.now, |_| true) {
            Ok(_) => WaitReason::Priority { behind: decision.first_in_line },
            Err(reason) => reason,
        };
        // Later starts of the same pass may have added to what counts towards a limit.
        let present_use = || {
            let partition = self.partition(job.spec.partitions.first()?).ok()?;
            self.quota().check(job, partition, &Demand::of(job)).err()
        };
        match decision.waits.get(&job.id).cloned().unwrap_or_else(unvisited) {
            WaitReason::Limit(reached) => WaitReason::Limit(present_use().unwrap_or(reached)),
            reason => reason,
        }
    }

    /// Whether no later job may delay this waiting one.
    pub fn is_booked(&self, id: JobId) -> bool {
        self.scheduler.decision.reserved.contains_key(&id)
    }
}
