//! Keeping a part's cgroups open for the next task of its array.

use std::time::Duration;

use super::Part;
use crate::proctrack::{Container, CpuTime, Subreaper};
use crate::supervisor::quarters::Quarters;

/// Beside a longer task, new cgroups cost nothing worth saving.
const BRIEF: Duration = Duration::from_secs(1);

pub struct Kept {
    pub(super) quarters: Quarters,
    pub(super) container: Box<dyn Container>,
}

impl Part {
    /// For a part that is spent. Gives its cgroups, and the CPU time that they have counted, unless
    /// anything but an ordinary exit has happened in them.
    pub fn vacate(&mut self) -> Option<(Kept, CpuTime)> {
        let was_disturbed = self.told_to_end
            || self.suspended
            || self.fenced
            || self.has_had_problem
            || self.escalation.has_begun();
        if !self.assignment.may_keep_cgroups || was_disturbed || self.began.elapsed() > BRIEF {
            return None;
        }
        let time = self.quarters.renew(self.container.cgroup()?)?;
        let container = std::mem::replace(&mut self.container, Box::new(Subreaper::kept_here()));
        Some((Kept { quarters: std::mem::take(&mut self.quarters), container }, time))
    }
}
