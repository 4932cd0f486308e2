//! Jobs that save themselves on a signal. Their tasks report to the controller, through the door.

use drover_model::{Fault, Phase, RunId, StepId, StepKey};
use drover_wire::agent::Report;
use drover_wire::checkpoint::CheckpointReport;

use super::Node;
use crate::supervisor::protocol::ToSupervisor;

impl Node {
    pub(super) fn ask_to_save(&self, run: RunId, number: u32, signal: u8, steps: &[StepId]) {
        for &step in steps {
            let key = StepKey { run, step };
            match self.running_steps(run).find(|&(running, _)| running == key) {
                Some((_, id)) => self.pool.send(id, ToSupervisor::AskToSave { number, signal }),
                // Its result, which says whether it saved, is on its way.
                None if self.ledger.steps().contains_key(&key) => {}
                None => self.report_unheard(Some(key), number),
            }
        }
    }

    /// `step` is none if it has ended meanwhile.
    pub(super) fn report_unheard(&self, step: Option<StepKey>, number: u32) {
        let Some(step) = step else { return };
        let error = Some(Fault::Unsupported.because(format!(
            "no process of step {step} handles the checkpoint signal, so none was sent; have the program install a handler"
        )));
        let report =
            CheckpointReport { run: step.run, number, phase: Phase::Signal, bytes: 0, error };
        self.report(Report::Checkpoint(report));
    }
}
