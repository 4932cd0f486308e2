//! The files of other jobs, which a rollback must not cut. A node sees only its own processes.

use std::collections::BTreeSet;

use drover_model::file_pattern::{self, Place};
use drover_model::{Bytes, Job, JobId, JobKind, Phase, StepId, Timestamp};

use crate::Cluster;

/// What one order may carry of paths. Those of the same owner and directory come first.
const MOST_BYTES: usize = 256 << 10;

fn has_run_since(job: &Job, time: Timestamp) -> bool {
    let is_recent = job.run().is_some() && job.ending().is_none_or(|ending| ending.at >= time);
    // An attempt is submitted when the one before it ends.
    is_recent || job.attempt > 0 && job.submitted >= time
}

/// A name that holds the job's id is left out: it is no other job's.
fn common_outputs(job: &Job) -> impl Iterator<Item = Bytes> {
    let node = job.nodes().next().map_or("", |node| &**job.inner_name(node));
    let place = Place { step: StepId::Batch, node, node_id: 0, rank: 0 };
    let is_own = |pattern: &[u8]| {
        let uses = |letters: &[u8]| file_pattern::uses_any(pattern, letters);
        uses(b"jJ") || uses(b"A") && uses(b"a")
    };
    let patterns = job.spec.stdout.iter().chain(&job.spec.stderr);
    patterns.filter(move |pattern| !is_own(pattern)).map(move |pattern| {
        job.spec.work_dir.as_path().join(file_pattern::expand(pattern, job, place).as_path()).into()
    })
}

impl Cluster {
    /// Empty unless the job is about to be rolled back.
    pub(super) fn outputs_to_spare(&self, id: JobId) -> Vec<Bytes> {
        let is_restoring = self.progress(id).is_some_and(|now| now.phase == Phase::Restore);
        let record = self.checkpoints.get(id).filter(|_| is_restoring);
        let Some(image) = record.and_then(|record| record.images.last()) else { return Vec::new() };
        let job = &self.jobs[id];
        let is_writer = |other: &&Job| {
            other.id != id && other.spec.kind == JobKind::Batch && has_run_since(other, image.taken)
        };
        let mut outputs = BTreeSet::new();
        for other in self.jobs.iter().filter(is_writer) {
            let distance =
                (other.owner.uid != job.owner.uid, other.spec.work_dir != job.spec.work_dir);
            outputs.extend(common_outputs(other).map(|path| (distance, path)));
        }
        let mut bytes = 0;
        let fits = |path: &Bytes| {
            bytes += path.len();
            bytes <= MOST_BYTES
        };
        outputs.into_iter().map(|(_, path)| path).take_while(fits).collect()
    }
}
