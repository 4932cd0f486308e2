//! Which nodes a reservation gets, and what may stand in its way.

use drover_model::{
    Job, NodeChoice, NodeName, Refusal, RefusalKind, Reservation, StateCode, Timestamp, hostlist,
};

use crate::Cluster;
use crate::node::NodeState;
use crate::schedule::Constraint;

/// Whether the two are ever in force at once.
fn coincide(one: &Reservation, other: &Reservation, now: Timestamp) -> bool {
    let from = now.max(one.start).max(other.start);
    let ends_by = |end: Option<Timestamp>, start| end.is_some_and(|end| end <= start);
    let mut theirs = other.periods(from).peekable();
    one.periods(from).any(|(start, end)| {
        while theirs.next_if(|&(_, their_end)| ends_by(their_end, start)).is_some() {}
        theirs.peek().is_some_and(|&(their_start, _)| !ends_by(end, their_start))
    })
}

fn constraint_of(reservation: &Reservation) -> Result<Constraint, Refusal> {
    let constraint = Constraint::parse(reservation.features.as_deref().unwrap_or_default())?;
    if constraint.alike.is_empty() && constraint.counted.is_empty() {
        return Ok(constraint);
    }
    Err(RefusalKind::UnknownFeature
        .because("a reservation's features may use &, | and parentheses, but no [ ] or counts"))
}

impl Cluster {
    /// Settles which nodes it has: `count` of them if that is given, and first those that it has.
    pub(super) fn give_nodes(
        &self,
        reservation: &mut Reservation,
        count: Option<u32>,
    ) -> Result<(), Refusal> {
        if let Some(name) = &reservation.partition {
            self.partition(name)?;
        }
        let constraint = constraint_of(reservation)?;
        if let Some(count) = count {
            if reservation.partition.is_none() && reservation.nodes.len() < count as usize {
                let default = self.settings.partitions.iter().find(|one| one.is_default);
                reservation.partition = default.map(|partition| partition.name.clone());
            }
            reservation.nodes = self.choose(reservation, &constraint, count as usize)?;
            reservation.choice = NodeChoice::Counted;
        } else if reservation.choice == NodeChoice::All {
            let nodes = self.suitable(reservation, &constraint);
            reservation.nodes = nodes.map(|node| node.record.name.clone()).collect();
        }
        let suitable: Vec<&NodeName> =
            self.suitable(reservation, &constraint).map(|node| &node.record.name).collect();
        match reservation.nodes.iter().find(|node| suitable.binary_search(node).is_err()) {
            Some(node) => Err(RefusalKind::ImpossibleRequest.because(format!(
                "{node} is not in the reservation's partition, or lacks its features; leave it out"
            ))),
            None if reservation.nodes.is_empty() => Err(RefusalKind::ImpossibleRequest
                .because("the reservation would have no nodes; give Nodes= or NodeCnt=")),
            None => Ok(()),
        }
    }

    fn suitable(
        &self,
        reservation: &Reservation,
        constraint: &Constraint,
    ) -> impl Iterator<Item = &NodeState> {
        self.nodes.iter().filter(move |node| {
            reservation.partition.as_ref().is_none_or(|name| node.partitions.contains(name))
                && constraint.allows(&node.features)
        })
    }

    fn choose(
        &self,
        reservation: &Reservation,
        constraint: &Constraint,
        count: usize,
    ) -> Result<Vec<NodeName>, Refusal> {
        let rivals: Vec<&Reservation> = self.contemporaries(reservation).collect();
        let mut ranked = Vec::new();
        let mut suitable = 0;
        for node in self.suitable(reservation, constraint) {
            suitable += 1;
            let name = &node.record.name;
            let mut sharers = rivals.iter().filter(|rival| rival.has_node(name)).peekable();
            let is_shared = sharers.peek().is_some();
            let is_busy = self.job_in_the_way(reservation, node).is_some();
            let is_kept = reservation.has_node(name);
            if (reservation.is_maintenance || sharers.all(|rival| rival.is_maintenance))
                && (reservation.ignores_jobs || !is_busy)
                && (is_kept || node.record.outage.is_none())
            {
                let holds_its_jobs = node
                    .tenants
                    .keys()
                    .any(|&id| self.jobs[id].spec.reservation.as_ref() == Some(&reservation.name));
                let trouble = (!node.takes_work(), is_shared, is_busy);
                ranked.push((!is_kept, !holds_its_jobs, trouble, node.weight, name));
            }
        }
        if suitable < count {
            return Err(RefusalKind::ImpossibleRequest.because(format!(
                "{count} nodes were asked for, and its partition and features allow {suitable}"
            )));
        } else if ranked.len() < count {
            return Err(RefusalKind::Busy.because(format!(
                "{count} nodes were asked for, and others' jobs, reservations and outages leave {} then; ask for fewer, start later, or add Flags=IGNORE_JOBS",
                ranked.len()
            )));
        }
        ranked.sort();
        let mut nodes: Vec<NodeName> =
            ranked.into_iter().take(count).map(|(.., name)| name.clone()).collect();
        nodes.sort();
        Ok(nodes)
    }

    pub(super) fn check_way_is_clear(&self, reservation: &Reservation) -> Result<(), Refusal> {
        let may_not_share =
            |rival: &&Reservation| !rival.is_maintenance && !reservation.is_maintenance;
        for rival in self.contemporaries(reservation).filter(may_not_share) {
            let shared =
                hostlist::compress(rival.nodes.iter().filter(|&node| reservation.has_node(node)));
            if !shared.is_empty() {
                return Err(RefusalKind::ReservationOverlap.because(format!(
                    "reservation {} has {shared} then; pick other nodes or another time, or add Flags=MAINT",
                    rival.name
                )));
            }
        }
        let mut nodes = reservation.nodes.iter().filter_map(|name| self.nodes.get(name));
        match nodes.find_map(|node| Some((node, self.job_in_the_way(reservation, node)?))) {
            Some((node, job)) if !reservation.ignores_jobs => Err(RefusalKind::Busy.because(format!(
                "job {} may still be running on {} then; start later, or add Flags=IGNORE_JOBS to let it run on",
                job.reference(),
                node.record.name
            ))),
            _ => Ok(()),
        }
    }

    fn contemporaries(&self, reservation: &Reservation) -> impl Iterator<Item = &Reservation> {
        self.reservations().filter(move |other| {
            other.name != reservation.name && coincide(reservation, other, self.now)
        })
    }

    /// A job that is not the reservation's own, and whose limit lets it run into it.
    fn job_in_the_way(&self, reservation: &Reservation, node: &NodeState) -> Option<&Job> {
        let (start, _) = reservation.periods(self.now).next()?;
        let lasts = |job: &Job| match job.code() {
            StateCode::Running => job.limit_expires().is_none_or(|end| end > start),
            code => code == StateCode::Suspended,
        };
        let mut tenants = node.tenants.keys().map(|&id| &self.jobs[id]);
        tenants.find(|job| job.spec.reservation.as_ref() != Some(&reservation.name) && lasts(job))
    }

    /// A reservation of all nodes as it should now be, if that differs.
    pub(super) fn with_present_nodes(&self, reservation: &Reservation) -> Option<Reservation> {
        let constraint =
            (reservation.choice == NodeChoice::All).then(|| constraint_of(reservation))?.ok()?;
        let nodes = || self.suitable(reservation, &constraint).map(|node| &node.record.name);
        nodes()
            .ne(&reservation.nodes)
            .then(|| Reservation { nodes: nodes().cloned().collect(), ..reservation.clone() })
    }
}
