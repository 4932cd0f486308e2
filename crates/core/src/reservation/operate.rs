//! `scontrol create`, `update` and `delete` of a reservation.

use drover_model::limits::{HOST_NAME_BYTES, RESERVATIONS};
use drover_model::{
    Escaped, Job, JobId, ListEdit, NodeChoice, Refusal, RefusalKind, Reservation,
    ReservationChange as Change, ReservationRequest, ReservationVerb, TimeLimit,
};

use super::change;
use crate::{Caller, Cluster};

impl Cluster {
    /// Gives the reservation's name.
    pub fn reserve(
        &mut self,
        caller: Caller,
        request: &ReservationRequest,
    ) -> Result<String, Refusal> {
        caller.may_administer("make, change or delete a reservation")?;
        self.settle_reservations();
        for change in &request.changes {
            if let Change::Nodes(ListEdit::Set | ListEdit::Add, nodes) = change {
                self.nodes.check_names(nodes)?;
            }
        }
        let named = request.name.as_deref().unwrap_or_default();
        let mut reservation = match request.verb {
            ReservationVerb::Create => self.created(request)?,
            ReservationVerb::Update => self.updated(self.reservations.get(named)?, request)?,
            ReservationVerb::Delete => {
                self.reservations.get(named)?;
                self.check_unused(named, |job| job.ending().is_none())?;
                self.reservations.remove(named);
                self.scheduler.rouse();
                return Ok(named.to_owned());
            }
        };
        if reservation.repeat.is_none() {
            reservation.clock_changes.clear();
        }
        let name = reservation.name.clone();
        self.end_jobs_with(&reservation);
        self.reservations.put(reservation);
        self.turn_away_from(&name, false);
        self.scheduler.rouse();
        Ok(name)
    }

    fn created(&self, request: &ReservationRequest) -> Result<Reservation, Refusal> {
        let ReservationRequest { name, changes, clock_changes, .. } = request;
        let invalid = |detail: &str| Err(RefusalKind::InvalidRequest.because(detail));
        let has = |test: fn(&Change) -> bool| changes.iter().any(test);
        if self.reservations.by_name.len() >= RESERVATIONS {
            return invalid(&format!(
                "there can be {RESERVATIONS} reservations; delete some first"
            ));
        } else if !has(|change| matches!(change, Change::Start(_))) {
            return invalid("A start time must be given; add StartTime=now or a later time");
        } else if !has(|change| matches!(change, Change::End(_) | Change::Duration(_))) {
            return invalid("An end time or duration must be given; add EndTime= or Duration=");
        }
        let mut reservation =
            Reservation { clock_changes: clock_changes.clone(), ..Reservation::default() };
        let count = change::apply(&mut reservation, changes, self.now)?;
        reservation.name = name.clone().unwrap_or_else(|| self.unused_name(&reservation));
        self.check_new_name(&reservation.name)?;
        if count.is_none() && !has(|change| matches!(change, Change::Nodes(..) | Change::AllNodes))
        {
            if reservation.partition.is_none() {
                return invalid(
                    "Nodes, NodeCnt or PartitionName must be specified; add Nodes=ALL for all",
                );
            }
            reservation.choice = NodeChoice::All;
        }
        self.give_nodes(&mut reservation, count)?;
        self.check_way_is_clear(&reservation)?;
        Ok(reservation)
    }

    fn updated(
        &self,
        stored: &Reservation,
        request: &ReservationRequest,
    ) -> Result<Reservation, Refusal> {
        // Times are given, and shown, for the present or next period.
        let start = stored.periods(self.now).next().map_or(stored.start, |(start, _)| start);
        let before = Reservation { start, ..stored.clone() };
        let has = |test: fn(&Change) -> bool| request.changes.iter().any(test);
        let is_moved = |change: &Change| matches!(change, Change::Start(at) if at.seconds() != start.seconds());
        if before.is_active(self.now) && request.changes.iter().any(is_moved) {
            return Err(RefusalKind::ReservationStarted.because(format!(
                "reservation {} has begun, so only its end can move",
                before.name
            )));
        } else if has(|change| *change == Change::Skip) {
            self.check_unused(&before.name, |job| job.ending().is_none() && job.run().is_some())?;
        }
        let mut after = before.clone();
        if before.repeat.is_none() || has(|change| matches!(change, Change::Start(_))) {
            after.clock_changes.clone_from(&request.clock_changes);
        }
        let mut count = change::apply(&mut after, &request.changes, self.now)?;
        if (&after.partition, &after.features) != (&before.partition, &before.features)
            && after.choice == NodeChoice::Counted
        {
            count = count.or(after.nodes.len().try_into().ok());
        }
        // A node that has left the cluster is no reason to refuse a change.
        after.nodes.retain(|node| self.nodes.get(node).is_some());
        self.give_nodes(&mut after, count)?;
        let claim = |one: &Reservation| (one.start, one.duration, one.repeat, one.is_maintenance);
        if claim(&after) != claim(&before) || !after.nodes.iter().all(|node| before.has_node(node))
        {
            self.check_way_is_clear(&after)?;
        }
        Ok(after)
    }

    /// As Slurm names them: after the first user or account.
    fn unused_name(&self, Reservation { users, accounts, .. }: &Reservation) -> String {
        let lists = [accounts, users].into_iter().filter(|list| !list.are_barred);
        let first = lists.flat_map(|list| &list.names).find(|name| is_name(name));
        let stem = first.map_or("resv", String::as_str);
        let mut names = (1..).map(|number: usize| format!("{stem}_{number}"));
        names.find(|name| !self.reservations.by_name.contains_key(name)).unwrap_or_default()
    }

    fn check_new_name(&self, name: &str) -> Result<(), Refusal> {
        if !is_name(name) {
            Err(RefusalKind::InvalidRequest.because(format!(
                "\"{}\" cannot name a reservation; use up to {HOST_NAME_BYTES} letters, digits and _-.:@+",
                Escaped(name.as_bytes())
            )))
        } else if self.reservations.by_name.contains_key(name) {
            Err(RefusalKind::DuplicateReservation.because(format!(
                "there is already a reservation {name}; pick another name, or use `scontrol update`"
            )))
        } else {
            Ok(())
        }
    }

    pub(super) fn jobs_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Job> {
        self.jobs.iter().filter(move |job| job.spec.reservation.as_deref() == Some(name))
    }

    fn check_unused(&self, name: &str, counts: fn(&Job) -> bool) -> Result<(), Refusal> {
        let Some(job) = self.jobs_of(name).find(|job| counts(job)) else { return Ok(()) };
        Err(RefusalKind::ReservationInUse.because(format!(
            "job {} uses reservation {name}; wait for it, or run `scancel --reservation={name}`",
            job.reference()
        )))
    }

    /// Lowers the limits of the jobs that would outlast its present period.
    fn end_jobs_with(&mut self, reservation: &Reservation) {
        let Some((_, Some(end))) = reservation.periods(self.now).next() else { return };
        let shortened = |job: &Job| {
            let run = job.run().filter(|_| job.ending().is_none())?;
            let limit = end.seconds_since(run.started.plus_millis(run.suspended_millis));
            Some((job.id, TimeLimit::Seconds(limit))).filter(|&(_, limit)| limit < job.time_limit)
        };
        let limits: Vec<(JobId, TimeLimit)> =
            self.jobs_of(&reservation.name).filter_map(shortened).collect();
        for (id, limit) in limits {
            self.jobs.edit(id, |job| job.time_limit = limit);
        }
    }
}

/// Anything else would clash with a list of names, or with a table.
fn is_name(text: &str) -> bool {
    (1..=HOST_NAME_BYTES).contains(&text.len())
        && text.chars().all(|letter| letter.is_alphanumeric() || "_-.:@+".contains(letter))
}
