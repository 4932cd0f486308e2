//! An inner supervisor: one that runs a single step inside a sandbox, as the job's owner, and is
//! saved with the job.
//!
//! Nobody calls it. It calls the step's pooled supervisor, which plays the agent on that
//! connection, so after a restore it has only to call again.

use std::fs::DirBuilder;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::{Duration, Instant};

use drover_model::StepId;

use super::Supervisor;
use crate::checkpoint::sandbox;

const CALL_AGAIN: Duration = Duration::from_millis(20);

/// Where the pooled supervisor listens, in the job's network namespace.
pub(super) fn address(step: StepId) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("drover-step-{step}"))
}

pub fn serve(step: StepId) -> io::Result<()> {
    let directory = sandbox::directory_of(step);
    DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    let supervisor = Supervisor::new(directory, Some(address(step)?))?;
    // It is in the step's cgroup, and signals to that are meant for the tasks.
    crate::own_process::block_signals();
    supervisor.run()
}

impl Supervisor {
    pub(super) fn call_out(&mut self) {
        match self.way_out.as_ref().map(UnixStream::connect_addr) {
            Some(Ok(socket)) => self.greet(socket),
            // The step was withdrawn. If not, it is summoned again.
            _ => self.quitting |= self.status.step.is_none(),
        }
    }

    /// Calls if it has no connection, and says when to look again.
    pub(super) fn keep_in_touch(&mut self) -> Option<Instant> {
        if self.way_out.is_none() || self.agent.is_some() || !self.callers.is_empty() {
            return None;
        }
        self.call_out();
        Some(Instant::now() + CALL_AGAIN)
    }
}
