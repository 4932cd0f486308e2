//! Keeping the node's lease alive.

use std::time::Duration;

use drover_model::HEARTBEATS_PER_LEASE;
use drover_wire::agent::FromAgent;
use tokio::time::Instant;

use super::Node;
use crate::lease;

pub struct Lease {
    pub held: drover_reconcile::Lease,
    interval: Duration,
    pub next_heartbeat: Instant,
}

impl Lease {
    pub fn none() -> Self {
        let (held, next_heartbeat) = (drover_reconcile::Lease::default(), Instant::now());
        let mut lease = Self { held, interval: Duration::ZERO, next_heartbeat };
        lease.set_length(drover_model::Settings::default().lease);
        lease
    }

    pub fn set_length(&mut self, seconds: u32) {
        self.interval = Duration::from_secs(seconds.into()) / HEARTBEATS_PER_LEASE;
    }
}

impl Node {
    /// The first on a connection puts the node in service.
    pub(super) fn send_heartbeat(&mut self) {
        self.lease.next_heartbeat = Instant::now() + self.lease.interval;
        // Jobs that are already here need their lease, however long the check takes.
        let awaits_check = self.scripts.awaits_first_check() && self.ledger.runs().is_empty();
        if self.is_welcome && !awaits_check {
            self.uplink.send(FromAgent::Heartbeat(self.lease.held.heartbeat(lease::clock())));
        }
    }

    pub fn next_duty(&self) -> Instant {
        let others = [
            self.scripts.next_check(),
            self.next_traffic_sample,
            self.lodgings.next_expiry(),
            self.remove_litter_at,
        ];
        others.into_iter().flatten().fold(self.lease.next_heartbeat, Instant::min)
    }

    pub fn do_duties(&mut self) {
        self.check_health_if_due();
        self.sample_traffic_if_due();
        self.end_vacancies_if_due();
        self.remove_litter();
        if self.lease.next_heartbeat <= Instant::now() {
            self.look_for_room();
            self.wake_supervisors_if_lease_ends();
            self.send_heartbeat();
        }
    }

    /// One that somebody has stopped would not freeze its step, which may then run twice.
    fn wake_supervisors_if_lease_ends(&self) {
        let left = self.lease.held.left(lease::clock());
        if left.is_some_and(|left| left <= self.lease.interval) {
            self.pool.wake_all();
        }
    }
}
