//! Saves and restores: what nodes are told and answer, and what commands ask.
//!
//! A save is `Freeze`, `Dump`, `Flush` and `Seal`; a restore is `Restore` and `Resume`. Each phase
//! begins once every node has answered the one before. An order that has no answer yet is repeated
//! whenever its node connects, so a node need not repeat its reports unasked. It must answer a
//! repeated order, if only with `Fault::Interrupted` because a new agent has lost track of it.
//!
//! `EndRun` kills a run that stands frozen for a save or a restore without thawing it, and
//! `SetSuspended` does not thaw it.

use drover_model::{
    Bytes, CheckpointError, CheckpointOperation, Checkpoints, Job, JobRef, Phase, Refusal, RunId,
    StepId,
};
use minicbor::{CborLen, Decode, Encode};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct CheckpointOrder {
    #[n(0)]
    pub run: RunId,
    /// The save's own, or that of the image to restore.
    #[n(1)]
    pub number: u32,
    /// The job's, below the configured one. It holds an image under each number.
    #[n(2)]
    pub directory: Bytes,
    #[n(3)]
    pub task: CheckpointTask,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum CheckpointTask {
    /// Goes to every node of the run, also one on which it has started nothing. No step is launched
    /// from here until `Continue`.
    #[n(0)]
    Freeze(#[n(0)] Box<Job>),
    /// Writes this node's part of the image, not yet to stable storage. Each step of the run that
    /// is not in the image has been reported as ended before this is answered.
    #[n(1)]
    Dump,
    /// Checksums this node's part and puts it on stable storage. The answer gives its size. The
    /// job may already be running again, or even have ended.
    #[n(2)]
    Flush,
    /// For the first node: writes the manifest, with the encoded `Image` in it, to stable storage.
    #[n(3)]
    Seal {
        #[n(0)]
        nodes: u32,
        #[n(1)]
        record: Bytes,
    },
    /// Unlocks and thaws, giving up a `Freeze` or `Dump` of this or an earlier number that is under
    /// way. It may come at any time, and for a run that is not frozen. Not answered.
    #[n(4)]
    Continue,
    /// Removes the images, whole or not, that are numbered up to `number` and not in `keep`, and the
    /// directory if that leaves it empty. The node need not know the run. Answered only if it is
    /// the last.
    #[n(5)]
    Prune {
        #[n(0)]
        keep: Vec<u32>,
    },
    /// Verifies this node's part, restores it and holds it still. `saved` is the run that was saved.
    /// The node's position is that in the job's allocation.
    #[n(6)]
    Restore {
        #[n(0)]
        job: Box<Job>,
        #[n(1)]
        saved: RunId,
        /// The output files of other jobs that have run since the save, which must not be cut.
        #[n(2)]
        others_outputs: Vec<Bytes>,
    },
    /// Follows an ordinary `Launch`, under the new run, of each part that had not ended.
    #[n(7)]
    Resume,
    /// Asks these steps to save themselves. Answered only if some step has no process that handles
    /// the signal.
    #[n(8)]
    Signal {
        #[n(0)]
        signal: u8,
        #[n(1)]
        steps: Vec<StepId>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct CheckpointReport {
    #[n(0)]
    pub run: RunId,
    #[n(1)]
    pub number: u32,
    #[n(2)]
    pub phase: Phase,
    /// For `Flush`.
    #[n(3)]
    pub bytes: u64,
    /// The controller fills in the node.
    #[n(4)]
    pub error: Option<CheckpointError>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct CheckpointRequest {
    #[n(0)]
    pub job: JobRef,
    #[n(1)]
    pub step: Option<StepId>,
    #[n(2)]
    pub operation: CheckpointOperation,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct CheckpointStatus {
    #[n(0)]
    pub job: Job,
    #[n(1)]
    pub record: Checkpoints,
    /// Why a save that was asked for now would be refused.
    #[n(2)]
    pub obstacle: Option<Refusal>,
}

impl CheckpointOrder {
    /// Whether it removes all images of a job that can never run again.
    pub fn is_last_prune(&self) -> bool {
        matches!(self.task, CheckpointTask::Prune { .. })
            && self.number == drover_model::EVERY_IMAGE
    }
}
