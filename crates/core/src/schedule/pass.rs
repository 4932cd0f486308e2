//! One pass over the queue.
//!
//! Jobs start in order until one cannot. That one is booked the earliest time at which it can, and
//! every later job that wants the same nodes is behind it: such a job starts only where it
//! overlaps no booking. The first job in line is therefore never delayed, and each job becomes the
//! first in the end.

use std::collections::{HashMap, HashSet};

use drover_model::{Job, JobId, SchedulingPolicy, TimeLimit, WaitReason};

use super::calendar::{Calendar, is_suspended};
use super::lane::{INDEFINITE, Span};
use super::line::Lines;
use super::order::{Candidate, FRONT};
use super::request::{Opening, Request, are_alike, span_of};
use super::standing::{Standing, Standings};
use super::starting::Shortening;
use super::{Plan, Portion};
use crate::Cluster;
use crate::accounts::Quota;

/// With nothing left to give, this many more jobs are looked at, only to tell them why they wait.
const REASONS_WORKED_OUT: usize = 100;
/// A pass ends once it has read so many nodes for jobs that did not start.
const EFFORT_IN_VAIN: usize = 4_000_000;
/// Where priorities keep changing, many jobs have been first.
const BOOKINGS_KEPT: usize = 16;
/// An overdue job is booked even behind another, which keeps the longest waits short.
const BOOKINGS_WITH_OVERDUE: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Decide,
    /// Books a time for every job, as far as the effort allows. Nothing of it is carried out.
    Estimate,
}

pub struct Pass<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) purpose: Purpose,
    pub(super) calendar: Calendar<'a>,
    pub(super) quota: Quota<'a>,
    /// Also counts the jobs that are booked, so that no later one uses up a limit of theirs.
    pub(super) promised: Quota<'a>,
    pub(super) standings: Standings<'a>,
    pub(super) lines: Lines,
    pub(super) plan: Plan,
    /// Tasks of each record that have started, or have been made room for.
    provided: HashMap<JobId, u32>,
    started_of_array: HashMap<JobId, u32>,
    /// Lowest standing first.
    pub(super) suspended: Vec<(Standing, &'a Job)>,
    last_to_wait: Option<(&'a Job, Standing, WaitReason)>,
    looked_at_without_room: usize,
    reasons_worked_out: usize,
    effort_on_starts: usize,
    /// How many more shares of nodes may be given out.
    pub(super) shares_left: usize,
}

impl<'a> Pass<'a> {
    pub fn new(cluster: &'a Cluster, purpose: Purpose) -> Self {
        let (calendar, standings) = (Calendar::new(cluster), Standings::new(cluster));
        let preempted = cluster.scheduler.suspended.iter().filter_map(|&id| cluster.jobs.get(id));
        let preempted = preempted.filter(|job| is_suspended(job));
        let mut suspended: Vec<_> = preempted.map(|job| (standings.highest(job), job)).collect();
        suspended.sort_by_key(|(standing, job)| (*standing, std::cmp::Reverse(job.id)));
        let edges = calendar.closures.edges().chain(cluster.scheduler.roll_call_ends);
        let revisit = edges.filter(|&edge| cluster.now < edge && edge < INDEFINITE).min();
        Self {
            cluster,
            purpose,
            lines: Lines::new(&calendar.nodes),
            calendar,
            quota: cluster.quota(),
            promised: cluster.quota(),
            standings,
            plan: Plan { revisit, ..Plan::default() },
            provided: HashMap::new(),
            started_of_array: HashMap::new(),
            suspended,
            last_to_wait: None,
            looked_at_without_room: 0,
            reasons_worked_out: 0,
            effort_on_starts: 0,
            shares_left: usize::MAX,
        }
    }

    /// Takes the jobs of the queue for as long as `is_ahead` holds.
    pub fn run(&mut self, is_ahead: impl Fn(&Candidate<'_>) -> bool) {
        let queue = self.cluster.queue(&self.standings, &self.cluster.scheduler.decision);
        self.plan.is_congested = queue.is_congested;
        let mut behind: Vec<(Candidate<'a>, Request<'a>)> = Vec::new();
        for candidate in queue.candidates.take_while(is_ahead) {
            self.plan.work.depth += 1;
            if behind.last().is_some_and(|(last, _)| last.standing != candidate.standing) {
                self.backfill(std::mem::take(&mut behind));
            }
            self.resume_down_to(candidate.standing);
            let can_preempt = self.standings.can_preempt(candidate.standing);
            let is_owed_booking = self.is_owed_booking(&candidate);
            let is_served = can_preempt || is_owed_booking;
            if self.has_seen_enough(can_preempt, is_served) {
                break;
            }
            if behind.len() >= FRONT {
                match self.lines.leave_room_for(candidate.job, &self.calendar.nodes) {
                    Some(true) => {}
                    Some(false) => continue,
                    None => break,
                }
            }
            let request = Request::new(self.cluster, candidate.job, candidate.standing);
            let patience = request.as_ref().ok().and_then(|request| request.patient_until);
            self.plan.revisit = self.plan.revisit.into_iter().chain(patience).min();
            match request {
                Err(reason) => _ = self.plan.waits.entry(candidate.job.id).or_insert(reason),
                Ok(request) if is_served || !self.lines.is_behind(&request, &self.calendar) => {
                    self.serve(&request, is_owed_booking)
                }
                Ok(request) => {
                    behind.extend((behind.len() < FRONT).then_some((candidate, request)))
                }
            }
        }
        self.backfill(behind);
        self.resume_down_to(Standing::default());
    }

    /// A job that has been first in line stays booked, even if others have since passed it.
    fn is_owed_booking(&self, candidate: &Candidate<'_>) -> bool {
        let booked = self.plan.reserved.len();
        candidate.is_overdue && booked < BOOKINGS_WITH_OVERDUE
            || booked < BOOKINGS_KEPT && self.cluster.is_booked(candidate.job.id)
    }

    /// Whether the pass ends before the next job, which the arguments describe.
    fn has_seen_enough(&mut self, can_preempt: bool, is_served: bool) -> bool {
        let is_in_order = self.cluster.settings.scheduling.policy == SchedulingPolicy::InOrder;
        let is_all_wanted = self.lines.want_every_node();
        let has_room =
            can_preempt || self.calendar.free_cpus > 0 && !(is_in_order && is_all_wanted);
        self.looked_at_without_room += usize::from(self.purpose == Purpose::Decide && !has_room);
        let is_pointless = self.looked_at_without_room > REASONS_WORKED_OUT
            || self.looked_at_without_room > 1 && !is_served && is_all_wanted;
        self.plan.is_saturated = is_pointless && !self.standings.differ();
        is_pointless || self.is_exhausted()
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.plan.is_partial || self.calendar.effort() - self.effort_on_starts > EFFORT_IN_VAIN
    }

    fn serve(&mut self, request: &Request<'a>, is_owed_booking: bool) {
        if !is_owed_booking && self.waits_like_the_last(request) {
            return;
        }
        let Err(limit) = self.start_tasks(request, Shortening::ToAnyGap) else { return };
        let reason = limit.unwrap_or_else(|| self.queue_up(request, is_owed_booking));
        self.note_wait(request, reason);
    }

    fn backfill(&mut self, mut behind: Vec<(Candidate<'a>, Request<'a>)>) {
        let mut ranked: Vec<_> = behind.iter().collect();
        ranked.sort_by_key(|(candidate, _)| candidate.backfill_rank);
        let (mut limited, started_in_order) = (HashSet::new(), self.plan.starts.len());
        // A save costs something, so a gap goes first to the jobs that end within it.
        for shortening in [Shortening::AsAsked, Shortening::ToAnyGap] {
            let mut last_failed: Option<&Job> = None;
            for (_, request) in &ranked {
                let job = request.job;
                if self.calendar.free_cpus < job.needs.cpus.into()
                    || (shortening == Shortening::ToAnyGap && !self.may_fill_gap(job))
                    || last_failed.is_some_and(|last| are_alike(last, job))
                    || self.is_exhausted()
                {
                    continue;
                }
                match self.start_tasks(request, shortening) {
                    Ok(()) => {}
                    Err(None) => last_failed = Some(job),
                    Err(Some(limit)) => {
                        _ = (limited.insert(job.id), self.note_wait(request, limit))
                    }
                }
            }
        }
        self.plan.work.backfilled += (self.plan.starts.len() - started_in_order) as u64;
        behind.retain(|(_, own)| self.tasks_left(own.job) > 0 && !limited.contains(&own.job.id));
        self.explain_waits(&behind);
    }

    fn explain_waits(&mut self, behind: &[(Candidate<'a>, Request<'a>)]) {
        for (_, request) in behind {
            if self.is_exhausted()
                || (self.purpose == Purpose::Decide && self.reasons_worked_out > REASONS_WORKED_OUT)
            {
                break;
            }
            if !self.waits_like_the_last(request) {
                self.reasons_worked_out += 1;
                let reason = self.limit_on(request).unwrap_or_else(|| self.wait_behind(request));
                self.note_wait(request, reason);
            }
        }
    }

    /// A queue is mostly runs of jobs that are alike, and one answer does for each run.
    fn waits_like_the_last(&mut self, request: &Request<'a>) -> bool {
        let Some((last, standing, reason)) = &self.last_to_wait else { return false };
        let reason = match reason {
            _ if *standing != request.standing || !are_alike(last, request.job) => return false,
            WaitReason::Resources => WaitReason::Priority { behind: Some(last.id) },
            reason => reason.clone(),
        };
        self.plan.waits.entry(request.job.id).or_insert(reason);
        true
    }

    fn note_wait(&mut self, request: &Request<'a>, reason: WaitReason) {
        let is_its_own = self.purpose == Purpose::Estimate
            || reason == WaitReason::Preempting
            || self.tasks_left(request.job) == 0;
        self.last_to_wait = (!is_its_own).then(|| (request.job, request.standing, reason.clone()));
        self.plan.waits.entry(request.job.id).or_insert(reason);
    }

    pub(super) fn tasks_left(&self, job: &Job) -> u32 {
        let count = |counts: &HashMap<JobId, u32>, id| counts.get(&id).copied().unwrap_or(0);
        let jobs = &self.cluster.jobs;
        let room =
            jobs.throttle_room(job).saturating_sub(count(&self.started_of_array, job.family()));
        jobs.startable_tasks(job).saturating_sub(count(&self.provided, job.id)).min(room)
    }

    /// One task of the job is about to have these.
    pub(super) fn provide(&mut self, job: &Job, opening: &Opening<'_>, portions: &[Portion]) {
        let demand = self.demand_of(portions);
        self.quota.count(job, opening.partition, &demand);
        self.promised.count(job, opening.partition, &demand);
        *self.provided.entry(job.id).or_default() += 1;
        if job.array.is_some() {
            *self.started_of_array.entry(job.family()).or_default() += 1;
        }
    }

    /// The error holds the limit in the way, if it is not resources that are lacking.
    fn start_tasks(
        &mut self,
        request: &Request<'a>,
        shortening: Shortening,
    ) -> Result<(), Option<WaitReason>> {
        while self.tasks_left(request.job) > 0 {
            if self.shares_left == 0 {
                self.plan.is_partial = true;
                break;
            }
            let effort = self.calendar.effort();
            let (opening, start) = self.start_now(request, shortening)?;
            self.effort_on_starts += self.calendar.effort() - effort;
            let until = span_of(self.cluster.now, start.time_limit).until;
            let until = until.min(start.gap_closes.unwrap_or(INDEFINITE));
            self.calendar.give(
                request.job,
                &start.portions,
                Span { from: self.cluster.now, until },
            );
            self.provide(request.job, opening, &start.portions);
            self.shares_left = self.shares_left.saturating_sub(start.portions.len());
            self.plan.starts.push(start);
        }
        Ok(())
    }

    /// A job that preemption suspended comes before the waiting jobs of its own standing.
    fn resume_down_to(&mut self, standing: Standing) {
        while !self.plan.is_partial
            && let Some((_, job)) = self.suspended.pop_if(|(own, _)| *own >= standing)
        {
            let now = self.cluster.now;
            let left = job.time_limit.seconds().map(|own| own.saturating_sub(job.elapsed(now)));
            let span = span_of(now, left.map_or(TimeLimit::Unlimited, TimeLimit::Seconds));
            let lent = job.allocation().iter().filter_map(|share| {
                let position = self.calendar.position(&share.node)?;
                Some((position, self.calendar.nodes[position].taken_by(job, share).cores))
            });
            let lent: Vec<(usize, u32)> = lent.collect();
            if lent.iter().all(|&(position, cores)| {
                self.calendar.cores_to_resume(position, job, span) >= cores
            }) {
                self.plan.resumptions.push(job.id);
            }
            lent.into_iter()
                .for_each(|(position, cores)| self.calendar.set_aside(position, job, cores));
        }
    }
}
