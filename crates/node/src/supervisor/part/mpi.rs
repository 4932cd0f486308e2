//! The part's dealings with its MPI service: starting the PMIx server, and ending the step when
//! its ranks cannot go on.

use std::io;
use std::time::{Duration, Instant};

use drover_model::Abort;
use drover_wire::stream::NodeRoute;

use super::Part;
use crate::pmi::{End, Failure};
use crate::supervisor::connection::Connection;
use crate::supervisor::protocol::{FromSupervisor, Purpose};
use crate::supervisor::spawn::Role;
use crate::supervisor::{Tools, messages};

/// A rank that aborts gets this long to write its last lines and exit by itself.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// The other nodes are told only when this one is empty, so SIGKILL comes soon.
const ABORT_GRACE: Duration = Duration::from_secs(2);

impl Part {
    pub fn adopt_link(&mut self, end: End, index: usize, link: Connection) {
        let step = self.assignment.launch.step.key;
        let purpose = match end {
            End::To(to) => Purpose::SendLetters { step, to },
            End::From(from) => Purpose::TakeLetters { step, from },
        };
        if let Some(link) = self.pass_caller_inward(purpose, link)
            && let Some(pmi) = &mut self.pmi
        {
            pmi.adopt_link(end, index, link);
        }
    }

    pub fn located(&mut self, node_id: u32, route: NodeRoute) {
        if let Some(pmi) = &mut self.pmi {
            pmi.located(node_id, route);
        }
    }

    pub(super) fn start_pmix(&mut self, tools: &mut Tools) {
        let Some((pmi, launcher)) = self.pmi.as_mut().zip(self.launcher.as_ref()) else { return };
        let mut start = || {
            if let Some(ends) = pmi.summon_pmix(&tools.poller, &self.assignment)? {
                let child =
                    launcher.start_pmix(tools, &self.assignment, &mut *self.container, &ends)?;
                self.children.insert(child.pid.as_raw_pid(), (Role::Pmix, child));
            }
            io::Result::Ok(())
        };
        if let Err(error) = start() {
            self.pmix_did_not_start(error);
        }
    }

    pub(super) fn pmix_did_not_start(&mut self, cause: impl std::fmt::Display) {
        if let Some(pmi) = &mut self.pmi {
            pmi.require(Err(format!("the PMIx server could not be started: {cause}")));
        }
    }

    /// The service outlasts the tasks for as long as other nodes need it, and an order to end for
    /// as long as the tasks live: they may catch the signal and finalize.
    pub(super) fn advance_mpi(
        &mut self,
        tools: &Tools,
        now: Instant,
        news: &mut Vec<FromSupervisor>,
    ) {
        let Some(pmi) = &mut self.pmi else { return };
        let (failure, is_settled) = (pmi.advance(now, news), pmi.is_settled());
        if let Some(Failure { cause, message }) = failure.filter(|_| !self.is_ending()) {
            let line = format_args!("{}: {message}; ending the step", self.node);
            self.note(tools, 0, &messages::error_line(line));
            self.abort = Some(Abort { at: crate::now(), cause });
            self.stop_launching();
            self.escalation.terminate_by(now + LAST_WORDS);
            self.escalation.kill_by(now + ABORT_GRACE);
        }
        if self.phase == super::Phase::Running
            && self.living_tasks == 0
            && (is_settled || self.is_ending())
        {
            self.pmi = None;
        }
    }

    fn is_ending(&self) -> bool {
        self.told_to_end
            || self.abort.is_some()
            || self.problem.is_some()
            || self.escalation.has_killed()
    }
}
