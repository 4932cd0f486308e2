//! The cluster's resources over time: what running jobs hold until their limits, and what is
//! booked for waiting ones. Nothing that is placed here overlaps a booking or a reservation.

use std::cell::{Cell, OnceCell};
use std::collections::HashSet;

use drover_model::{Job, JobId, JobState, NodeName, PreemptMode, TimeLimit, Timestamp};

use super::closures::{Access, Closures};
use super::lane::{Claim, INDEFINITE, Lane, NEVER, Span};
use super::request::{Opening, Request, span_of};
use super::vacancies::Vacancies;
use super::{Occupants, Offer, Portion, Rules, Shape, Stock};
use crate::Cluster;

pub struct Calendar<'a> {
    cluster: &'a Cluster,
    /// In name order, as they are now.
    pub nodes: Vec<Offer<'a>>,
    vacancies: Vacancies,
    /// The same two, were there no jobs.
    idle: OnceCell<(Vec<Offer<'a>>, Vacancies)>,
    /// How many of each licence are free now. A licence is planned as a node that has only cores.
    licences: Vec<Stock>,
    /// One for each node, and then one for each licence.
    lanes: Vec<Lane>,
    /// Running jobs are entered only once something depends on their ends.
    knows_ends: bool,
    booked_nodes: Vec<usize>,
    pub closures: Closures<'a>,
    /// On nodes that take work.
    pub free_cpus: u64,
    /// Roughly, how many nodes and stretches have been read.
    effort: Cell<usize>,
}

/// When and where a job fits.
pub struct Slot {
    pub span: Span,
    /// Among the request's.
    pub opening: usize,
    pub portions: Vec<Portion>,
}

fn tokens(count: u32) -> Stock {
    Stock { cores: count, ..Stock::default() }
}

fn cpus(node: &Offer<'_>, cores: u32) -> u64 {
    u64::from(cores) * u64::from(node.facts.topology.threads_per_core) * u64::from(node.takes_work)
}

impl<'a> Calendar<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let nodes: Vec<Offer<'a>> = cluster.nodes.iter().map(|node| cluster.offer(node)).collect();
        let licences: Vec<Stock> =
            cluster.settings.licences.iter().map(|licence| tokens(licence.count)).collect();
        Self {
            cluster,
            lanes: (0..nodes.len() + licences.len()).map(|_| Lane::default()).collect(),
            licences,
            knows_ends: false,
            booked_nodes: Vec::new(),
            closures: Closures::new(cluster, &nodes),
            free_cpus: nodes.iter().map(|node| cpus(node, node.free.cores)).sum(),
            vacancies: Vacancies::among(&nodes),
            idle: OnceCell::new(),
            nodes,
            effort: Cell::new(0),
        }
    }

    pub fn effort(&self) -> usize {
        self.effort.get()
    }

    pub fn spend(&self, effort: usize) {
        self.effort.set(self.effort.get() + effort);
    }

    pub fn position(&self, name: &NodeName) -> Option<usize> {
        self.nodes.binary_search_by(|node| node.name.cmp(name)).ok()
    }

    pub fn lane(&mut self, lane: usize) -> &Lane {
        self.learn_ends();
        &self.lanes[lane]
    }

    /// The lane and number of each of the job's licences that is still configured.
    pub fn licence_lanes(&self, job: &Job) -> Vec<(usize, u32)> {
        let configured = &self.cluster.settings.licences;
        let place = |name: &str| configured.iter().position(|licence| licence.name == name);
        let wanted = job.spec.licences.iter();
        wanted.filter_map(|own| Some((self.nodes.len() + place(&own.name)?, own.count))).collect()
    }

    fn learn_ends(&mut self) {
        if std::mem::replace(&mut self.knows_ends, true) {
            return;
        }
        let (cluster, mut licensed) = (self.cluster, HashSet::new());
        for (position, node) in cluster.nodes.iter().enumerate() {
            for job in node.tenants.keys().map(|&id| &cluster.jobs[id]) {
                let span = Span { from: cluster.now, until: end_of(job, cluster.now) };
                // What a suspended job keeps, it keeps for nobody knows how long.
                if let Some(share) = job.share_on(&node.record.name).filter(|_| !is_suspended(job))
                {
                    let takes = self.nodes[position].taken_by(job, share);
                    self.lanes[position].held_mut().push(Claim::new(job, takes, span));
                }
                if !job.spec.licences.is_empty() && licensed.insert(job.id) {
                    self.hold_licences(job, span);
                }
            }
        }
        let running = cluster.nodes.iter().flat_map(|node| node.tenants.keys());
        for job in running.map(|&id| &cluster.jobs[id]) {
            if let JobState::Running(run) = &job.state
                && let Some(preemption) = run.preemption.filter(|_| !is_suspended(job))
            {
                self.cut_short(job, Some((preemption.until, preemption.mode)));
            }
        }
    }

    fn hold_licences(&mut self, job: &Job, span: Span) {
        for (lane, count) in self.licence_lanes(job) {
            let free = &mut self.licences[lane - self.nodes.len()];
            *free = free.minus(tokens(count));
            let claim = Claim { occupant: None, ..Claim::new(job, tokens(count), span) };
            self.lanes[lane].held_mut().push(claim);
        }
    }

    /// Plans on the running job's being preempted at that time or, with none, on its running on.
    pub fn cut_short(&mut self, job: &Job, preemption: Option<(Timestamp, PreemptMode)>) {
        let nodes = job.nodes().filter_map(|name| self.position(name));
        let licences = self.licence_lanes(job).into_iter().map(|(lane, _)| lane);
        let soonest = self.cluster.now.plus_millis(1);
        for lane in nodes.chain(licences).collect::<Vec<_>>() {
            let is_node = lane < self.nodes.len();
            for claim in self.lanes[lane].held_mut().iter_mut().filter(|own| own.job == job.id) {
                let preemption = preemption.filter(|&(at, _)| at < claim.span.until);
                claim.cut_short = preemption.map(|(at, mode)| {
                    let lent = tokens(if is_node { claim.takes.cores } else { 0 });
                    (at.max(soonest), if mode == PreemptMode::Suspend { lent } else { claim.takes })
                });
            }
        }
    }

    /// A licence of which the job cannot have enough throughout the span.
    pub fn lacking_licence<'j>(&mut self, job: &'j Job, span: Span) -> Option<&'j str> {
        if job.spec.licences.is_empty() {
            return None;
        }
        self.learn_ends();
        let configured = &self.cluster.settings.licences;
        let free = |name: &str| {
            let place = configured.iter().position(|licence| licence.name == name)?;
            Some(self.lanes[self.nodes.len() + place].free_during(self.licences[place], span, job))
        };
        let mut wanted = job.spec.licences.iter();
        let lacking =
            wanted.find(|own| free(&own.name).is_none_or(|(free, _)| free.cores < own.count));
        lacking.map(|licence| licence.name.as_str())
    }

    /// The nodes as the job could have them throughout the span.
    pub fn nodes_during(&mut self, job: &Job, span: Span) -> Vec<Offer<'a>> {
        self.learn_ends();
        (0..self.nodes.len()).map(|position| self.node_during(position, job, span)).collect()
    }

    fn node_during(&self, position: usize, job: &Job, span: Span) -> Offer<'a> {
        let node = self.nodes[position];
        let (free, read) = self.lanes[position].free_during(node.free, span, job);
        self.spend(read);
        Offer { free: free.least(node.whole), occupants: Occupants::Nobody, ..node }
    }

    /// What a suspended job could have back. It gives way only to a job with a booked time: one
    /// without may be waiting for the very memory that the suspended job keeps until it ends.
    pub fn cores_to_resume(&mut self, position: usize, job: &Job, span: Span) -> u32 {
        let node = self.nodes[position];
        if self.lane(position).booked().iter().any(|claim| claim.occupant.is_some()) {
            let span = Span { until: span.until.min(INDEFINITE), ..span };
            return self.node_during(position, job, span).free.cores;
        }
        if node.occupants.admit(job) { node.free.cores } else { 0 }
    }

    /// The nodes that reservations leave to the job at this moment.
    pub fn access_now(&self, job: &Job) -> Option<Access<'_>> {
        let now = self.cluster.now;
        self.closures.access(job, Span { from: now, until: now.plus_millis(1) })
    }

    /// Where the job fits throughout the span.
    pub fn place(
        &mut self,
        request: &Request<'_>,
        opening: &Opening<'_>,
        span: Span,
    ) -> Option<Vec<Portion>> {
        let job = request.job;
        let span = self.closures.within_own(job, span)?;
        if self.lacking_licence(job, span).is_some() {
            return None;
        }
        if span.from > self.cluster.now {
            let mut nodes = self.nodes_during(job, span);
            // Nodes that are busy now are booked first, which leaves idle ones to later jobs.
            nodes
                .iter_mut()
                .zip(&self.nodes)
                .for_each(|(later, now)| later.weight = now.free.cores);
            return self.place_among(&nodes, request, opening, span);
        }
        let booked = self.booked_nodes.iter().filter(|&&own| self.nodes[own].free.cores > 0);
        let frees: Vec<(usize, Stock)> = booked.map(|&own| (own, self.nodes[own].free)).collect();
        for &(position, free) in &frees {
            self.nodes[position].free = self.node_during(position, job, span).free.least(free);
        }
        let portions = self.place_in(&self.nodes, &self.vacancies, request, opening, span);
        frees.into_iter().for_each(|(position, free)| self.nodes[position].free = free);
        portions
    }

    /// `nodes` stand for the calendar's own, as the caller supposes them to be.
    pub fn place_among(
        &self,
        nodes: &[Offer<'_>],
        request: &Request<'_>,
        opening: &Opening<'_>,
        span: Span,
    ) -> Option<Vec<Portion>> {
        self.place_in(nodes, &Vacancies::among(nodes), request, opening, span)
    }

    /// Where the job would fit throughout the span, were it the only one.
    pub fn place_alone(
        &self,
        request: &Request<'_>,
        opening: &Opening<'_>,
        span: Span,
    ) -> Option<Vec<Portion>> {
        let (nodes, vacancies) = self.idle();
        self.place_in(nodes, vacancies, request, opening, span)
    }

    /// Whether the nodes that `open` lets through would do for the shape, were they idle.
    pub fn could_hold(
        &self,
        shape: &Shape<'_>,
        rules: Rules,
        open: impl Fn(usize) -> bool,
    ) -> bool {
        let (nodes, vacancies) = self.idle();
        shape.place_in(nodes, vacancies, rules, open).is_some()
    }

    fn idle(&self) -> &(Vec<Offer<'a>>, Vacancies) {
        self.idle.get_or_init(|| {
            let nodes: Vec<_> = self.nodes.iter().map(|node| node.idle()).collect();
            let vacancies = Vacancies::among(&nodes);
            (nodes, vacancies)
        })
    }

    fn place_in(
        &self,
        nodes: &[Offer<'_>],
        vacancies: &Vacancies,
        request: &Request<'_>,
        opening: &Opening<'_>,
        span: Span,
    ) -> Option<Vec<Portion>> {
        self.spend(nodes.len());
        let access = self.closures.access(request.job, span)?;
        request.shape.place_in(nodes, vacancies, opening.rules, |position| {
            let node = &nodes[position];
            node.takes_work
                && opening.includes(node)
                && node.occupants.admit(request.job)
                && access.allows(position)
        })
    }

    /// In order, the moments that a job which lasts beyond them may find closed to it.
    pub fn barriers(&self) -> Vec<Timestamp> {
        let lanes = self.booked_nodes.iter().copied().chain(self.nodes.len()..self.lanes.len());
        let bookings = lanes.flat_map(|lane| self.lanes[lane].booked()).map(|own| own.span.from);
        self.in_order(bookings.chain(self.closures.edges()))
    }

    fn in_order(&self, times: impl Iterator<Item = Timestamp>) -> Vec<Timestamp> {
        let mut times: Vec<Timestamp> =
            times.filter(|&time| self.cluster.now < time && time < INDEFINITE).collect();
        self.spend(times.len());
        times.sort_unstable();
        times.dedup();
        times
    }

    /// The first time after now at which the job fits. None if that waits on a job with no limit.
    pub fn earliest(&mut self, request: &Request<'_>) -> Option<Slot> {
        self.learn_ends();
        let claims = self.lanes.iter().flat_map(|lane| lane.held().iter().chain(lane.booked()));
        let ends = claims.map(|claim| claim.release().0);
        let soonest = self.cluster.now.plus_millis(1);
        let times = self.in_order(
            ends.chain(self.closures.edges()).chain([soonest]).chain(request.patient_until),
        );
        let barriers = self.barriers();
        let slots = request.openings.iter().enumerate().filter_map(|(place, opening)| {
            let mut search = |limit| self.search(request, place, limit, &times, &barriers);
            let least = Some(request.least_limit(opening)).filter(|&own| own < opening.time_limit);
            let whole = search(opening.time_limit);
            let is_sooner =
                |own: &Slot| whole.as_ref().is_none_or(|whole| own.span.from < whole.span.from);
            let Some(mut slot) = least.and_then(search).filter(is_sooner) else { return whole };
            // It will take more of the gap than the least that it accepts.
            if let Some(&closes) = barriers.iter().find(|&&own| own >= slot.span.until) {
                slot.span.until = closes.min(span_of(slot.span.from, opening.time_limit).until);
            }
            Some(slot)
        });
        slots.min_by_key(|slot| slot.span.from)
    }

    fn search(
        &mut self,
        request: &Request<'_>,
        opening: usize,
        limit: TimeLimit,
        times: &[Timestamp],
        barriers: &[Timestamp],
    ) -> Option<Slot> {
        let mut slot_at = |from: Timestamp| {
            let span = span_of(from, limit);
            let mut terms = Opening { ..request.openings[opening] };
            terms
                .rules
                .max_leaves
                .take_if(|_| request.patient_until.is_some_and(|until| until <= from));
            let portions = self.place(request, &terms, span)?;
            Some(Slot { span, opening, portions })
        };
        // Among starts that reach past the same barriers, a later one is never worse.
        let passed = |&from: &Timestamp| {
            let until = span_of(from, limit).until;
            barriers.partition_point(|&barrier| barrier < until)
        };
        times.chunk_by(|earlier, later| passed(earlier) == passed(later)).find_map(|times| {
            let (&last, earlier) = times.split_last()?;
            let latest = slot_at(last)?;
            let first = earlier.partition_point(|&from| slot_at(from).is_none());
            earlier.get(first).and_then(|&from| slot_at(from)).or(Some(latest))
        })
    }

    /// The job starts now.
    pub fn give(&mut self, job: &Job, portions: &[Portion], span: Span) {
        for portion in portions {
            let Some(position) = self.position(&portion.node) else { continue };
            self.take_cores(position, portion.takes.cores, |node| node.give(job, portion));
            self.lanes[position].held_mut().push(Claim::new(job, portion.takes, span));
        }
        self.hold_licences(job, span);
    }

    /// Nobody but the job is to have so many cores of the node, of those free now and those to come.
    pub fn set_aside(&mut self, position: usize, job: &Job, cores: u32) {
        let to_come = tokens(cores).minus(self.nodes[position].free);
        if to_come.cores > 0 {
            let span = Span { from: self.cluster.now, until: NEVER };
            self.book_node(position, Claim { occupant: None, ..Claim::new(job, to_come, span) });
        }
        self.take_cores(position, cores, |node| node.free = node.free.minus(tokens(cores)));
        self.lanes[position].held_mut();
    }

    fn take_cores(&mut self, position: usize, cores: u32, take: impl FnOnce(&mut Offer<'a>)) {
        let node = &mut self.nodes[position];
        self.free_cpus -= cpus(node, cores.min(node.free.cores));
        take(node);
        self.vacancies.update(position, node);
    }

    pub fn book(&mut self, job: &Job, slot: &Slot) {
        for portion in &slot.portions {
            let Some(position) = self.position(&portion.node) else { continue };
            self.book_node(position, Claim::new(job, portion.takes, slot.span));
        }
        self.book_licences(job, slot.span);
    }

    pub fn book_node(&mut self, position: usize, claim: Claim) {
        if self.lanes[position].booked().is_empty() {
            self.booked_nodes.push(position);
        }
        self.lanes[position].book(claim);
    }

    pub fn book_licences(&mut self, job: &Job, span: Span) {
        for (lane, count) in self.licence_lanes(job) {
            self.lanes[lane].book(Claim { occupant: None, ..Claim::new(job, tokens(count), span) });
        }
    }

    /// The jobs that hold or have booked any of these lanes before that time.
    pub fn claimants(&mut self, lanes: &[usize], before: Timestamp) -> Vec<JobId> {
        self.learn_ends();
        let lanes = lanes.iter().map(|&lane| &self.lanes[lane]);
        let claims = lanes.flat_map(|lane| lane.held().iter().chain(lane.booked()));
        let mut claims: Vec<&Claim> = claims.filter(|own| own.release().0 <= before).collect();
        claims.sort_by_key(|claim| (std::cmp::Reverse(claim.release().0), claim.job));
        let mut seen = HashSet::new();
        claims.into_iter().map(|claim| claim.job).filter(|&job| seen.insert(job)).collect()
    }
}

pub fn is_suspended(job: &Job) -> bool {
    job.code() == drover_model::StateCode::Suspended
}

/// A job that is ending, or should have ended, is taken to be gone in a moment.
fn end_of(job: &Job, now: Timestamp) -> Timestamp {
    let end = match &job.state {
        JobState::Running(run) if run.suspended_since.is_none() => {
            let ends = [job.limit_expires(), run.gap.map(|gap| gap.closes)];
            ends.into_iter().flatten().min().unwrap_or(INDEFINITE)
        }
        JobState::Running(_) => INDEFINITE,
        _ => now,
    };
    end.clamp(now.plus_millis(1), INDEFINITE)
}
