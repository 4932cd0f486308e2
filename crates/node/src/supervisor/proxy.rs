//! A pooled supervisor's side of a step that runs in a sandbox: it plays the agent to the step's
//! inner supervisor, and joins clients and other nodes to it.
//!
//! The inner one is the job's owner's to command, so it is believed only about its own tasks. It may
//! have been restored, and then knows its step by the key and secret of an earlier attempt.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use drover_model::{PartResult, StepKey};
use drover_reconcile::LeaseEnd;
use drover_wire::exchange::Knock;
use drover_wire::frame::FrameError;

use super::connection::{self, Connection};
use super::inner;
use super::poller::{EventFlags, Poller, Source, Watched};
use super::protocol::{Assignment, FromSupervisor, Purpose, Site, Status, ToSupervisor};
use super::splice::Splice;
use crate::checkpoint::{protocol::await_sandbox, sandbox, shepherd};
use crate::proctrack::{self, Cgroup, Cgroups, Container, Pid};

const SUMMON_AGAIN: Duration = Duration::from_millis(200);
const READS_AT_ONCE: usize = 16;
/// The indices of the listener and the control connection. Those of the splices follow.
const LISTENER: usize = 0;
const CONTROL: usize = 1;

pub struct Proxy {
    listener: Watched<UnixListener>,
    control: Option<(Connection, Option<Pid>)>,
    /// The step as the inner supervisor knows it, once that has said.
    inner_key: Option<StepKey>,
    unsent: Vec<ToSupervisor>,
    /// Each waits for the inner supervisor to call back.
    callers: VecDeque<(Purpose, Connection)>,
    splices: HashMap<usize, Splice>,
    last_index: usize,
    summon_at: Instant,
    pub result: Option<PartResult>,
    /// The local id of each task, by its pid in the sandbox.
    tasks: HashMap<u32, u32>,
    /// By node id.
    asked_for: HashMap<u32, Request>,
    /// The inner supervisor has died, or has delivered all of its output. We then kill it: one that
    /// left by itself could be saved on its way out, and its step be run again after a restore.
    pub is_over: bool,
}

/// Gathered by node, which bounds what the agent is asked in a turn.
#[derive(Default)]
struct Request {
    dial: bool,
    locate: bool,
}

impl Proxy {
    /// The caller must be in the job's network namespace.
    pub fn start(
        poller: &Poller,
        assignment: &Assignment,
        warden: &std::path::Path,
    ) -> io::Result<Self> {
        await_sandbox(warden)?;
        let listener = UnixListener::bind_addr(&inner::address(assignment.launch.step.key.step)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener: poller.watch(listener, Source::Inner, LISTENER).wanting(EventFlags::IN)?,
            control: None,
            inner_key: None,
            unsent: Vec::new(),
            callers: VecDeque::new(),
            splices: HashMap::new(),
            last_index: CONTROL,
            summon_at: Instant::now(),
            result: None,
            tasks: HashMap::new(),
            asked_for: HashMap::new(),
            is_over: false,
        })
    }

    pub fn send(&mut self, order: ToSupervisor) {
        self.unsent.push(order);
    }

    pub fn join(&mut self, purpose: Purpose, caller: Connection) {
        // A later call for the same purpose replaces one that still waits.
        match self.callers.iter_mut().find(|(waiting, _)| *waiting == purpose) {
            Some((_, waiting)) => *waiting = caller,
            None => {
                self.callers.push_back((purpose, caller));
                self.send(ToSupervisor::CallBack);
            }
        }
    }

    pub fn handle(
        &mut self,
        poller: &Poller,
        assignment: &Assignment,
        index: usize,
    ) -> io::Result<()> {
        match index {
            LISTENER => {
                self.listener.accept().map_or(Ok(()), |(socket, _)| self.admit(poller, socket))
            }
            CONTROL => self.hear(assignment),
            _ => {
                if self.splices.get_mut(&index).is_some_and(|splice| splice.pump().is_err()) {
                    self.splices.remove(&index);
                }
                Ok(())
            }
        }
    }

    fn admit(&mut self, poller: &Poller, socket: UnixStream) -> io::Result<()> {
        if self.control.is_none() {
            let pid = rustix::net::sockopt::socket_peercred(&socket).ok().map(|peer| peer.pid);
            let mut control = Connection::new(poller, socket, CONTROL)?;
            control.reassign(Source::Inner)?;
            control.send(&Purpose::TakeOver);
            self.control = Some((control, pid));
        } else if let Some(step) = self.inner_key
            && let Some((purpose, caller)) = self.callers.pop_front()
        {
            let purpose = match purpose {
                Purpose::SendLetters { to, .. } => Purpose::SendLetters { step, to },
                Purpose::TakeLetters { from, .. } => Purpose::TakeLetters { step, from },
                _ => Purpose::Attach(step),
            };
            let (outer, unread) = caller.into_stream()?;
            let opening = [&connection::encode(&purpose, 0)[..], &unread].concat();
            socket.set_nonblocking(true)?;
            self.last_index += 1;
            let watch = |socket| poller.watch(socket, Source::Inner, self.last_index);
            let mut splice = Splice::new(watch(outer), watch(socket), opening);
            if splice.pump().is_ok() {
                self.splices.insert(self.last_index, splice);
            }
        }
        Ok(())
    }

    fn hear(&mut self, assignment: &Assignment) -> io::Result<()> {
        let Some((mut control, pid)) = self.control.take() else { return Ok(()) };
        // All that a frozen job has said must be heard in one turn.
        let mut reads = std::iter::repeat_with(|| control.fill()).take(READS_AT_ONCE);
        let filled = reads.find(|read| !matches!(read, Ok(true))).transpose();
        let mut hear = || -> Result<(), FrameError> {
            if self.inner_key.is_none() {
                let Some(status) = control.take()? else { return Ok(()) };
                self.meet(assignment, status, pid)?;
            }
            while let Some(message) = control.take()? {
                match message {
                    FromSupervisor::Ended(result) => self.result = Some(result),
                    FromSupervisor::Idle => self.is_over = true,
                    FromSupervisor::Sampled { sample: Some(sample), .. } => {
                        let processes = sample.processes.iter();
                        self.tasks =
                            processes.filter_map(|it| Some((it.pid, it.task?.local))).collect();
                    }
                    FromSupervisor::Dial { node_id, .. } => {
                        self.asked_for.entry(node_id).or_default().dial = true
                    }
                    FromSupervisor::Locate(node_id) => {
                        self.asked_for.entry(node_id).or_default().locate = true
                    }
                    _ => {}
                }
            }
            Ok(())
        };
        let heard = hear();
        self.is_over |= filled.is_err();
        self.control = Some((control, pid));
        heard.map_err(io::Error::other)
    }

    fn meet(
        &mut self,
        assignment: &Assignment,
        status: Status,
        pid: Option<Pid>,
    ) -> io::Result<()> {
        let key = assignment.launch.step.key;
        if status.step.is_none() {
            let job = assignment.cgroups.unified().map(Cgroup::open).transpose()?;
            let is_the_jobs =
                |pid: &Pid| job.is_some_and(|job| job.contains(*pid).unwrap_or(false));
            let pid = pid
                .filter(is_the_jobs)
                .ok_or(io::Error::other("a stranger called in its place"))?;
            assignment.cgroups.of_step(key.step).admit(pid.as_raw_pid())?;
            self.unsent.insert(0, ToSupervisor::Start(Box::new(inward(assignment))));
        }
        self.send(ToSupervisor::Sample(0));
        self.is_over = status.step.is_some() && !status.busy;
        self.inner_key = Some(status.step.map_or(key, |(known, _)| known));
        self.result = status.result;
        Ok(())
    }

    /// Those of `members` that are tasks, with their local ids, which are below `count`.
    pub fn leaders(&self, members: &[Pid], count: usize) -> HashMap<i32, usize> {
        let leader = |pid: &Pid| {
            let status = proctrack::status(pid)?;
            let local = *self.tasks.get(&status.nspid?.last()?.unsigned_abs())? as usize;
            (local < count).then_some((pid.as_raw_pid(), local))
        };
        members.iter().filter_map(leader).collect()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.control.is_none().then_some(self.summon_at)
    }

    pub fn advance(
        &mut self,
        assignment: &Assignment,
        now: Instant,
        news: &mut Vec<FromSupervisor>,
    ) -> io::Result<()> {
        let launch = &assignment.launch;
        let knock = Knock { step: launch.step.key, secret: launch.secret, from: launch.node_id };
        for (node_id, request) in self.asked_for.drain() {
            let Some(address) = launch.peers.get(node_id as usize) else { continue };
            if let Some(address) = address.clone().filter(|_| request.dial) {
                news.push(FromSupervisor::Dial { knock, node_id, address });
            }
            news.extend(request.locate.then_some(FromSupervisor::Locate(node_id)));
        }
        if let Some((control, _)) = &mut self.control {
            if self.inner_key.is_some() {
                self.unsent.drain(..).for_each(|order| control.send(&order));
            }
            control.flush()?;
        } else if self.summon_at <= now {
            self.summon_at = now + SUMMON_AGAIN;
            shepherd::summon(launch.step.key.step)?;
        }
        Ok(())
    }
}

/// The assignment without what is this node's, or needs root.
fn inward(assignment: &Assignment) -> Assignment {
    let site = &assignment.site;
    Assignment {
        site: Site {
            door: sandbox::DOOR.into(),
            commands_dir: site.commands_dir.as_ref().map(|_| sandbox::COMMANDS.into()),
            ..site.clone()
        },
        cgroups: Cgroups::default(),
        lease: LeaseEnd::LIFTED,
        network: None,
        warden: None,
        ..assignment.clone()
    }
}
