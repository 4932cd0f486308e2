//! Whether a job may use the reservation that it names, and what becomes of it when it no longer can.

use drover_model::{
    Hold, Job, JobId, Refusal, RefusalKind, Reservation, TimeLimit, Timestamp, hostlist,
};

use crate::Cluster;
use crate::schedule::{Shape, why_impossible};

/// The most time that any period has for a job that may start from then on.
fn longest_stay(reservation: &Reservation, from: Timestamp) -> Option<TimeLimit> {
    let left = |(start, end): (Timestamp, Option<Timestamp>)| {
        end.map_or(TimeLimit::Unlimited, |end| {
            TimeLimit::Seconds(end.seconds_since(start.max(from)))
        })
    };
    reservation.periods(from).map(left).max()
}

impl Cluster {
    fn reservation_of(&self, job: &Job) -> Result<Option<&Reservation>, Refusal> {
        let Some(name) = &job.spec.reservation else { return Ok(None) };
        let reservation = self.reservations.get(name)?;
        let Reservation { users, groups, accounts, .. } = reservation;
        let owner = &job.owner;
        let account = job.spec.account.as_ref().map(|name| name.to_ascii_lowercase());
        let above = self.accounts().lineage_of(job).map(|place| place.account.as_bytes());
        let is_guest = users.admit([owner.name.as_bytes()].into_iter())
            && (groups.is_empty()
                || groups.iter().any(|gid| *gid == owner.gid || owner.groups.contains(gid)))
            && accounts.admit(account.as_deref().into_iter().chain(above));
        if is_guest || owner.uid == 0 {
            return Ok(Some(reservation));
        }
        Err(RefusalKind::ReservationDenied.because(format!(
            "reservation {name} is not for {} with this account; `scontrol show reservation {name}` says whom it is for",
            owner.name
        )))
    }

    /// A job that names no partition goes to its reservation's.
    pub(crate) fn adopt_reserved_partition(&self, job: &mut Job) {
        let name = job.spec.reservation.as_ref().filter(|_| job.spec.partitions.is_empty());
        let reservation = name.and_then(|name| self.reservations.by_name.get(name));
        if let Some(partition) = reservation.and_then(|reservation| reservation.partition.clone()) {
            job.spec.make_mut().partitions.push(partition);
        }
    }

    /// For a job that its partitions have admitted.
    pub(crate) fn admit_to_reservation(&self, job: &Job) -> Result<(), Refusal> {
        let Some(reservation) = self.reservation_of(job)? else { return Ok(()) };
        let (name, spec) = (&reservation.name, &job.spec);
        let stay = longest_stay(reservation, spec.begin.unwrap_or(self.now).max(self.now));
        if stay.is_none() || spec.time_min > stay {
            return Err(RefusalKind::TimeLimitTooLong.because(format!(
                "reservation {name} ends too soon for the job's --begin or --time-min; `sinfo -T` says when"
            )));
        }
        let shape = Shape::new(&spec.resources)?;
        let mut obstacle = String::new();
        for partition in spec.partitions.iter().rev() {
            let rules = self.rules_of(self.partition(partition)?);
            let members = self.nodes.members_of(partition);
            let reserved = members.filter(|node| reservation.has_node(&node.record.name));
            let offers: Vec<_> = reserved.map(|node| node.idle_offer()).collect();
            if shape.needs(&offers, rules).is_some() {
                return Ok(());
            }
            obstacle = why_impossible(&shape, &offers, rules, partition);
        }
        Err(RefusalKind::ImpossibleRequest.because(format!(
            "within reservation {name}, which has {}: {obstacle}",
            hostlist::compress(&reservation.nodes)
        )))
    }

    /// For the submitter of a job that asks for more time than its reservation has.
    pub fn reservation_notice(&self, id: JobId) -> Option<String> {
        let job = self.jobs.get(id)?;
        let reservation = self.reservation_of(job).ok()??;
        let stay = longest_stay(reservation, job.spec.begin.unwrap_or(self.now).max(self.now))?;
        (job.spec.time_limit? > stay).then(|| {
            format!(
                "reservation {} has only {} minutes for the job, which will be ended when they are up",
                reservation.name,
                stay.seconds().unwrap_or_default() / 60
            )
        })
    }

    /// Takes the reservation from its waiting jobs that may use it no longer.
    pub(super) fn turn_away_from(&mut self, name: &str, frees_jobs: bool) {
        let ids: Vec<JobId> = self.jobs_of(name).map(|job| job.id).collect();
        ids.into_iter().for_each(|id| self.leave_lost_reservation(id, frees_jobs));
    }

    /// Its owner may not want it to run on other nodes or at another time, so it is held.
    pub(crate) fn leave_lost_reservation(&mut self, id: JobId, is_freed: bool) {
        let job = &self.jobs[id];
        let Some(waiting) = job.waiting().filter(|_| self.reservation_of(job).is_err()) else {
            return;
        };
        let hold = waiting.hold.or((!is_freed).then_some(Hold::ReservationGone));
        self.jobs.edit(id, |job| job.spec.make_mut().reservation = None);
        self.set_hold(id, hold);
    }
}
