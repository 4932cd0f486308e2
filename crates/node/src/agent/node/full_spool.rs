//! A spool with no room. It is the node's fault, so it drains the node and fails no batch job, and
//! the agent goes on serving the steps that it has.

use std::io::{self, ErrorKind};

use drover_model::{PartProblem, PartResult, StepId, StepKey};
use drover_wire::agent::Report;
use rustix::io::Errno;

use super::Node;

/// Room for an ordinary job's script and records.
const TRIAL_BYTES: usize = 64 << 10;

impl Node {
    /// No step can start until the ledger is written, so an agent can start without that.
    pub(super) fn begin_ledger(&mut self) -> io::Result<()> {
        match self.ledger.commit() {
            Err(error)
                if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
            {
                self.note_full_spool(&error);
                Ok(())
            }
            result => result,
        }
    }

    pub(super) fn blame_spool(&mut self, step: StepKey, result: &mut PartResult) {
        let Some(PartProblem::LaunchFailed(problem)) = &result.problem else { return };
        // There may be room again by now.
        let was_full = problem.contains(&*self.spool.path().to_string_lossy())
            && [Errno::NOSPC, Errno::DQUOT]
                .iter()
                .any(|errno| problem.contains(&errno.to_string()));
        let is_full = self.try_spool().inspect_err(|error| self.note_full_spool(error)).is_err();
        // Either ends the job, which a lost part has requeued.
        if (was_full || is_full) && (step.step == StepId::Batch || result.lacked_network) {
            result.problem = Some(PartProblem::Lost);
        }
    }

    fn note_full_spool(&mut self, error: &io::Error) {
        self.spool_trouble = Some(format!("Cannot write the spool {error}"));
        self.report_full_spool();
    }

    /// The controller ends such a drain whenever the node connects.
    pub(super) fn report_full_spool(&self) {
        if self.spool_trouble.is_some() {
            self.send_report(Report::Spool(self.spool_trouble.clone()));
        }
    }

    pub(super) fn look_for_room(&mut self) {
        if self.spool_trouble.is_some() && self.try_spool().is_ok() {
            self.spool_trouble = None;
            self.send_report(Report::Spool(None));
        }
    }

    fn try_spool(&self) -> io::Result<()> {
        let (spool, trial) = (self.spool.path(), self.spool.path().join("trial"));
        let written = std::fs::write(&trial, vec![0; TRIAL_BYTES]).map_err(crate::at_path(spool));
        let _ = std::fs::remove_file(trial);
        written
    }
}
