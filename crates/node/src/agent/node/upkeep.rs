//! Work that nobody waits for: removing cgroups and spare supervisors, and stopping.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::Node;
use crate::agent::ledger::Entry;
use crate::proctrack::Cgroups;

/// The order to forget a step comes with the reply that its `srun` waits for, and on one machine
/// they may share a CPU.
const LITTER_DELAY: Duration = Duration::from_millis(1);

impl Node {
    pub fn tidy(&mut self) {
        if self.litter.iter().all(|cgroups| cgroups.directories().next().is_none()) {
            self.litter.clear();
        } else {
            self.remove_litter_at.get_or_insert_with(|| Instant::now() + LITTER_DELAY);
        }
        // Nothing depends on this: a supervisor keeps its result, and a launch commits for itself.
        let _ = self.ledger.commit();
    }

    pub(super) fn remove_litter(&mut self) {
        self.remove_litter_at = None;
        for cgroups in self.litter.drain(..) {
            if let Err(error) = cgroups.remove() {
                tracing::warn!("cannot remove a cgroup: {error}");
            }
        }
    }

    /// What an earlier agent had no more use for, and died too soon to remove.
    pub(super) fn remove_stray_cgroups(&mut self) {
        let taken: Vec<_> =
            self.ledger.runs().keys().map(|&run| self.ledger.cgroups_of(run)).collect();
        let taken: HashSet<_> = taken.iter().flat_map(Cgroups::directories).collect();
        let found = self.ledger.cgroups().iter().flat_map(Cgroups::children);
        self.litter.extend(found.filter(|run| run.directories().all(|path| !taken.contains(path))));
        self.remove_litter();
    }

    pub fn keep_house(&mut self) {
        self.report_load();
        self.remove_earlier_cgroups();
        self.look_for_room();
        match self.ledger.commit() {
            Ok(()) => self.pool.trim(&self.spool),
            Err(error) => tracing::error!("cannot write the ledger, so no step can start: {error}"),
        }
    }

    /// Those of agents that were started elsewhere, once their last jobs are gone.
    fn remove_earlier_cgroups(&mut self) {
        let mut kept = self.ledger.cgroups().to_vec();
        kept.retain(|cgroups| {
            let in_use =
                |path: &&std::path::Path| self.cgroups.directories().any(|ours| ours == *path);
            let mut theirs = cgroups.directories().filter(|path| !in_use(path));
            *cgroups == self.cgroups
                || theirs.any(|path| std::fs::remove_dir(path).is_err() && path.exists())
        });
        if kept != self.ledger.cgroups() {
            self.ledger.record(Entry::Cgroups(kept));
        }
    }

    pub async fn stop(mut self) {
        self.end_all_vacancies();
        self.remove_litter();
        if self.ledger.commit().is_ok() {
            self.pool.dismiss_idle(&self.spool).await;
        }
        if self.ledger.steps().values().all(|record| record.supervisor().is_none()) {
            self.litter = self.ledger.cgroups().to_vec();
            self.remove_litter();
        }
    }
}
