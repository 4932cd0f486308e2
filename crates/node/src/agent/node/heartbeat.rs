//! Keeping the node's lease alive, and passing it on to the supervisors.

use std::time::Duration;

use drover_model::{HEARTBEATS_PER_LEASE, Heartbeat};
use drover_wire::agent::FromAgent;
use tokio::time::Instant;

use super::Node;
use crate::lease::{self, LeaseEnd};
use crate::supervisor::protocol::ToSupervisor;

pub struct Lease {
    /// None until one is granted, or learnt from an earlier agent's supervisors.
    pub end: Option<LeaseEnd>,
    /// The length of the last that this agent was granted.
    holds: Option<u32>,
    interval: Duration,
    pub next_heartbeat: Instant,
}

impl Lease {
    pub fn none() -> Self {
        let mut lease = Self {
            end: None,
            holds: None,
            interval: Duration::ZERO,
            next_heartbeat: Instant::now(),
        };
        lease.set_length(drover_model::Settings::default().lease);
        lease
    }

    pub fn set_length(&mut self, seconds: u32) {
        self.interval = Duration::from_secs(seconds.into()) / HEARTBEATS_PER_LEASE;
    }

    /// With none known, a step waits for the first grant.
    pub fn for_new_step(&self) -> LeaseEnd {
        self.end.unwrap_or(LeaseEnd::after(0, 0))
    }
}

impl Node {
    /// The first on a connection puts the node in service.
    pub(super) fn send_heartbeat(&mut self) {
        self.lease.next_heartbeat = Instant::now() + self.lease.interval;
        // Jobs that are already here need their lease, however long the check takes.
        let awaits_check = self.scripts.awaits_first_check() && self.ledger.runs().is_empty();
        if self.is_welcome && !awaits_check {
            let lapsed_millis = self.lease.end.map_or(0, LeaseEnd::lapsed_millis);
            self.uplink.send(FromAgent::Heartbeat(Heartbeat {
                clock: lease::clock(),
                holds: self.lease.holds,
                lapsed_millis,
            }));
        }
    }

    /// `seconds` is none when the lease is lifted.
    pub(super) fn take_lease(&mut self, end: LeaseEnd, seconds: Option<u32>) {
        self.lease.end = Some(end);
        for id in self.ledger.steps().values().filter_map(|record| record.supervisor()) {
            self.pool.send(id, ToSupervisor::Lease(end));
        }
        let is_new_length = std::mem::replace(&mut self.lease.holds, seconds) != seconds;
        // The controller relies on a new length only once it hears that we hold it.
        if let Some(seconds) = seconds.filter(|_| is_new_length) {
            self.lease.set_length(seconds);
            self.lease.next_heartbeat = Instant::now();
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
            self.send_heartbeat();
        }
    }
}
