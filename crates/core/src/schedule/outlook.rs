//! What the scheduler expects for waiting jobs, from the same pass by which it decides.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use drover_model::{
    Estimate, Job, JobId, JobSpec, Memory, NodeCount, Outlook, Remedy, TimeLimit, Timestamp,
};

use super::lane::{INDEFINITE, NEVER};
use super::order::Candidate;
use super::pass::{Pass, Purpose};
use super::request::Request;
use super::starting::Shortening;
use crate::{Cluster, Forecast};

/// Estimates that took more effort than this are reused for a while, though jobs come and go.
const CHEAP_EFFORT: usize = 100_000;
const REUSED_SECONDS: u64 = 10;
const JOBS_NAMED: usize = 20;
/// Each may take a pass.
const PARTITIONS_TRIED: usize = 3;

pub struct Estimates {
    by_job: HashMap<JobId, Estimate>,
    /// They outlast a new plan until then.
    pub(super) kept_until: Timestamp,
    pub(super) is_stale: bool,
}

impl Cluster {
    /// When each waiting job starts at the latest, if no job overtakes it and each runs to its limit.
    pub fn estimates(&mut self) -> &HashMap<JobId, Estimate> {
        let now = self.now;
        let kept = self.scheduler.estimates.take();
        let estimates =
            kept.filter(|own| !own.is_stale || now < own.kept_until).unwrap_or_else(|| {
                let mut pass = Pass::new(self, Purpose::Estimate);
                pass.run(|_| true);
                let seconds =
                    if pass.calendar.effort() > CHEAP_EFFORT { REUSED_SECONDS } else { 0 };
                let mut by_job = pass.plan.bookings;
                // A job that is booked in earnest has that time, whatever is supposed of the others.
                by_job.extend(self.scheduler.decision.bookings.clone());
                Estimates { by_job, kept_until: now.plus_seconds(seconds), is_stale: false }
            });
        &self.scheduler.estimates.insert(estimates).by_job
    }

    /// A pass over the jobs that come before this one, which need not be in the queue.
    fn pass_ahead_of(&self, job: &Job, purpose: Purpose) -> Pass<'_> {
        let mut pass = Pass::new(self, purpose);
        let rank = (pass.standings.highest(job), self.jobs.books.priority(job));
        let is_queued = self.jobs.get(job.id).is_some();
        pass.run(|other: &Candidate<'_>| match is_queued {
            true => other.job.id != job.id,
            false => (other.standing, other.job.priority) >= rank,
        });
        pass
    }

    /// For a job that waits only for its turn.
    pub fn outlook(&mut self, id: JobId) -> Outlook {
        let Some(job) = self.jobs.get(id).filter(|job| {
            job.waiting().is_some() && job.eligible.is_some() && self.jobs.startable_tasks(job) > 0
        }) else {
            return Outlook::default();
        };
        let job = job.clone();
        let estimate = self.estimates().get(&id).cloned();
        let mut pass = self.pass_ahead_of(&job, Purpose::Estimate);
        let Ok(request) = Request::new(self, &job, pass.standings.highest(&job)) else {
            return Outlook::default();
        };
        let mut lanes = match &estimate {
            Some(own) => own.nodes.iter().filter_map(|name| pass.calendar.position(name)).collect(),
            None => pass.usable_nodes(&request, false),
        };
        let licences = pass.calendar.licence_lanes(&job).into_iter().map(|(lane, _)| lane);
        if matches!(self.scheduler_reason(&job), drover_model::WaitReason::Licences(_)) {
            lanes.clear();
        }
        lanes.extend(licences);
        let before = estimate
            .as_ref()
            .map_or(NEVER, |own| own.at.plus_millis(1).max(self.now.plus_millis(1)));
        let mut in_the_way = pass.calendar.claimants(&lanes, before);
        let on_nodes = lanes.iter().filter_map(|&lane| pass.calendar.nodes.get(lane));
        let tenants = on_nodes.flat_map(|node| self.nodes.tenants_of(node.name));
        in_the_way.extend(tenants.filter(|&id| super::calendar::is_suspended(&self.jobs[id])));
        let mut named = HashSet::new();
        in_the_way.retain(|&id| named.insert(id));
        in_the_way.truncate(JOBS_NAMED);
        let mut pass = self.pass_ahead_of(&job, Purpose::Decide);
        let is_reserved = self.is_booked(id);
        Outlook { estimate, is_reserved, in_the_way, remedies: self.remedies(&mut pass, &job) }
    }

    /// Each is one change with which the job would be accepted, and would start now.
    fn remedies(&self, pass: &mut Pass<'_>, job: &Job) -> Vec<Remedy> {
        let (barriers, now) = (pass.calendar.barriers(), self.now);
        let mut starts_with = |change: &dyn Fn(&mut JobSpec)| {
            let mut changed = job.clone();
            change(changed.spec.make_mut());
            self.admit(&mut changed).is_ok()
                && self.admit_within_limits(&mut changed, Some(job)).is_ok()
                && Request::new(self, &changed, pass.standings.highest(&changed))
                    .is_ok_and(|request| pass.start_now(&request, Shortening::AsAsked).is_ok())
        };
        let mut remedies = Vec::new();
        // Whole minutes, with a little to spare for reading the advice.
        let minutes = barriers
            .iter()
            .rev()
            .map(|barrier| barrier.millis_since(now).saturating_sub(5000) / 60_000);
        let a_week = (job.time_limit == TimeLimit::Unlimited).then_some(7 * 24 * 60);
        let limits = a_week.into_iter().chain(minutes).map(|minutes| minutes * 60);
        let limits = limits.filter(|&own| own > 0 && TimeLimit::Seconds(own) < job.time_limit);
        let with_limit = |seconds| {
            move |spec: &mut JobSpec| {
                (spec.time_limit, spec.time_min) = (Some(TimeLimit::Seconds(seconds)), None)
            }
        };
        remedies.extend(
            limits
                .take(JOBS_NAMED)
                .find(|&own| starts_with(&with_limit(own)))
                .map(Remedy::TimeLimit),
        );
        let others = self.settings.partitions.iter().map(|partition| &partition.name);
        let others = others.filter(|name| !job.spec.partitions.contains(name));
        let others =
            others.filter(|&name| starts_with(&|spec| spec.partitions = vec![name.clone()]));
        let partition =
            others.take(PARTITIONS_TRIED).find(|name| self.is_not_outranked_in(name, job));
        remedies.extend(partition.cloned().map(Remedy::Partition));
        if job.resumption.is_some() {
            return remedies;
        }
        let asked = &job.spec.resources;
        let mut most_below = |asked: Option<u64>, change: fn(&mut JobSpec, u64)| {
            let (mut starts, mut waits) = (0, asked?);
            while starts + 1 < waits {
                let middle = starts.midpoint(waits);
                *(if starts_with(&|spec| change(spec, middle)) {
                    &mut starts
                } else {
                    &mut waits
                }) = middle;
            }
            (starts > 0).then_some(starts)
        };
        let nodes = most_below(asked.nodes.map(|count| count.min.into()), |spec, count| {
            spec.resources.nodes = Some(NodeCount::exactly(count as u32))
        });
        let tasks = most_below(asked.tasks.map(u64::from), |spec, count| {
            spec.resources.tasks = Some(count as u32)
        });
        let cpus = most_below(asked.cpus_per_task.map(u64::from), |spec, count| {
            spec.resources.cpus_per_task = Some(count as u32)
        });
        let per_node =
            if let Some(Memory::PerNode(size)) = asked.memory { Some(size) } else { None };
        let memory =
            most_below(per_node, |spec, size| spec.resources.memory = Some(Memory::PerNode(size)));
        remedies.extend(nodes.map(Remedy::Nodes));
        remedies.extend(tasks.map(Remedy::Tasks));
        remedies.extend(cpus.map(Remedy::CpusPerTask));
        remedies.extend(memory.map(Remedy::MemoryPerNode));
        remedies
    }

    /// In a lower tier more jobs are ahead of it, and the room may be kept for one of them.
    fn is_not_outranked_in(&self, partition: &str, job: &Job) -> bool {
        let mut moved = job.clone();
        moved.spec.make_mut().partitions = vec![partition.to_owned()];
        let mut pass = Pass::new(self, Purpose::Decide);
        let standing = pass.standings.highest(&moved);
        if standing >= pass.standings.highest(job) {
            return true;
        }
        let place = |job: &Job| (job.priority, Reverse(job.family()));
        pass.run(|other| (other.standing, place(other.job)) > (standing, place(job)));
        Request::new(self, &moved, standing)
            .is_ok_and(|request| pass.start_now(&request, Shortening::AsAsked).is_ok())
    }

    /// Where a job that is not in the queue would start, and when if that is known.
    pub(crate) fn forecast_placement(&self, job: &Job) -> Forecast {
        let mut pass = self.pass_ahead_of(job, Purpose::Decide);
        let requests =
            pass.standings.of(job).into_iter().filter_map(|own| Request::new(self, job, own).ok());
        let requests: Vec<Request<'_>> = requests.collect();
        let now = requests.iter().find_map(|request| {
            let (_, start) = pass.start_now(request, Shortening::ToAnyGap).ok()?;
            Some((Some(self.now), start.partition, start.portions))
        });
        let later = || {
            let mut pass = self.pass_ahead_of(job, Purpose::Estimate);
            let request = requests.first()?;
            let is_limited = pass.limit_on(request).is_some();
            if let Some(slot) = pass.calendar.earliest(request).filter(|_| !is_limited) {
                let at = slot.span.from.max(self.now.plus_seconds(1));
                return Some((
                    Some(at),
                    request.openings[slot.opening].partition.name.clone(),
                    slot.portions,
                ));
            }
            let some_day = super::lane::Span { from: INDEFINITE, until: NEVER };
            request.openings.iter().find_map(|opening| {
                let portions = pass.calendar.place_alone(request, opening, some_day)?;
                Some((None, opening.partition.name.clone(), portions))
            })
        };
        let (at, partition, portions) =
            now.or_else(later).unwrap_or_else(|| (None, job.spec.partitions.join(","), Vec::new()));
        let nodes = portions.into_iter().map(|portion| portion.node).collect();
        Forecast { job: job.id, at, cpus: job.needs.cpus, nodes, partition }
    }
}
