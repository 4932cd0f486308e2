//! Results that a guest agent keeps to itself for a moment.
//!
//! When an allocation ends, its owner signals every process in it, in no order. A script may then
//! die before the agent does, and would be recorded as failed, never to run again. A result that was
//! never reported leaves the job to be requeued.

use std::time::Duration;

use drover_model::{PartProblem, PartResult, RunId, StepId, StepKey};
use drover_wire::agent::Report;

use super::Node;
use crate::agent::Event;

/// For a script that died of SIGKILL or SIGTERM, or whose last command did.
const AFTER_SIGNAL: Duration = Duration::from_secs(2);
const SIGNAL_STATUSES: [u8; 2] = [128 + libc::SIGKILL as u8, 128 + libc::SIGTERM as u8];
/// Any other failure may be a handler's answer to one. It is short, as the job keeps its CPUs.
const AFTER_FAILURE: Duration = Duration::from_millis(250);

impl Node {
    pub(super) fn doubt(&mut self, step: StepKey, result: &PartResult) {
        let was_ordered = self.ledger.runs().get(&step.run).is_none_or(|run| run.ending.is_some());
        if !self.config.is_guest || step.step != StepId::Batch || was_ordered {
            return;
        }
        let status = result.tasks.first().map(|task| task.exit.status());
        let time = match (status, &result.problem) {
            (Some(0), None) => return,
            (_, Some(PartProblem::Lost)) => AFTER_SIGNAL,
            (Some(status), _) if SIGNAL_STATUSES.contains(&status) => AFTER_SIGNAL,
            _ => AFTER_FAILURE,
        };
        self.doubted.insert(step.run);
        let events = self.events.clone();
        tokio::spawn(async move {
            tokio::time::sleep(time).await;
            let _ = events.send(Event::Believed(step.run));
        });
    }

    pub(super) fn is_doubted(&self, report: &Report) -> bool {
        match report {
            Report::StepEnded { step: StepKey { run, .. }, .. } | Report::RunCleared(run) => {
                self.doubted.contains(run)
            }
            _ => false,
        }
    }

    pub(super) fn believe(&mut self, run: RunId) {
        self.doubted.remove(&run);
        self.ledger.steps_of(run).for_each(|(step, _)| self.report_if_ended(step));
        self.report_if_cleared(run);
    }
}
