//! Results that a guest agent keeps to itself for a moment.
//!
//! When an allocation ends, its owner signals every process in it, in no order. A script may then
//! die before the agent does, or see its last command killed and exit with 0, and would never run
//! again. A result that was never reported leaves the job to be requeued.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use drover_model::{PartProblem, PartResult, RunId, StepId, StepKey};
use drover_reconcile::{report_if_cleared, report_if_ended, steps_of};
use drover_wire::agent::Report;

use super::Node;
use crate::agent::Event;

/// By when the agent would have had its own signal.
const LONGEST: Duration = Duration::from_secs(2);
/// Of a script that died of SIGKILL or SIGTERM, or whose last command did.
const SIGNAL_STATUSES: [u8; 2] = [128 + libc::SIGKILL as u8, 128 + libc::SIGTERM as u8];
/// Any other failure may be a handler's answer to one. It is short, as the job keeps its CPUs.
const AFTER_FAILURE: Duration = Duration::from_millis(250);
/// Any result waits for this fraction of the time that the job ran, which bounds what is wasted.
const SHARE_OF_RUN: u32 = 20;
/// Timers are no finer.
const SHORTEST: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Doubts {
    started: HashMap<StepKey, Instant>,
    held: HashSet<RunId>,
    /// Slurm sends SIGCONT to every process before it sends SIGTERM to any.
    pub last_continued: Option<Instant>,
}

impl Doubts {
    fn time_to_hold(&self, result: &PartResult, ran: Duration) -> Duration {
        let least = match (result.tasks.first().map(|task| task.exit.status()), &result.problem) {
            _ if self.last_continued.is_some_and(|at| at.elapsed() < LONGEST) => LONGEST,
            (Some(0), None) => Duration::ZERO,
            (_, Some(PartProblem::Lost)) => LONGEST,
            (Some(status), _) if SIGNAL_STATUSES.contains(&status) => LONGEST,
            _ => AFTER_FAILURE,
        };
        (ran / SHARE_OF_RUN).clamp(least, LONGEST)
    }

    pub fn holds(&self, report: &Report) -> bool {
        match report {
            Report::StepEnded { step: StepKey { run, .. }, .. } | Report::RunCleared(run) => {
                self.held.contains(run)
            }
            _ => false,
        }
    }
}

impl Node {
    pub(super) fn note_start(&mut self, step: StepKey) {
        if self.config.is_guest && step.step == StepId::Batch {
            self.doubts.started.insert(step, Instant::now());
        }
    }

    pub(super) fn doubt(&mut self, step: StepKey, result: &PartResult) {
        let Some(started) = self.doubts.started.remove(&step) else { return };
        let was_ordered = self.ledger.runs().get(&step.run).is_none_or(|run| run.ending.is_some());
        let time = self.doubts.time_to_hold(result, started.elapsed());
        if was_ordered || time < SHORTEST {
            return;
        }
        self.doubts.held.insert(step.run);
        let events = self.events.clone();
        tokio::spawn(async move {
            tokio::time::sleep(time).await;
            let _ = events.send(Event::Believed(step.run));
        });
    }

    pub(super) fn believe(&mut self, run: RunId) {
        self.doubts.held.remove(&run);
        let steps: Vec<_> = steps_of(self.ledger.steps(), run).map(|(step, _)| step).collect();
        steps.into_iter().for_each(|step| report_if_ended(self, step));
        report_if_cleared(self, run);
    }
}
