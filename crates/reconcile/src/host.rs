//! All that reconciliation reads of a node and does to it.

use std::collections::BTreeMap;

use drover_model::{Bytes, NetworkHolder, Outcome, PartResult, RunId, StepKey};
use drover_wire::agent::{Launch, Report};
use drover_wire::checkpoint::CheckpointOrder;
use minicbor::{CborLen, Decode, Encode};

use crate::LeaseEnd;

/// Never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct SupervisorId(#[n(0)] pub u64);

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum StepRecord {
    #[n(0)]
    Running {
        #[n(0)]
        supervisor: SupervisorId,
        #[n(1)]
        ends_run: bool,
    },
    #[n(1)]
    Ended(#[n(0)] PartResult),
}

/// The steps that the node has accepted, and has not been told to forget.
pub type Steps = BTreeMap<StepKey, StepRecord>;

/// What a step's supervisor is told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Directive {
    Signal { signal: u8, tasks_only: bool },
    End(Outcome),
    SetSuspended(bool),
    Notify(Bytes),
    Lease(LeaseEnd),
    AskToSave { number: u32, signal: u8 },
}

pub trait Host {
    fn steps(&self) -> &Steps;
    fn runs(&self) -> Vec<RunId>;
    /// Why the run's steps are being ended, once they are.
    fn ending(&self, run: RunId) -> Option<&Outcome>;
    /// The first reason is kept.
    fn record_ending(&mut self, run: RunId, why: Outcome);
    /// Adds what only the agent knows, while the step still counts as running.
    fn complete_result(&mut self, step: StepKey, result: &mut PartResult);
    fn record_result(&mut self, step: StepKey, result: PartResult);
    /// For a step that has no process, and whose cgroups can go unless it is `to_be_launched`.
    fn forget_step(&mut self, step: StepKey, to_be_launched: bool);
    fn forget_run(&mut self, run: RunId);

    /// Dropped before the welcome, so that what follows it is in order.
    fn report(&mut self, report: Report);
    /// `seconds` is none when the lease is lifted.
    fn hold_lease(&mut self, end: LeaseEnd, seconds: Option<u32>);

    /// Puts the step in the ledger's file and then starts it, or keeps it for after the prolog.
    fn start(&mut self, launch: Box<Launch>) -> Result<(), String>;
    /// A supervisor holds its step until the output is delivered, which may be after the result.
    fn holder_of(&self, step: StepKey) -> Option<SupervisorId>;
    fn tell(&mut self, supervisor: SupervisorId, directive: Directive);
    /// Kills what a dead supervisor left. Leads to [`crate::finish_step`].
    fn sweep(&mut self, step: StepKey);

    /// The run's own, and its steps'.
    fn tables_of(&self, run: RunId) -> Vec<NetworkHolder>;
    fn has_table(&self, holder: NetworkHolder) -> bool;
    /// Safe to repeat. Leads to [`crate::unloaded`].
    fn unload(&mut self, holder: NetworkHolder);

    fn checkpoint(&mut self, order: CheckpointOrder);
    fn end_sandbox(&mut self, run: RunId, at_once: bool);
    /// Says whether it is gone already. If not, this leads to [`crate::report_if_cleared`].
    fn close_sandbox(&mut self, run: RunId) -> bool;

    fn is_in_prolog(&self, run: RunId) -> bool;
    /// Starts the epilog if it is due. Says whether the run's scripts are over. If not, this leads
    /// to [`crate::report_if_cleared`].
    fn finish_scripts(&mut self, run: RunId) -> bool;

    fn is_running(&self, step: StepKey) -> bool {
        self.steps().get(&step).is_some_and(|record| record.supervisor().is_some())
    }

    fn running_steps(&self, run: RunId) -> Vec<(StepKey, SupervisorId)> {
        let steps = steps_of(self.steps(), run);
        steps.filter_map(|(step, record)| Some((step, record.supervisor()?))).collect()
    }
}

pub fn steps_of(steps: &Steps, run: RunId) -> impl Iterator<Item = (StepKey, &StepRecord)> {
    steps.range(run.steps()).map(|(&step, record)| (step, record))
}

impl StepRecord {
    pub fn supervisor(&self) -> Option<SupervisorId> {
        match self {
            Self::Running { supervisor, .. } => Some(*supervisor),
            Self::Ended(_) => None,
        }
    }
}
