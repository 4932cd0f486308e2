//! Work that nobody waits for: removing cgroups and spare supervisors, and stopping.

use super::Node;
use crate::agent::ledger::Entry;

impl Node {
    pub fn tidy(&mut self) {
        for cgroups in self.litter.drain(..) {
            if let Err(error) = cgroups.remove() {
                tracing::warn!("cannot remove a cgroup: {error}");
            }
        }
        // Nothing depends on this: a supervisor keeps its result, and a launch commits for itself.
        let _ = self.ledger.commit();
    }

    pub fn keep_house(&mut self) {
        self.report_load();
        self.remove_earlier_cgroups();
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
        self.tidy();
        if self.ledger.commit().is_ok() {
            self.pool.dismiss_idle(&self.spool).await;
        }
        if self.ledger.steps().values().all(|record| record.supervisor().is_none()) {
            self.litter = self.ledger.cgroups().to_vec();
            self.tidy();
        }
    }
}
