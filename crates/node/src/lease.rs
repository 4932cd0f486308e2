//! The clock of a node's lease, which all of its processes share and nobody sets.

use rustix::time::{ClockId, clock_gettime};

/// Milliseconds since the machine booted. Time asleep counts, as it does for the controller that
/// is waiting for this node.
pub fn clock() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec.unsigned_abs() * 1000 + now.tv_nsec.unsigned_abs() / 1_000_000
}
