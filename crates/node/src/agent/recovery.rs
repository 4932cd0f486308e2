//! Finding what an earlier agent left, and ending what a dead supervisor left.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use drover_model::{PartProblem, PartResult, StepKey, Usage};
use drover_wire::frame::{self, FrameBuffer, FrameError};
use drover_wire::socket;

use super::ledger::Ledger;
use super::spool::{Spool, SupervisorId};
use super::{Error, machine};
use crate::proctrack::{
    self, Cgroup, Cgroups, Container, CpuTime, MemoryMeter, OpenFiles, Pid, Signal, Subreaper,
};
use crate::supervisor::protocol::{Purpose, Status, ToSupervisor, container_mark};

/// A supervisor never blocks, so one that is silent for this long has been stopped.
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);
const CLEAR_PATIENCE: Duration = Duration::from_secs(10);

/// Takes control of each supervisor that is alive, and removes the traces of the others.
pub fn take_over(spool: &Spool) -> io::Result<Vec<(SupervisorId, Status, UnixStream)>> {
    let mut asked = Vec::new();
    for id in spool.supervisors()? {
        match socket::connect(&spool.socket_of(id)) {
            Ok(control) => {
                let _ = frame::write(&control, &Purpose::TakeOver);
                asked.push((id, control));
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) =>
            {
                spool.remove_supervisor(id);
            }
            Err(error) => return Err(error),
        }
    }
    let answer = |(id, control): (SupervisorId, UnixStream)| {
        let _ = control.set_read_timeout(Some(ANSWER_PATIENCE));
        match FrameBuffer::default().read(Bytewise(&control)) {
            Ok(status) => Some(Ok((id, status, control))),
            // Counting it as dead would kill its job.
            Err(error @ (FrameError::Version(_) | FrameError::Malformed(_))) => {
                Some(Err(io::Error::other(format!(
                    "a supervisor of another release of Drover runs here ({error}); let that release finish its jobs"
                ))))
            }
            Err(error) => {
                tracing::warn!("a supervisor did not answer, and counts as dead: {error}");
                spool.remove_supervisor(id);
                None
            }
        }
    };
    asked.into_iter().filter_map(answer).collect()
}

pub fn end_steps(spool: &Spool) -> io::Result<Vec<Pid>> {
    let end = |(_, status, control): (SupervisorId, Status, UnixStream)| {
        let _ = frame::write(&control, &ToSupervisor::End(drover_model::Outcome::Requeued));
        Pid::from_raw(status.pid as i32)
    };
    Ok(take_over(spool)?.into_iter().filter_map(end).collect())
}

/// Leaves whatever follows a frame in the socket, for its next reader.
struct Bytewise<'a>(&'a UnixStream);

impl Read for Bytewise<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.take(1).read(buffer)
    }
}

/// The processes of a step whose supervisor is dead.
pub struct Remains {
    step: StepKey,
    job: Cgroups,
    cpu_before: CpuTime,
    mark: String,
    session: Option<Pid>,
}

impl Remains {
    /// `supervisor` is its pid, if it has only just died.
    pub fn new(spool: &Spool, ledger: &Ledger, step: StepKey, supervisor: Option<Pid>) -> Self {
        let (job, mark) = (ledger.cgroups_of(step.run), container_mark(&spool.tag(), step));
        Self { step, job, cpu_before: ledger.cpu_before(step), mark, session: supervisor }
    }

    /// Kills them. The error names those that are still there after `patience`.
    pub fn sweep(&self, patience: Duration) -> Result<PartResult, String> {
        let cgroups = self.job.of_step(self.step.step);
        let container: Option<Box<dyn Container>> = match cgroups.unified() {
            // Missing if the supervisor died before it had made it.
            Some(path) => Cgroup::open(path).ok().map(|cgroup| Box::new(cgroup) as _),
            None => Some(Box::new(Subreaper::abandoned(&self.mark, self.session))),
        };
        if let Some(container) = container {
            let _ = container.kill();
            if !container.wait_until_empty(patience).unwrap_or(true) {
                return Err(proctrack::describe_survivors(self.step, &*container));
            }
        }
        let meters = cgroups.memory().zip(self.job.memory());
        let kill = meters.and_then(|(step, job)| MemoryMeter::kill_with_supervisor(step, job));
        let time =
            cgroups.cpu_time(&OpenFiles::default()).unwrap_or_default().since(self.cpu_before);
        Ok(PartResult {
            usage: Usage { user_micros: time.user, system_micros: time.system, ..Usage::default() },
            problem: Some(kill.map_or(PartProblem::Lost, PartProblem::OutOfMemory)),
            ..PartResult::default()
        })
    }
}

/// The ledger stays, so that the next agent reports these steps as lost and starts none again.
pub fn clear(spool: &Spool) -> Result<(), Error> {
    let ledger = Ledger::load(spool.ledger(), &machine::boot_id()?)?;
    let supervisors = take_over(spool)?;
    crate::checkpoint::Sandboxes::recover(spool.sandboxes(), |_| false);
    for (_, _, control) in &supervisors {
        let _ = frame::write(control, &ToSupervisor::Quit);
    }
    for (id, status, mut control) in supervisors {
        control.set_read_timeout(Some(CLEAR_PATIENCE))?;
        let silent = io::copy(&mut control, &mut io::sink())
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if let Some(pid) = Pid::from_raw(status.pid as i32).filter(|_| silent) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        spool.remove_supervisor(id);
    }
    let running = ledger.steps().iter().filter(|(_, record)| record.supervisor().is_some());
    let sweeps =
        running.map(|(&step, _)| Remains::new(spool, &ledger, step, None).sweep(CLEAR_PATIENCE));
    let survivors: Vec<String> = sweeps.filter_map(Result::err).collect();
    crate::switch::Networks::recover(spool.networks(), |_| false);
    if !survivors.is_empty() {
        return Err(Error::Unkillable(survivors.join("; ")));
    }
    Ok(ledger.cgroups().iter().try_for_each(Cgroups::remove)?)
}
