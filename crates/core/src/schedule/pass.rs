//! One pass over the queue.
//!
//! Jobs start in order until one cannot. That one is booked the earliest time at which it can, and
//! every later job that wants the same nodes is behind it: such a job starts only where it
//! overlaps no booking. The first job in line is therefore never delayed, and each job becomes the
//! first in the end.

use std::collections::{HashMap, HashSet};

use drover_model::{Demand, Job, JobId, SchedulingPolicy, TimeLimit, Timestamp, WaitReason};

use super::calendar::{Calendar, is_suspended};
use super::lane::{INDEFINITE, Span};
use super::line::Lines;
use super::order::{Candidate, FRONT};
use super::request::{Opening, Request, are_alike, span_of};
use super::standing::{Standing, Standings};
use super::{Plan, Portion, Start};
use crate::Cluster;
use crate::Quota;

/// With nothing left to give, this many more jobs are looked at, only to tell them why they wait.
const REASONS_WORKED_OUT: usize = 100;
/// A pass ends once it has read so many nodes for jobs that did not start.
const EFFORT_IN_VAIN: usize = 4_000_000;
/// Where priorities keep changing, many jobs have been first.
const BOOKINGS_KEPT: usize = 16;
/// An overdue job is booked even behind another, which keeps the longest waits short.
const BOOKINGS_WITH_OVERDUE: usize = 2;
/// A gap must be so many times what a save takes, so that most of it goes to work.
const SAVES_PER_GAP: u64 = 3;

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
    /// The latest job to be owed a booking for its long wait.
    overdue: Option<JobId>,
    reasons_worked_out: usize,
    effort_on_starts: usize,
    /// How many more shares of nodes may be given out.
    pub(super) shares_left: usize,
}

/// How much less than its limit a job may be given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortening {
    AsAsked,
    /// A job that can be saved may also fill a gap.
    ToAnyGap,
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
            overdue: None,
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
        let mut looked_at_without_room = 0;
        for candidate in queue.candidates.take_while(is_ahead) {
            self.plan.work.depth += 1;
            if behind.last().is_some_and(|(last, _)| last.standing != candidate.standing) {
                self.backfill(std::mem::take(&mut behind));
            }
            self.resume_down_to(candidate.standing);
            let can_preempt = self.standings.can_preempt(candidate.standing);
            if candidate.is_overdue && self.plan.reserved.len() < BOOKINGS_WITH_OVERDUE {
                self.overdue = Some(candidate.job.id);
            }
            let is_served = can_preempt || self.keeps_booking(candidate.job);
            let is_deciding = self.purpose == Purpose::Decide;
            let is_in_order = self.cluster.settings.scheduling.policy == SchedulingPolicy::InOrder;
            let is_all_kept = is_in_order && self.lines.want_every_node();
            if is_deciding && !can_preempt && (self.calendar.free_cpus == 0 || is_all_kept) {
                looked_at_without_room += 1;
            }
            let is_pointless = looked_at_without_room > REASONS_WORKED_OUT
                || (looked_at_without_room > 1 && !is_served && self.lines.want_every_node());
            if is_pointless || self.is_exhausted() {
                self.plan.is_saturated = is_pointless && !self.standings.differ();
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
                    self.serve(&request)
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
    pub(super) fn keeps_booking(&self, job: &Job) -> bool {
        self.overdue == Some(job.id)
            || self.plan.reserved.len() < BOOKINGS_KEPT && self.cluster.is_booked(job.id)
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.plan.is_partial || self.calendar.effort() - self.effort_on_starts > EFFORT_IN_VAIN
    }

    fn serve(&mut self, request: &Request<'a>) {
        if !self.keeps_booking(request.job) && self.waits_like_the_last(request) {
            return;
        }
        let Err(limit) = self.start_tasks(request, Shortening::ToAnyGap) else { return };
        let reason = limit.unwrap_or_else(|| self.queue_up(request));
        self.note_wait(request, reason);
    }

    fn backfill(&mut self, mut behind: Vec<(Candidate<'a>, Request<'a>)>) {
        let mut order: Vec<usize> = (0..behind.len()).collect();
        if self.plan.is_congested {
            order.sort_by_key(|&place| (place >= FRONT, behind[place].0.backfill_rank));
        }
        let (mut limited, started_in_order) = (HashSet::new(), self.plan.starts.len());
        // A save costs something, so a gap goes first to the jobs that end within it.
        for shortening in [Shortening::AsAsked, Shortening::ToAnyGap] {
            let mut last_failed: Option<&Job> = None;
            for request in order.iter().map(|&place| &behind[place].1) {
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
        for (_, request) in &behind {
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

    /// The limit that keeps the job out of every partition, even with the least that it needs.
    pub(super) fn limit_on(&self, request: &Request<'_>) -> Option<WaitReason> {
        let (job, least) = (request.job, Demand::of(request.job));
        let checks =
            request.openings.iter().map(|own| self.quota.check(job, own.partition, &least));
        checks.reduce(|first, next| next.or(first))?.err().map(WaitReason::Limit)
    }

    /// How the job could start now. It takes nothing.
    pub(super) fn start_now<'r>(
        &mut self,
        request: &'r Request<'r>,
        shortening: Shortening,
    ) -> Result<(&'r Opening<'r>, Start), Option<WaitReason>> {
        if let Some(limit) = self.limit_on(request) {
            return Err(Some(limit));
        }
        let mut limit = None;
        for opening in &request.openings {
            let whole = self.start_on(request, opening, (opening.time_limit, None));
            let start = whole.or_else(|reached| {
                limit = limit.take().or(reached);
                let mut shorter = self.shorter_terms(request, opening, shortening).into_iter();
                shorter.find_map(|terms| self.start_on(request, opening, terms).ok()).ok_or(())
            });
            if let Ok(start) = start {
                return Ok((opening, start));
            }
        }
        Err(limit)
    }

    fn start_on(
        &mut self,
        request: &Request<'_>,
        opening: &Opening<'_>,
        (mut time_limit, gap_closes): (TimeLimit, Option<Timestamp>),
    ) -> Result<Start, Option<WaitReason>> {
        let (job, whole) = (request.job, span_of(self.cluster.now, time_limit));
        let span = Span { until: gap_closes.unwrap_or(whole.until), ..whole };
        let portions = self.place_within_limits(request, opening, span)?;
        let left =
            self.calendar.closures.within_own(job, span).filter(|own| own.until < span.until);
        if let Some(Span { from, until }) = left {
            time_limit = TimeLimit::Seconds(until.millis_since(from) / 1000);
        }
        let partition = opening.partition.name.clone();
        Ok(Start { job: job.id, partition, time_limit, gap_closes, portions })
    }

    /// Longest first: a limit that ends at a barrier, or the whole limit in a gap that closes there.
    fn shorter_terms(
        &self,
        request: &Request<'_>,
        opening: &Opening<'_>,
        shortening: Shortening,
    ) -> Vec<(TimeLimit, Option<Timestamp>)> {
        let (job, now, least) = (request.job, self.cluster.now, request.least_limit(opening));
        let fills_gaps = shortening == Shortening::ToAnyGap && self.may_fill_gap(job);
        if !fills_gaps && least == opening.time_limit {
            return Vec::new();
        }
        let end = span_of(now, opening.time_limit).until;
        let barriers = self.calendar.barriers().into_iter().rev().filter(|&barrier| barrier < end);
        let terms = barriers.filter_map(|barrier| {
            let millis = barrier.millis_since(now);
            let limit = TimeLimit::Seconds(millis / 1000);
            if fills_gaps && millis >= self.cluster.save_allowance_millis(job) * SAVES_PER_GAP {
                return Some((opening.time_limit, Some(barrier)));
            }
            (limit >= least && millis >= 1000).then_some((limit, None))
        });
        terms.collect()
    }

    fn may_fill_gap(&self, job: &Job) -> bool {
        let scheduling = &self.cluster.settings.scheduling;
        // One whose last save failed would most likely lose each gap's work.
        let last_save = || self.cluster.checkpoints(job.id)?.verdicts.last();
        job.spec.checkpoint.is_some()
            && last_save().is_none_or(|verdict| verdict.error.is_none())
            && job.spec.is_requeueable()
            && job.spec.deadline.is_none()
            && scheduling.fills_gaps
            && scheduling.policy != SchedulingPolicy::InOrder
    }

    pub(super) fn place_within_limits(
        &mut self,
        request: &Request<'_>,
        opening: &Opening<'_>,
        span: Span,
    ) -> Result<Vec<Portion>, Option<WaitReason>> {
        let mut place = |opening: &Opening<'_>| {
            let portions = self.calendar.place(request, opening, span).ok_or(None)?;
            let is_booked = self.plan.bookings.contains_key(&request.job.id);
            let quota = if is_booked { &self.quota } else { &self.promised };
            let check = quota.check(request.job, opening.partition, &self.demand_of(&portions));
            check.map(|()| portions).map_err(|limit| Some(WaitReason::Limit(limit)))
        };
        place(opening).or_else(|limit| {
            // A job that would take more nodes than it needs may be within the limit on fewer.
            let mut fewest = Opening { ..*opening };
            fewest.rules.max_nodes = fewest.rules.max_nodes.min(request.job.needs.nodes);
            if limit.is_some() { place(&fewest).map_err(|_| limit) } else { Err(None) }
        })
    }

    fn demand_of(&self, portions: &[Portion]) -> Demand {
        let mut demand = Demand { nodes: portions.len() as u64, ..Demand::default() };
        for Portion { node, takes, .. } in portions {
            let node = self.calendar.position(node).map(|position| &self.calendar.nodes[position]);
            let threads = node.map_or(1, |node| node.facts.topology.threads_per_core);
            demand.cpus += u64::from(takes.cores) * u64::from(threads);
            demand.memory_mb += takes.memory_mb;
            demand.gpus += takes.gpus.iter().copied().map(u64::from).sum::<u64>();
        }
        demand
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
