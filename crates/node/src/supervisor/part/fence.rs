//! Freezing a requeueable job when the node's lease runs out, since the controller may then start
//! it again elsewhere. This needs no agent.

use std::time::Instant;

use drover_reconcile::LeaseEnd;

use super::{Part, Phase, complain};
use crate::lease::clock;
use crate::proctrack::Signal;

impl Part {
    /// None if the part may run whatever becomes of the lease.
    pub fn lease(&self) -> Option<LeaseEnd> {
        let freezes = self.assignment.launch.job.run().is_some_and(|run| run.freezes_without_lease);
        let has_processes = matches!(self.phase, Phase::Opening | Phase::Running | Phase::Emptying);
        (freezes && has_processes).then_some(self.assignment.lease)
    }

    pub(super) fn lease_is_out(&self) -> bool {
        self.lease().is_some_and(|end| end.is_out(clock()))
    }

    pub(super) fn fence_at(&self) -> Option<Instant> {
        Instant::now().checked_add(self.lease().filter(|_| !self.fenced)?.left(clock())?)
    }

    pub(super) fn fence_if_due(&mut self) {
        if !self.fenced && self.lease_is_out() {
            self.fenced = true;
            complain("freeze the step", self.container().freeze());
        }
    }

    pub fn renew_lease(&mut self, end: LeaseEnd) {
        self.assignment.lease = end;
        // A part that is about to be killed may be a stale attempt, which must not run again.
        if self.fenced && !self.lease_is_out() && !self.told_to_end {
            self.fenced = false;
            if !self.suspended {
                complain("thaw the step", self.container().thaw());
            }
            // Only then: a signal would stop a process that CRIU is restoring, and CRIU with it.
            if std::mem::take(&mut self.is_owed_continue) {
                complain("thaw the step", self.container().signal(Signal::CONT));
            }
        }
    }
}
