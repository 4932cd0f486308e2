//! Choosing the running jobs that make room for a waiting one.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Demand, Job, JobId, PreemptMode, StateCode, Timestamp};

use super::calendar::Slot;
use super::lane::Claim;
use super::pass::Pass;
use super::plan::Victim;
use super::request::{Request, span_of};
use super::standing::Terms;
use crate::job::latest_start;

#[derive(Clone, Copy)]
struct Prospect<'a> {
    job: &'a Job,
    terms: Terms,
    /// When it would be out of the way, and what it would give back.
    leaves: (Timestamp, PreemptMode),
    /// CPU milliseconds of work.
    loss: u64,
    cpus: u64,
}

impl<'a> Pass<'a> {
    /// Books as many of the job's tasks as preemption makes room for, or would if they did not fit as
    /// soon without. Returns whether any waits for a victim.
    pub(super) fn preempt_for(&mut self, request: &Request<'a>, usable: &[usize]) -> bool {
        let (mut is_preempting, chosen) = (false, self.plan.victims.len());
        while self.standings.can_preempt(request.standing)
            && self.tasks_left(request.job) > 0
            && self.limit_on(request).is_none()
            && !self.is_exhausted()
            && let Some((mut slot, victims)) = self.make_room(request, usable)
        {
            if !victims.is_empty() || self.awaits_victim(request, &slot) {
                is_preempting = true;
            } else if let Some(sooner) =
                self.calendar.earliest(request).filter(|own| own.span.from < slot.span.from)
            {
                // The end of a grace that nobody is given would recede for ever.
                slot = sooner;
            }
            for Prospect { job, terms, leaves, .. } in victims {
                self.calendar.cut_short(job, Some(leaves));
                self.plan.victims.push(Victim { job: job.id, by: request.job.id, terms });
            }
            self.book(request, &slot);
            self.provide(request.job, &request.openings[slot.opening], &slot.portions);
            self.plan.reserve(request.job.id);
        }
        if self.is_exhausted() && self.plan.victims.len() > chosen {
            // The jobs that this pass did not reach should not have to wait out these victims' grace.
            let soon = self.cluster.now.plus_seconds(1);
            self.plan.revisit = self.plan.revisit.into_iter().chain([soon]).min();
        }
        is_preempting
    }

    /// Whether the slot begins when a job that is already chosen leaves.
    fn awaits_victim(&mut self, request: &Request<'_>, slot: &Slot) -> bool {
        let nodes = slot.portions.iter().filter_map(|own| self.calendar.position(&own.node));
        let licences = self.calendar.licence_lanes(request.job).into_iter().map(|(lane, _)| lane);
        let (lanes, jobs) = (Vec::from_iter(nodes.chain(licences)), &self.cluster.jobs);
        let leaves_then = |claim: &Claim| {
            claim.release().0 == slot.span.from
                && (claim.cut_short.is_some()
                    || jobs[claim.job].run().is_some_and(|run| run.preemption.is_some()))
        };
        lanes.into_iter().any(|lane| self.calendar.lane(lane).held().iter().any(leaves_then))
    }

    /// The soonest start that preemption can give, with the victims that are still to be chosen.
    fn make_room(
        &mut self,
        request: &Request<'a>,
        usable: &[usize],
    ) -> Option<(Slot, Vec<Prospect<'a>>)> {
        let licences = self.calendar.licence_lanes(request.job).into_iter().map(|(lane, _)| lane);
        let (mut tenants, mut times) = (BTreeSet::new(), BTreeSet::new());
        for lane in usable.iter().copied().chain(licences) {
            for claim in self.calendar.lane(lane).held() {
                match claim.cut_short {
                    Some((at, _)) => times.insert(at),
                    None => tenants.insert(claim.job),
                };
            }
        }
        self.calendar.spend(usable.len() + tenants.len());
        let tenants = tenants.iter().map(|&id| &self.cluster.jobs[id]);
        let prospects: Vec<_> =
            tenants.clone().filter_map(|own| self.prospect(request, own)).collect();
        let is_leaving = |job: &Job| job.run().is_some_and(|run| run.preemption.is_some());
        // Unless room is booked where victims are suspended, they resume, and are victims again.
        let has_victims = !self.suspended.is_empty() || tenants.clone().any(is_leaving);
        times.extend(has_victims.then(|| self.cluster.now.plus_millis(1)));
        times.extend(prospects.iter().map(|prospect| prospect.leaves.0));
        times.retain(|&from| latest_start(request.job).is_none_or(|latest| from <= latest));
        times.into_iter().find_map(|from| {
            if self.is_exhausted() {
                return None;
            }
            let mut gone: Vec<_> =
                prospects.iter().filter(|own| own.leaves.0 <= from).copied().collect();
            // Cheapest first is right among jobs of a size, and cheapest per CPU among others.
            gone.sort_by_key(|own| (own.loss, own.cpus));
            let cheapest = self.fewest_of(request, from, &gone)?;
            gone.sort_by_key(|own| (own.loss / own.cpus.max(1), own.cpus));
            let loss = |(_, victims): &(Slot, Vec<Prospect<'_>>)| {
                victims.iter().map(|own| own.loss).fold(0, u64::saturating_add)
            };
            [cheapest].into_iter().chain(self.fewest_of(request, from, &gone)).min_by_key(loss)
        })
    }

    fn prospect(&self, request: &Request<'_>, job: &'a Job) -> Option<Prospect<'a>> {
        let (run, now) = (job.run().filter(|run| run.preemption.is_none())?, self.cluster.now);
        let terms = self.standings.terms(request.job, request.standing, job)?;
        let after_grace =
            (now.plus_seconds(terms.grace_seconds.into()).max(now.plus_millis(1)), terms.mode);
        let (leaves, millis) = match terms.mode {
            _ if job.spec.checkpoint.is_some() => (
                (now.plus_millis(1), PreemptMode::Requeue),
                self.cluster.save_allowance_millis(job).min(now.millis_since(run.started)) / 2,
            ),
            PreemptMode::Suspend => (after_grace, 0),
            _ => (after_grace, now.millis_since(run.started).saturating_sub(run.suspended_millis)),
        };
        let cpus = Demand::of(job).cpus;
        let loss = millis.saturating_add(1).saturating_mul(cpus);
        (job.code() == StateCode::Running).then_some(Prospect { job, terms, leaves, loss, cpus })
    }

    /// Takes them in order until the job fits, and then spares each that it can do without.
    fn fewest_of(
        &mut self,
        request: &Request<'a>,
        from: Timestamp,
        prospects: &[Prospect<'a>],
    ) -> Option<(Slot, Vec<Prospect<'a>>)> {
        let mut slot = self.slot_without(request, from, prospects)?;
        let (mut too_few, mut enough) = (0, prospects.len());
        while too_few < enough {
            let middle = too_few.midpoint(enough);
            match self.slot_without(request, from, &prospects[..middle]) {
                Some(found) => (slot, enough) = (found, middle),
                None => too_few = middle + 1,
            }
        }
        let nodes: BTreeSet<_> = slot.portions.iter().map(|portion| &portion.node).collect();
        let matters = |own: &&Prospect<'_>| {
            !own.job.spec.licences.is_empty() || own.job.nodes().any(|node| nodes.contains(node))
        };
        let victims: Vec<_> = prospects[..enough].iter().filter(matters).copied().collect();
        let mut chosen: BTreeMap<JobId, Prospect<'a>> =
            victims.iter().map(|own| (own.job.id, *own)).collect();
        for victim in victims.iter().rev() {
            if self.is_exhausted() {
                break;
            }
            chosen.remove(&victim.job.id);
            let others: Vec<_> = chosen.values().copied().collect();
            match self.slot_without(request, from, &others) {
                Some(found) => slot = found,
                None => _ = chosen.insert(victim.job.id, *victim),
            }
        }
        Some((slot, chosen.into_values().collect()))
    }

    /// Where the job would fit at that time, were these preempted.
    fn slot_without(
        &mut self,
        request: &Request<'a>,
        from: Timestamp,
        victims: &[Prospect<'_>],
    ) -> Option<Slot> {
        victims.iter().for_each(|own| self.calendar.cut_short(own.job, Some(own.leaves)));
        self.calendar.spend(victims.len());
        let slot = request.openings.iter().enumerate().find_map(|(place, opening)| {
            let least = Some(request.least_limit(opening)).filter(|&own| own < opening.time_limit);
            [opening.time_limit].into_iter().chain(least).find_map(|limit| {
                let span = span_of(from, limit);
                let portions = self.place_within_limits(request, opening, span).ok()?;
                Some(Slot { span, opening: place, portions })
            })
        });
        victims.iter().for_each(|own| self.calendar.cut_short(own.job, None));
        slot
    }
}
