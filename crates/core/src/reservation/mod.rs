//! Reservations: making and ending them, and who may use them. Keeping jobs in and out of their
//! nodes is the scheduler's work.
//!
//! A waiting job names only a reservation that exists and is open to it. Two reservations share a
//! node at one time only if one of them is for maintenance.

mod admit;
mod change;
mod nodes;
mod operate;

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Escaped, NodeName, Refusal, RefusalKind, Reservation, Timestamp};

use crate::Cluster;

pub struct ReservationTable {
    by_name: BTreeMap<String, Reservation>,
    changed: BTreeSet<String>,
}

impl ReservationTable {
    pub fn restore(records: Vec<Reservation>) -> Self {
        let by_name = records.into_iter().map(|record| (record.name.clone(), record)).collect();
        Self { by_name, changed: BTreeSet::new() }
    }

    fn get(&self, name: &str) -> Result<&Reservation, Refusal> {
        self.by_name.get(name).ok_or_else(|| {
            RefusalKind::UnknownReservation.because(format!(
                "there is no reservation {}; `sinfo -T` lists them",
                Escaped(name.as_bytes())
            ))
        })
    }

    fn put(&mut self, reservation: Reservation) {
        self.changed.insert(reservation.name.clone());
        self.by_name.insert(reservation.name.clone(), reservation);
    }

    fn remove(&mut self, name: &str) {
        self.changed.insert(name.to_owned());
        self.by_name.remove(name);
    }

    /// When the first of them is over for good.
    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.by_name.values().filter_map(expiry).min()
    }

    /// The one in force on the node. One for maintenance goes before another.
    pub fn active_on(&self, node: &NodeName, now: Timestamp) -> Option<&Reservation> {
        let active = |record: &&Reservation| record.has_node(node) && record.is_active(now);
        self.by_name.values().filter(active).min_by_key(|record| !record.is_maintenance)
    }

    /// Each name with its record, or with none if it is gone.
    pub fn take_changed(&mut self) -> Vec<(String, Option<Reservation>)> {
        let with_record = |name: String| {
            let record = self.by_name.get(&name).cloned();
            (name, record)
        };
        std::mem::take(&mut self.changed).into_iter().map(with_record).collect()
    }
}

fn expiry(reservation: &Reservation) -> Option<Timestamp> {
    let seconds = reservation.duration.seconds().filter(|_| reservation.repeat.is_none())?;
    Some(reservation.start.plus_seconds(seconds))
}

impl Cluster {
    /// In name order.
    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.by_name.values()
    }

    /// Drops those that are over, and gives those of all nodes the nodes that there now are.
    pub(crate) fn settle_reservations(&mut self) {
        let is_over = |record: &&Reservation| expiry(record).is_some_and(|end| end <= self.now);
        let over: Vec<Reservation> = self.reservations().filter(is_over).cloned().collect();
        for Reservation { name, frees_jobs, .. } in over {
            self.reservations.remove(&name);
            self.turn_away_from(&name, frees_jobs);
            self.scheduler.rouse();
        }
        let outdated: Vec<Reservation> =
            self.reservations().filter_map(|record| self.with_present_nodes(record)).collect();
        for reservation in outdated {
            self.reservations.put(reservation);
            self.scheduler.rouse();
        }
    }
}
