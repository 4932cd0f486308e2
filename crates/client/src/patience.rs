//! How long a command waits for a daemon to come back.

use std::time::{Duration, Instant};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    For(Duration),
    /// For a command whose job would be lost with it.
    Endless,
}

impl Patience {
    pub const NONE: Self = Self::For(Duration::ZERO);
    pub(crate) const OF_A_JOB: Self = Self::For(Duration::from_secs(300));

    /// A person at a prompt wants an answer; a job's script should ride out a restart.
    pub(crate) fn of_this_process() -> Self {
        let inside_job = std::env::var_os("SLURMD_NODENAME").is_some();
        if inside_job { Self::OF_A_JOB } else { Self::For(Duration::from_secs(10)) }
    }

    /// How long to pause before trying again, or none if it is time to give up.
    pub fn pause(self, failing_since: Instant) -> Option<Duration> {
        let waited = failing_since.elapsed();
        match self {
            Self::For(limit) if waited >= limit => None,
            _ => Some((waited / 4).clamp(Duration::from_millis(5), Duration::from_millis(500))),
        }
    }
}
