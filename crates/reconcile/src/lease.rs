//! The node's lease. Every `clock` is in milliseconds since the machine booted.

use std::time::Duration;

use drover_model::Heartbeat;
use minicbor::{CborLen, Decode, Encode};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct LeaseEnd(#[n(0)] u64);

impl LeaseEnd {
    pub const LIFTED: Self = Self(u64::MAX);

    pub fn after(clock: u64, seconds: u32) -> Self {
        Self(clock.saturating_add(u64::from(seconds) * 1000))
    }

    /// None if it is lifted.
    pub fn left(self, clock: u64) -> Option<Duration> {
        (self != Self::LIFTED).then(|| Duration::from_millis(self.0.saturating_sub(clock)))
    }

    pub fn is_out(self, clock: u64) -> bool {
        self.0 <= clock
    }
}

#[derive(Default)]
pub struct Lease {
    /// None until one is granted, or learnt from an earlier agent's supervisors.
    end: Option<LeaseEnd>,
    /// The length of the last that this agent was granted.
    holds: Option<u32>,
}

impl Lease {
    /// From a supervisor of an earlier agent.
    pub fn inherit(&mut self, end: Option<LeaseEnd>) {
        self.end = self.end.into_iter().chain(end).min();
    }

    /// Returns the length if that is new. The controller relies on a new length only once it hears
    /// that we hold it, so a heartbeat is then due.
    pub fn take(&mut self, end: LeaseEnd, seconds: Option<u32>) -> Option<u32> {
        self.end = Some(end);
        let before = std::mem::replace(&mut self.holds, seconds);
        seconds.filter(|_| before != seconds)
    }

    /// With none known, a step waits for the first grant.
    pub fn for_new_step(&self) -> LeaseEnd {
        self.end.unwrap_or(LeaseEnd::after(0, 0))
    }

    /// None while there is none, or it is lifted.
    pub fn left(&self, clock: u64) -> Option<Duration> {
        self.end?.left(clock)
    }

    pub fn heartbeat(&self, clock: u64) -> Heartbeat {
        let lapsed_millis = self.end.map_or(0, |end| clock.saturating_sub(end.0));
        Heartbeat { clock, holds: self.holds, lapsed_millis }
    }
}
