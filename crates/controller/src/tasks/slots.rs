//! A job's slots, which are the lines of its node file and TM's node ids.

use std::fmt::Write;

use drover_model::{Bytes, Job, NodeShare, Refusal, RefusalKind, SaveMethod};
use drover_wire::task::{Outline, SlotGroup};

use crate::engine::Engine;

/// Of the slot's node, in the job's allocation.
pub fn position(job: &Job, slot: u32) -> Result<usize, Refusal> {
    let mut so_far = 0;
    let reaches_it = |share: &NodeShare| {
        so_far += u64::from(job.pbs_slots_of(share));
        so_far > slot.into()
    };
    job.allocation().iter().position(reaches_it).ok_or_else(|| {
        RefusalKind::UnknownNode.because(format!(
            "job {} has no slot {slot}; they are the lines of $PBS_NODEFILE, counted from 0",
            job.reference()
        ))
    })
}

impl Engine {
    pub(super) fn outline(&self, job: &Job) -> Outline {
        let group = |share: &NodeShare| SlotGroup {
            node: job.inner_name(&share.node).clone(),
            host: self
                .cluster
                .node(&share.node)
                .map(|node| node.facts.host.clone())
                .unwrap_or_default(),
            slots: job.pbs_slots_of(share),
        };
        Outline {
            job: job.id,
            owner_uid: job.owner.uid,
            is_sandboxed: job.save_method() == Some(SaveMethod::Transparent),
            nodes: job.allocation().iter().map(group).collect(),
        }
    }

    /// What `uname -snrm` would say, a colon, and the job's resources.
    pub(super) fn describe_slot(&self, job: &Job, slot: u32) -> Result<Bytes, Refusal> {
        let shares = job.allocation();
        let node = &shares[position(job, slot)?].node;
        let record = self.cluster.node(node).ok_or_else(|| {
            RefusalKind::UnknownNode.because(format!("node {node} has left the cluster"))
        })?;
        let facts = &record.facts;
        let kernel = facts.kernel.strip_prefix("Linux ").unwrap_or(&facts.kernel);
        let cpus: u64 = shares.iter().map(|share| u64::from(share.cpus.len())).sum();
        let memory: u64 = shares.iter().map(|share| share.memory_mb).sum();
        let mut text = format!(
            "Linux {} {kernel} {}:mem={memory}mb,ncpus={cpus},nodect={}",
            job.inner_name(node),
            facts.architecture,
            shares.len()
        );
        if let Some(limit) = job.time_limit.seconds() {
            let (hours, minutes, seconds) = (limit / 3600, limit / 60 % 60, limit % 60);
            let _ = write!(text, ",walltime={hours:02}:{minutes:02}:{seconds:02}");
        }
        Ok(text.into())
    }
}
