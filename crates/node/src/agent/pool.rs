//! The node's supervisors. One that has finished a part is used again, which saves a process
//! start for each job, unless it runs another program than the agent, as after an upgrade.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use drover_link::Connection;
use drover_model::StepSample;
use drover_wire::{frame, socket};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::spool::{Spool, SupervisorId};
use super::{Event, Events};
use crate::own_process;
use crate::proctrack::{Pid, program};
use crate::supervisor::protocol::{Purpose, ToSupervisor};

/// An idle supervisor is let go after this long, unless it is the last.
const IDLE_LIFETIME: Duration = Duration::from_secs(10);
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

pub struct Pool {
    members: HashMap<SupervisorId, Member>,
    /// Longest idle first.
    idle: Vec<(SupervisorId, Instant)>,
    /// Those of another program, which get no more work.
    outdated: HashSet<SupervisorId>,
    /// Those of them that have none.
    retired: Vec<SupervisorId>,
    events: Events,
}

struct Member {
    pid: Option<Pid>,
    orders: mpsc::UnboundedSender<ToSupervisor>,
    /// Ends when the supervisor has closed its socket.
    listening: JoinHandle<()>,
    samples: HashMap<u64, oneshot::Sender<StepSample>>,
}

impl Pool {
    pub fn new(events: Events) -> Self {
        let (outdated, retired) = Default::default();
        Self { members: HashMap::new(), idle: Vec::new(), outdated, retired, events }
    }

    /// An idle supervisor, or a new one.
    pub fn take(&mut self, spool: &Spool) -> io::Result<SupervisorId> {
        if let Some((id, _)) = self.idle.pop() {
            return Ok(id);
        }
        let id = spool.add_supervisor()?;
        self.start(spool, id).inspect_err(|_| spool.remove_supervisor(id))?;
        Ok(id)
    }

    /// Says whether that one was idle.
    pub fn take_this(&mut self, id: SupervisorId) -> bool {
        let position = self.idle.iter().rposition(|&(idle, _)| idle == id);
        position.map(|position| self.idle.remove(position)).is_some()
    }

    fn start(&mut self, spool: &Spool, id: SupervisorId) -> io::Result<()> {
        // The socket is made here, so that it can be used before the supervisor has started.
        let listener = socket::listen(&spool.socket_of(id), 0o600)?;
        let control = socket::connect(&spool.socket_of(id))?;
        frame::write(&control, &Purpose::Control).map_err(io::Error::other)?;
        let (command, directory) = (crate::supervisor::COMMAND, spool.directory_of(id));
        let pid = own_process::start_helper(command, Some(&directory), listener.into())?;
        self.enlist(id, pid, control)
    }

    /// An earlier agent's.
    pub fn adopt(
        &mut self,
        id: SupervisorId,
        pid: Option<Pid>,
        control: UnixStream,
    ) -> io::Result<()> {
        if pid.and_then(|pid| program(pid).ok()) != program("self").ok() {
            self.outdated.insert(id);
        }
        self.enlist(id, pid, control)
    }

    fn enlist(
        &mut self,
        id: SupervisorId,
        pid: Option<Pid>,
        control: UnixStream,
    ) -> io::Result<()> {
        let Connection { mut reader, mut writer } = Connection::adopt(control)?;
        let (orders, queued) = mpsc::unbounded_channel();
        // If writing fails, the reader finds the connection closed.
        tokio::spawn(async move { writer.send_all(queued).await });
        let events = self.events.clone();
        let listening = tokio::spawn(async move {
            while let Ok(message) = reader.next().await {
                let _ = events.send(Event::Supervisor(id, Some(message)));
            }
            let _ = events.send(Event::Supervisor(id, None));
        });
        self.members.insert(id, Member { pid, orders, listening, samples: HashMap::new() });
        Ok(())
    }

    pub fn send(&self, id: SupervisorId, order: ToSupervisor) {
        if let Some(member) = self.members.get(&id) {
            let _ = member.orders.send(order);
        }
    }

    pub fn put_back(&mut self, id: SupervisorId) {
        if self.outdated.contains(&id) {
            self.retired.push(id);
        } else {
            self.idle.push((id, Instant::now()));
        }
    }

    /// Returns the pid of the supervisor, which has died.
    pub fn bury(&mut self, spool: &Spool, id: SupervisorId) -> Option<Pid> {
        spool.remove_supervisor(id);
        self.idle.retain(|&(idle, _)| idle != id);
        self.outdated.remove(&id);
        self.members.remove(&id)?.pid
    }

    pub fn wake_all(&self) {
        for pid in self.members.values().filter_map(|member| member.pid) {
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::CONT);
        }
    }

    pub fn ask_for_sample(
        &mut self,
        id: SupervisorId,
        token: u64,
    ) -> oneshot::Receiver<StepSample> {
        let (reply, sample) = oneshot::channel();
        self.send(id, ToSupervisor::Sample(token));
        if let Some(member) = self.members.get_mut(&id) {
            member.samples.insert(token, reply);
        }
        sample
    }

    pub fn deliver_sample(&mut self, id: SupervisorId, token: u64, sample: Option<StepSample>) {
        let reply = self.members.get_mut(&id).and_then(|member| member.samples.remove(&token));
        if let Some((reply, sample)) = reply.zip(sample) {
            let _ = reply.send(sample);
        }
    }

    /// Keeps one supervisor ready, and lets the others go when they have long had no work. Their
    /// last results must be in the ledger's file.
    pub fn trim(&mut self, spool: &Spool) {
        let spare = self.idle.len().saturating_sub(1);
        let stale =
            self.idle[..spare].partition_point(|(_, since)| since.elapsed() > IDLE_LIFETIME);
        for (id, _) in self.idle.drain(..stale).collect::<Vec<_>>() {
            self.send(id, ToSupervisor::Quit);
        }
        std::mem::take(&mut self.retired)
            .into_iter()
            .for_each(|id| self.send(id, ToSupervisor::Quit));
        if self.idle.is_empty() {
            match self.take(spool) {
                Ok(id) => self.put_back(id),
                Err(error) => tracing::warn!("cannot start a supervisor: {error}"),
            }
        }
    }

    /// Lets every idle supervisor go, and waits until they have.
    pub async fn dismiss_idle(&mut self, spool: &Spool) {
        let deadline = tokio::time::Instant::now() + EXIT_PATIENCE;
        let idle: Vec<_> =
            self.idle.drain(..).map(|(id, _)| id).chain(self.retired.drain(..)).collect();
        idle.iter().for_each(|&id| self.send(id, ToSupervisor::Quit));
        for id in idle {
            if let Some(member) = self.members.get_mut(&id) {
                let _ = tokio::time::timeout_at(deadline, &mut member.listening).await;
            }
            self.bury(spool, id);
        }
    }
}
