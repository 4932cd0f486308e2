//! Removing the images of jobs that can never run again. Such a job's record is kept until a node
//! says that they are gone, since an order may be lost.

use drover_model::{Checkpoints, EVERY_IMAGE, JobId, NodeName, RunId};

use crate::{CheckpointCommand, Cluster, NodeCommand};

impl Cluster {
    pub(crate) fn forget_checkpoints(&mut self, id: JobId) {
        self.checkpoints.orphans.extend(self.checkpoints.get(id).map(|record| record.job));
    }

    pub(crate) fn remove_orphaned_images(&mut self) {
        if self.checkpoints.orphans.is_empty() {
            return;
        }
        let helper = self.node_for_images(None);
        for job in std::mem::take(&mut self.checkpoints.orphans) {
            let record = self.checkpoints.get(job);
            let Some(directory) = record.and_then(|record| record.directory.clone()) else {
                self.checkpoints.remove(job);
                continue;
            };
            if !record.is_some_and(Checkpoints::is_orphan) {
                self.checkpoints.edit(job, |record| {
                    (record.last_number, record.images) = (EVERY_IMAGE, Vec::new())
                });
            }
            let Some(node) = &helper else {
                self.checkpoints.orphans.push(job);
                continue;
            };
            let (run, number) = (RunId { job, attempt: 0 }, EVERY_IMAGE);
            let command = CheckpointCommand::Prune { keep: Vec::new() };
            self.outbox.command(node, NodeCommand::Checkpoint { run, number, directory, command });
            self.checkpoints.removals.insert(job, node.clone());
        }
    }

    pub fn images_removed(&mut self, node: &NodeName, job: JobId) {
        if self.checkpoints.removals.get(&job) == Some(node) {
            self.checkpoints.removals.remove(&job);
            self.checkpoints.remove(job);
        }
    }
}
