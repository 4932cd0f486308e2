//! Why a job cannot start now, and what is kept for it.

use drover_model::{Demand, Estimate, SchedulingPolicy, WaitReason};

use super::calendar::Slot;
use super::lane::{Claim, INDEFINITE, NEVER, Span};
use super::line::Line;
use super::pass::{Pass, Purpose};
use super::request::{Opening, Request, span_of};
use super::{Offer, Rules, Stock};
use crate::switch::{choices, wanted};

impl<'a> Pass<'a> {
    /// For a job that is not behind others, or may preempt.
    pub(super) fn queue_up(&mut self, request: &Request<'a>, is_owed_booking: bool) -> WaitReason {
        let (job, reason) = (request.job, self.obstacle(request));
        let is_roll_call = self.cluster.scheduler.roll_call_ends.is_some();
        let line = match &reason {
            WaitReason::NodesUnavailable(_) if is_roll_call => Some(Line::Nodes),
            WaitReason::Resources => Some(Line::Nodes),
            WaitReason::Windows => Some(Line::Windows),
            WaitReason::Reservation(_) | WaitReason::NodesReserved { .. } => {
                Some(Line::Reservation)
            }
            WaitReason::Licences(_) => None,
            _ => return reason,
        };
        let usable = self.usable_nodes(request, line != Some(Line::Reservation));
        let is_preempting =
            !is_roll_call && line != Some(Line::Reservation) && self.preempt_for(request, &usable);
        let behind = self.lines.ahead(Line::Nodes, &usable);
        let is_first = match (line, &reason) {
            _ if self.tasks_left(job) == 0 => false,
            (Some(line), _) => self.lines.join(line, job.id, &usable, self.calendar.nodes.len()),
            (None, WaitReason::Licences(name)) => self.lines.join_for_licence(name),
            (None, _) => false,
        };
        if is_first || (is_owed_booking && self.tasks_left(job) > 0) {
            self.reserve(request, line, &usable);
            if line == Some(Line::Nodes) && self.plan.bookings.contains_key(&job.id) {
                self.promised.count(job, request.openings[0].partition, &Demand::of(job));
            }
        } else {
            self.estimate(request);
        }
        match reason {
            _ if is_preempting => WaitReason::Preempting,
            WaitReason::Resources if behind.is_some() => WaitReason::Priority { behind },
            reason => reason,
        }
    }

    pub(super) fn wait_behind(&mut self, request: &Request<'a>) -> WaitReason {
        let reason = match self.obstacle(request) {
            WaitReason::Resources => {
                let mut nodes = self.calendar.nodes.iter();
                let usable = nodes.position(|node| node.takes_work && request.could_use(node));
                WaitReason::Priority { behind: self.lines.ahead(Line::Nodes, usable.as_slice()) }
            }
            reason @ (WaitReason::NodesUnavailable(_) | WaitReason::BadConstraints) => {
                return reason;
            }
            reason => reason,
        };
        self.estimate(request);
        reason
    }

    fn reserve(&mut self, request: &Request<'a>, line: Option<Line>, usable: &[usize]) {
        let job = request.job;
        self.plan.reserve(job.id);
        if line == Some(Line::Nodes) {
            self.plan.first_in_line.get_or_insert(job.id);
        }
        let is_in_order = self.cluster.settings.scheduling.policy == SchedulingPolicy::InOrder
            || self.cluster.scheduler.roll_call_ends.is_some();
        let purpose = self.purpose;
        let from = match purpose {
            Purpose::Estimate if self.estimate(request) && !is_in_order => return,
            Purpose::Decide if is_in_order => self.cluster.now,
            // No later job can start or make room, so there is nothing to keep it from.
            Purpose::Decide
                if self.calendar.free_cpus == 0
                    && !self.standings.can_preempt(request.standing) =>
            {
                return;
            }
            Purpose::Decide if self.book_earliest(request) => return,
            _ => INDEFINITE,
        };
        // Nobody knows which of its nodes will be free first, so it keeps them all: against jobs
        // with no time limit, which might otherwise keep it waiting for ever.
        let span = Span { from, until: NEVER };
        if line != Some(Line::Reservation) {
            self.calendar.book_licences(job, span);
        }
        let network = wanted(&job.spec.resources);
        let rails = network.map_or(Vec::new(), |network| choices(network, &self.calendar.nodes));
        for &position in usable {
            let node = self.calendar.nodes[position];
            let mut takes = Stock::default();
            match line {
                Some(Line::Nodes) if from == INDEFINITE => {
                    let takes = self.kept_indefinitely(request, position);
                    self.calendar.book_node(position, Claim::new(job, takes, span));
                    continue;
                }
                Some(Line::Nodes) => takes = node.whole,
                Some(Line::Windows) => {
                    let places = rails.iter().filter_map(|own| own.among(node.adapters)).flatten();
                    places.for_each(|place| takes.windows[place] = node.whole.windows[place]);
                }
                Some(Line::Reservation) | None => return,
            }
            self.calendar
                .book_node(position, Claim { occupant: None, ..Claim::new(job, takes, span) });
        }
    }

    /// A job that one node suffices for keeps what it would take, on top of what is held there with
    /// no limit. So one that waits for a GPU leaves the spare CPUs to others.
    fn kept_indefinitely(&mut self, request: &Request<'a>, position: usize) -> Stock {
        let node = self.calendar.nodes[position];
        let portions = match &request.openings[..] {
            [only] if node.free.cores > 0 && request.job.spec.resources.exclusive.is_none() => {
                request.shape.place(&[node.idle()], only.rules, |_| true)
            }
            _ => None,
        };
        let Some([portion]) = portions.as_deref() else { return node.whole };
        let held = self.calendar.lane(position).held().iter();
        let endless = held.filter(|claim| claim.release().0 == INDEFINITE);
        endless.fold(portion.takes, |kept, claim| kept.plus(claim.takes))
    }

    /// Returns whether the job has an estimate.
    fn estimate(&mut self, request: &Request<'a>) -> bool {
        if self.purpose == Purpose::Estimate && !self.plan.bookings.contains_key(&request.job.id) {
            let mut tasks = 0..self.tasks_left(request.job);
            while tasks.next().is_some() && !self.is_exhausted() && self.book_earliest(request) {}
        }
        self.plan.bookings.contains_key(&request.job.id)
    }

    fn book_earliest(&mut self, request: &Request<'a>) -> bool {
        self.calendar.earliest(request).map(|slot| self.book(request, &slot)).is_some()
    }

    pub(super) fn book(&mut self, request: &Request<'_>, slot: &Slot) {
        self.calendar.book(request.job, slot);
        self.plan.bookings.entry(request.job.id).or_insert_with(|| Estimate {
            at: slot.span.from,
            nodes: slot.portions.iter().map(|portion| portion.node.clone()).collect(),
        });
    }

    /// The positions of the nodes that the job waits for: any that it could use, or those that it
    /// named if they are enough.
    pub(super) fn usable_nodes(&self, request: &Request<'_>, open_now: bool) -> Vec<usize> {
        let (nodes, shape) = (&self.calendar.nodes, &request.shape);
        let access = match open_now {
            true => self.calendar.access_now(request.job),
            false => self.calendar.closures.access_at_any_time(request.job),
        };
        let is_required = |position: usize| shape.required.contains(nodes[position].name);
        let suffice = |own: &Opening<'_>| self.calendar.could_hold(shape, own.rules, is_required);
        let required_suffice = !shape.required.is_empty() && request.openings.iter().any(suffice);
        self.calendar.spend(nodes.len());
        let is_usable = |&position: &usize| {
            access.as_ref().is_some_and(|access| access.allows(position))
                && (!required_suffice || is_required(position))
                && request.could_use(&nodes[position])
        };
        (0..nodes.len()).filter(is_usable).collect()
    }

    /// What would keep the job waiting even if it were the only one, or else `Resources`.
    fn obstacle(&mut self, request: &Request<'_>) -> WaitReason {
        let (job, now) = (request.job, self.cluster.now);
        let span = |opening: &Opening<'_>| span_of(now, request.least_limit(opening));
        if let Some(reason) = self.lasting_obstacle(request) {
            return reason;
        }
        let calendar = &self.calendar;
        let fits_alone =
            |own: &Opening<'_>| calendar.place_alone(request, own, span(own)).is_some();
        let first = &request.openings[0];
        if !calendar.closures.is_empty() && !request.openings.iter().any(fits_alone) {
            let closed = calendar.closures.access(job, span(first)).and_then(|access| {
                let nodes = &calendar.nodes;
                let usable = (0..nodes.len()).filter(|&own| request.could_use(&nodes[own]));
                usable
                    .filter_map(|own| access.closed_by(own))
                    .max_by_key(|own| own.is_maintenance)
                    .cloned()
            });
            return match closed {
                Some(closed) => WaitReason::NodesReserved {
                    reservation: closed.name,
                    is_maintenance: closed.is_maintenance,
                },
                None => WaitReason::Reservation(job.spec.reservation.clone().unwrap_or_default()),
            };
        }
        if let Some(name) = self.calendar.lacking_licence(job, span(first)) {
            return WaitReason::Licences(name.to_owned());
        }
        if wanted(&job.spec.resources).is_some() {
            let mut nodes = self.calendar.nodes_during(job, span(first));
            nodes.iter_mut().for_each(|node| *node = node.with_every_window());
            let place = |own| self.calendar.place_among(&nodes, request, own, span(own));
            if request.openings.iter().find_map(place).is_some() {
                return WaitReason::Windows;
            }
        }
        WaitReason::Resources
    }

    /// One that the end of no job or reservation will remove.
    fn lasting_obstacle(&self, request: &Request<'_>) -> Option<WaitReason> {
        let Some(access) = self.calendar.closures.access_at_any_time(request.job) else {
            return request.job.spec.reservation.clone().map(WaitReason::Reservation);
        };
        self.calendar.spend(self.calendar.nodes.len());
        let would_do = |(position, node): (usize, &Offer<'_>)| {
            let suits = |own: &Opening<'_>| {
                own.includes(node) && request.shape.is_content_with(&node.idle(), own.rules)
            };
            node.takes_work && access.allows(position) && request.openings.iter().any(suits)
        };
        if self.calendar.nodes.iter().enumerate().any(would_do) {
            return None;
        }
        let nodes = &self.calendar.nodes;
        let is_possible = |even_if_out: bool| {
            request.openings.iter().any(|opening| {
                let is_open = |position: usize| {
                    let node = &nodes[position];
                    opening.includes(node)
                        && access.allows(position)
                        && (even_if_out || node.takes_work)
                };
                let rules = Rules { max_leaves: None, ..opening.rules };
                self.calendar.could_hold(&request.shape, rules, is_open)
            })
        };
        if is_possible(false) {
            return None;
        } else if !is_possible(true) {
            return Some(WaitReason::BadConstraints);
        }
        let nodes = nodes.iter().enumerate().filter(|&(position, _)| access.allows(position));
        let out = nodes.filter(|(_, node)| !node.takes_work && request.could_use(node));
        Some(WaitReason::NodesUnavailable(out.map(|(_, node)| node.name.clone()).collect()))
    }
}
