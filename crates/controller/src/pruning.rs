//! Removing history that is older than `keep_history`, in short batches between turns.

use std::time::Instant;

use drover_model::Timestamp;

use crate::engine::Engine;

/// After a batch, the store is left alone for so many times as long as it took.
const REST: u64 = 4;
const SHORTEST_INTERVAL_SECONDS: u64 = 1;
const LONGEST_INTERVAL_SECONDS: u64 = 600;

#[derive(Clone, Copy)]
pub enum Pruning {
    RoundEnded(Timestamp),
    NextBatch(Timestamp),
}

impl Engine {
    /// A job that `squeue` still shows stays, however short the setting.
    fn history_seconds(&self) -> Option<u64> {
        let settings = self.cluster.settings();
        settings.keep_history.map(|kept| kept.max(settings.min_job_age).into())
    }

    pub fn next_pruning(&self) -> Option<Timestamp> {
        let interval = self.history_seconds()? / 10;
        Some(match self.pruning {
            Pruning::NextBatch(at) => at,
            Pruning::RoundEnded(at) => {
                at.plus_seconds(interval.clamp(SHORTEST_INTERVAL_SECONDS, LONGEST_INTERVAL_SECONDS))
            }
        })
    }

    pub fn prune_if_due(&mut self) {
        let is_due = self.next_pruning().is_some_and(|due| due <= self.now);
        let Some(kept) = self.history_seconds().filter(|_| is_due) else { return };
        let since = Instant::now();
        let has_more = self.store.prune(self.now.minus_seconds(kept)).unwrap_or_else(|error| {
            tracing::warn!("old history stays until the next try: {error}");
            false
        });
        let taken = u64::from(u32::try_from(since.elapsed().as_millis()).unwrap_or(u32::MAX)) + 1;
        self.pruning = match has_more {
            true => Pruning::NextBatch(self.now.plus_millis(taken * (1 + REST))),
            false => Pruning::RoundEnded(self.now),
        };
    }
}
