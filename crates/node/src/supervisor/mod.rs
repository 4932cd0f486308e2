//! The supervisor: a small process with one thread that runs one step's part on a node at a time.
//!
//! It owns the part's container, its tasks' input and output, and their exit records. It sleeps
//! only in its poller, never touches a path that a user named, and outlives its agent: it keeps
//! its last result until it is given new work, so a later agent can always ask for it.

mod accounting;
pub(crate) mod connection;
mod escalation;
pub(crate) mod inner;
mod launch;
mod messages;
mod node_file;
mod numbered;
mod part;
pub(crate) mod poller;
mod prepare;
mod process;
pub(crate) mod protocol;
mod proxy;
mod quarters;
mod script;
mod spawn;
mod splice;
mod stdio;
mod variables;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use connection::Connection;
use drover_model::StepKey;
use drover_wire::frame::FrameError;
use part::{Kept, Part};
use poller::{EventFlags, Poller, Source, Watched};
use protocol::{FromSupervisor, Purpose, Status, ToSupervisor};
use script::ScriptFile;
use spawn::Spawner;

use crate::own_process;
use crate::pmi::End;

/// The binary's hidden first argument. The supervisor's directory follows, and its listening
/// socket, which lies in that directory, is its standard input.
pub const COMMAND: &str = "__supervisor";

/// How often a supervisor with no agent and no work checks that its node has not been deleted.
const ORPHAN_CHECK: Duration = Duration::from_secs(20);

pub fn main() -> ExitCode {
    let directory = std::env::args_os().nth(2).map(PathBuf::from);
    let directory = directory.ok_or_else(|| io::Error::other("only an agent starts a supervisor"));
    let supervisor = directory.and_then(|directory| Supervisor::new(directory, None));
    own_process::exit_code("supervisor", supervisor.and_then(Supervisor::run))
}

fn log(message: impl std::fmt::Display) {
    own_process::log("supervisor", message);
}

/// What every part that this supervisor runs makes use of.
struct Tools {
    directory: PathBuf,
    poller: Poller,
    spawner: Spawner,
    script: ScriptFile,
    null: OwnedFd,
    limits: process::Limits,
}

struct Supervisor {
    tools: Tools,
    listener: Option<Watched<UnixListener>>,
    /// Whom an inner supervisor calls, in place of listening.
    way_out: Option<SocketAddr>,
    /// The tokens of the samples asked for in this turn.
    samples: Vec<u64>,
    child_signals: Watched<OwnedFd>,
    own_peak: process::OwnPeak,
    _child_reports: Watched<OwnedFd>,
    callers: HashMap<usize, Connection>,
    calls: usize,
    agent: Option<Connection>,
    /// A client that has overtaken the order to start its step.
    early_client: Option<(StepKey, Connection)>,
    part: Option<Part>,
    /// The last part's cgroups, if the next may have them.
    kept: Option<Kept>,
    status: Status,
    quitting: bool,
}

impl Supervisor {
    fn new(directory: PathBuf, way_out: Option<SocketAddr>) -> io::Result<Self> {
        let (child_signals, limits) = process::become_supervisor()?;
        let (poller, spawner) = (Poller::new()?, Spawner::new()?);
        let listen = || {
            let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
            listener.local_addr()?;
            listener.set_nonblocking(true)?;
            poller.watch(listener, Source::Listener, 0).wanting(EventFlags::IN)
        };
        let reports = spawner.reports().try_clone_to_owned()?;
        Ok(Self {
            listener: way_out.is_none().then(listen).transpose()?,
            way_out,
            samples: Vec::new(),
            child_signals: poller
                .watch(child_signals, Source::Children, 0)
                .wanting(EventFlags::IN)?,
            _child_reports: poller
                .watch(reports, Source::ChildReports, 0)
                .wanting(EventFlags::IN)?,
            tools: Tools {
                poller,
                spawner,
                script: ScriptFile::new(&directory),
                null: std::fs::File::options().read(true).write(true).open("/dev/null")?.into(),
                limits,
                directory,
            },
            own_peak: process::OwnPeak::default(),
            callers: HashMap::new(),
            calls: 0,
            agent: None,
            early_client: None,
            part: None,
            kept: None,
            status: Status { pid: std::process::id(), ..Status::default() },
            quitting: false,
        })
    }

    fn run(mut self) -> io::Result<()> {
        while !(self.quitting && self.part.is_none()) {
            let call_at = self.keep_in_touch();
            let is_orphan = self.part.is_none() && self.agent.is_none();
            let deadline = match &self.part {
                Some(part) => part.deadline(),
                None => is_orphan.then(|| Instant::now() + ORPHAN_CHECK),
            };
            let deadline = deadline.into_iter().chain(call_at).min();
            let events = self.tools.poller.wait(deadline)?;
            if events.is_empty() && is_orphan && !self.tools.directory.exists() {
                break;
            }
            for (source, index) in events {
                self.handle(source, index);
            }
            self.advance()?;
        }
        Ok(())
    }

    fn handle(&mut self, source: Source, index: usize) {
        match source {
            Source::Listener => self.accept(),
            Source::Caller => self.identify(index),
            Source::Agent => drop(self.hear_agent()),
            Source::Children => {
                process::acknowledge_signals(&self.child_signals);
                while let Some(death) = process::reap(&mut self.own_peak) {
                    if let Some(part) = &mut self.part {
                        part.child_died(&mut self.tools, death);
                    }
                }
            }
            _ => match &mut self.part {
                Some(part) => part.handle(&mut self.tools, source, index),
                None => drop(self.tools.spawner.take_reports()),
            },
        }
    }

    fn advance(&mut self) -> io::Result<()> {
        let mut news = Vec::new();
        if let Some(part) = &mut self.part {
            part.advance(&mut self.tools, &mut news);
        }
        // Freed only after the agent has been told.
        let mut spent = self.part.take_if(|part| part.is_spent());
        if let Some((kept, time)) = spent.as_mut().and_then(Part::vacate) {
            self.kept = Some(kept);
            news.push(FromSupervisor::Reusable(time));
        }
        news.extend(spent.as_ref().map(|_| FromSupervisor::Idle));
        // After any result that is due, which a save relies on.
        let is_waiting = self.part.as_ref().is_some_and(Part::is_about_to_report);
        for token in self.samples.extract_if(.., |_| !is_waiting) {
            news.push(FromSupervisor::Sampled {
                token,
                sample: self.part.as_mut().and_then(Part::sample),
            });
        }
        for message in news {
            if let Some(agent) = &mut self.agent {
                agent.send(&message);
            }
            match message {
                FromSupervisor::Ended(result) => self.status.result = Some(result),
                FromSupervisor::Unkillable(reason) => self.status.unkillable = Some(reason),
                FromSupervisor::Idle => self.status.busy = false,
                FromSupervisor::CannotSave(_)
                | FromSupervisor::Reusable(_)
                | FromSupervisor::Sampled { .. }
                | FromSupervisor::Dial { .. }
                | FromSupervisor::Locate(_) => {}
            }
        }
        self.agent.as_mut().map_or(Ok(()), Connection::flush)
    }

    fn accept(&mut self) {
        if let Some(Ok((socket, _))) = self.listener.as_ref().map(|listener| listener.accept()) {
            self.greet(socket);
        }
    }

    fn greet(&mut self, socket: UnixStream) {
        self.calls += 1;
        match Connection::new(&self.tools.poller, socket, self.calls) {
            Ok(connection) => {
                self.callers.insert(self.calls, connection);
                self.identify(self.calls);
            }
            Err(error) => log(format_args!("cannot take a connection: {error}")),
        }
    }

    fn identify(&mut self, index: usize) {
        let Some(mut caller) = self.callers.remove(&index) else { return };
        match caller.fill().and_then(|_| caller.take()) {
            Ok(None) => drop(self.callers.insert(index, caller)),
            Ok(Some(Purpose::Attach(step))) => {
                self.early_client = Some((step, caller));
                self.admit_client();
            }
            Ok(Some(Purpose::SendLetters { step, to })) => {
                self.admit_link(step, End::To(to), index, caller)
            }
            Ok(Some(Purpose::TakeLetters { step, from })) => {
                self.admit_link(step, End::From(from), index, caller)
            }
            Ok(Some(purpose)) => {
                // The last agent's orders count, or the new one would have a step started again.
                while self.hear_agent() {}
                if purpose == Purpose::TakeOver {
                    self.status.lease = self.part.as_ref().and_then(Part::lease);
                    caller.send(&self.status);
                }
                self.agent = caller.reassign(Source::Agent).is_ok().then_some(caller);
                self.hear_agent();
            }
            Err(_) => {}
        }
    }

    /// One that has overtaken the order to start its step is dropped, and dialled again.
    fn admit_link(&mut self, step: StepKey, end: End, index: usize, link: Connection) {
        let is_current = self.status.step.is_some_and(|(current, _)| current == step);
        if let Some(part) = self.part.as_mut().filter(|_| is_current) {
            part.adopt_link(end, index, link);
        }
    }

    fn admit_client(&mut self) {
        let current = self.status.step.map(|(step, _)| step);
        if let Some((_, client)) = self.early_client.take_if(|(step, _)| Some(*step) == current)
            && let Some(part) = &mut self.part
        {
            part.attach(client);
        }
    }

    /// Reads once and obeys. Says whether there may be more.
    fn hear_agent(&mut self) -> bool {
        let Some(mut agent) = self.agent.take() else { return false };
        let filled = agent.fill();
        let heard = loop {
            match agent.take() {
                Ok(Some(order)) => self.obey(order, &mut agent),
                Ok(None) => break filled,
                Err(error) => break Err(error),
            }
        };
        match &heard {
            Ok(_) => self.agent = Some(agent),
            Err(FrameError::Io(_) | FrameError::Closed) => {}
            Err(error) => log(format_args!("cannot understand the agent: {error}")),
        }
        heard.unwrap_or(false)
    }

    fn obey(&mut self, order: ToSupervisor, agent: &mut Connection) {
        let order = match &mut self.part {
            Some(part) => part.pass_order_inward(order),
            None => Some(order),
        };
        let Some(order) = order else { return };
        let tools = &mut self.tools;
        self.quitting |= order == ToSupervisor::Quit;
        match (order, &mut self.part) {
            (ToSupervisor::Start(assignment), None) => {
                let step = Some((assignment.launch.step.key, assignment.launch.secret));
                self.status =
                    Status { pid: self.status.pid, step, busy: true, ..Status::default() };
                self.part = Some(Part::start(tools, *assignment, self.kept.take()));
                self.admit_client();
                self.early_client = None;
            }
            (ToSupervisor::Sample(token), _) => self.samples.push(token),
            (ToSupervisor::CallBack, _) => self.call_out(),
            (ToSupervisor::Signal { signal, tasks_only }, Some(part)) => {
                part.signal(signal, tasks_only);
            }
            (ToSupervisor::AskToSave { number, signal }, Some(part)) => {
                if !part.ask_to_save(signal) {
                    agent.send(&FromSupervisor::CannotSave(number));
                }
            }
            (ToSupervisor::End(why), Some(part)) => part.end(tools, &why),
            (ToSupervisor::SetSuspended(suspended), Some(part)) => part.set_suspended(suspended),
            (ToSupervisor::Lease(end), Some(part)) => part.renew_lease(end),
            (ToSupervisor::Notify(text), Some(part)) => part.notify(tools, &text),
            (ToSupervisor::Located { node_id, route }, Some(part)) => part.located(node_id, route),
            (ToSupervisor::Quit, Some(part)) => part.abandon(),
            (ToSupervisor::Start(_), Some(_)) => log("was given a step while it has one"),
            // The order crossed the part's result on the way.
            (_, None) => {}
        }
    }
}
