//! Whether one job could start now, and on what terms. Nothing is taken here.

use drover_model::{Demand, Job, SchedulingPolicy, TimeLimit, Timestamp, WaitReason};

use super::lane::Span;
use super::pass::Pass;
use super::request::{Opening, Request, span_of};
use super::{Portion, Start};

/// A gap must be so many times what a save takes, so that most of it goes to work.
const SAVES_PER_GAP: u64 = 3;

/// How much less than its limit a job may be given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortening {
    AsAsked,
    /// A job that can be saved may also fill a gap.
    ToAnyGap,
}

impl Pass<'_> {
    /// The limit that keeps the job out of every partition, even with the least that it needs.
    pub(super) fn limit_on(&self, request: &Request<'_>) -> Option<WaitReason> {
        let (job, least) = (request.job, Demand::of(request.job));
        let checks =
            request.openings.iter().map(|own| self.quota.check(job, own.partition, &least));
        checks.reduce(|first, next| next.or(first))?.err().map(WaitReason::Limit)
    }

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

    pub(super) fn may_fill_gap(&self, job: &Job) -> bool {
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

    pub(super) fn demand_of(&self, portions: &[Portion]) -> Demand {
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
}
