//! The end of a node's lease, on a clock that all of its processes share and nobody sets.

use std::time::Duration;

use minicbor::{CborLen, Decode, Encode};
use rustix::time::{ClockId, clock_gettime};

/// Milliseconds since the machine booted. Time asleep counts, as it does for the controller that
/// is waiting for this node.
pub fn clock() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec.unsigned_abs() * 1000 + now.tv_nsec.unsigned_abs() / 1_000_000
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct LeaseEnd(#[n(0)] u64);

impl LeaseEnd {
    pub const LIFTED: Self = Self(u64::MAX);

    pub fn after(clock: u64, seconds: u32) -> Self {
        Self(clock.saturating_add(u64::from(seconds) * 1000))
    }

    /// None if it is lifted.
    pub fn left(self) -> Option<Duration> {
        (self != Self::LIFTED).then(|| Duration::from_millis(self.0.saturating_sub(clock())))
    }

    pub fn lapsed_millis(self) -> u64 {
        clock().saturating_sub(self.0)
    }
}
