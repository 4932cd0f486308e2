//! Reservations. Keeping jobs in and out of them is the scheduler's work.

use std::collections::BTreeMap;

use drover_model::Reservation;

use crate::Cluster;

#[derive(Default)]
pub struct ReservationTable {
    by_name: BTreeMap<String, Reservation>,
}

impl Cluster {
    /// In name order.
    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.by_name.values()
    }
}
