//! The agent: a node's one connection to the controller, and its door for commands.
//!
//! It starts no task itself. It records each step in its ledger, hands it to a supervisor, and
//! reports the result. Jobs do not depend on it: a new agent reads the ledger, finds the
//! supervisors again, and carries on.

mod addresses;
mod binding;
mod exchange;
mod ledger;
pub(crate) mod machine;
mod node;
mod pool;
mod recovery;
mod site_script;
mod spool;
mod streams;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_link::{Controllers, Door, Instruction, Listener, Uplink};
use drover_model::{
    HEARTBEATS_MISSED, HEARTBEATS_PER_LEASE, NodeName, PartResult, Refusal, StepKey,
};
use drover_wire::Address;
use drover_wire::agent::{Hello, Order, Welcome};
use node::Node;
use spool::{Spool, SupervisorId};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use crate::supervisor::protocol::FromSupervisor;
use crate::switch::Survey;

/// How often the load is reported and spare supervisors are let go.
const HOUSEKEEPING: Duration = Duration::from_secs(15);
/// How long a guest tries to reach a controller that is silent.
const GUEST_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct Config {
    pub name: NodeName,
    /// This node's own state, scripts and supervisors' sockets. Users must be able to reach it.
    pub spool_dir: PathBuf,
    /// Its socket for commands, which jobs get as `DROVER_SOCKET`.
    pub door: PathBuf,
    /// For relays.
    pub listen: Address,
    pub controllers: Controllers,
    /// Holds the links `sbatch`, `srun` and so on, and leads every job's `PATH`.
    pub commands_dir: Option<PathBuf>,
    /// None detects it, within our affinity mask and cgroup limits.
    pub cpus: Option<u32>,
    pub memory_mb: Option<u64>,
    /// This node's index, and the count, when several nodes share the machine.
    pub machine_share: Option<(u32, u32)>,
    /// None looks for it on `PATH`.
    pub criu: Option<PathBuf>,
    /// It runs in another system's allocation, and its controller will not outlast that.
    pub is_guest: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("another agent is using {}; stop it first", .0.display())]
    SpoolInUse(PathBuf),
    #[error(
        "{} was written by another release of Drover; let that release finish its jobs, or remove the file",
        .0.display()
    )]
    ForeignLedger(PathBuf),
    #[error("the controller turned this node away: {0}")]
    Rejected(Refusal),
    #[error("{0}; only a reboot may end such a process")]
    Unkillable(String),
}

enum Event {
    /// The last connection to the controller, if there was one, is gone.
    Connecting(oneshot::Sender<Hello>),
    Welcome(Welcome),
    Instruction(Instruction),
    /// None when the supervisor has died.
    Supervisor(SupervisorId, Option<FromSupervisor>),
    /// The processes that a dead supervisor left are gone.
    Swept(StepKey, PartResult),
    Unkillable(StepKey, String),
    /// The agent has had SIGCONT.
    Continued,
    /// The run's end was not the beginning of ours.
    Believed(drover_model::RunId),
    Stream(streams::Request),
    SandboxClosed(drover_model::RunId),
    Checkpoint(drover_wire::agent::Report),
    /// This table is gone from the node.
    Unloaded(drover_model::NetworkHolder),
    /// With the reason if it failed.
    ScriptEnded(node::Script, Option<String>),
}

type Events = mpsc::UnboundedSender<Event>;

/// Returns on SIGTERM or SIGINT, and leaves running jobs alone.
pub fn run(config: Config) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(config));
    // A sweep may be waiting for a process that will not die. The next agent takes that up.
    runtime.shutdown_background();
    result
}

/// Kills whatever the node still runs and removes its cgroups. Its agent must not be running.
pub fn clear(spool_dir: &Path) -> Result<(), Error> {
    if spool_dir.exists() { recovery::clear(&Spool::open(spool_dir)?) } else { Ok(()) }
}

/// Has every step end as for a requeue, and returns the supervisors. Its agent must not be running.
pub fn end_steps(spool_dir: &Path) -> Result<Vec<crate::proctrack::Pid>, Error> {
    Ok(recovery::end_steps(&Spool::open(spool_dir)?)?)
}

async fn serve(mut config: Config) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Its settings come from the controller, and it must outlive a reload of every daemon.
    let _hang_ups = signal(SignalKind::hangup())?;
    let mut continues = signal(SignalKind::from_raw(libc::SIGCONT))?;
    let usual_open_files = crate::own_process::allow_most_open_files()?;

    let spool = Spool::open(&config.spool_dir)?;
    let (door, relays) = (Door::bind(&config.door)?, Listener::bind(&config.listen)?);
    config.listen = relays.address().clone();
    let (events, mut arrivals) = mpsc::unbounded_channel();
    let is_guest = config.is_guest;
    let uplink =
        Uplink::new(config.controllers.clone()).giving_up_after(is_guest.then_some(GUEST_PATIENCE));
    let index = config.machine_share.map_or(0, |(index, _)| index);
    let controller = config.controllers.addresses.first().unwrap_or(&config.listen).clone();
    let survey = Survey { controller, index };
    let mut node = Node::recover(config, spool, usual_open_files, uplink.clone(), events.clone())?;
    let mut housekeeping = tokio::time::interval(HOUSEKEEPING);
    let work = async {
        let mut duty = std::pin::pin!(tokio::time::sleep_until(node.next_duty()));
        loop {
            tokio::select! {
                Some(event) = arrivals.recv() => node.handle(event),
                _ = housekeeping.tick() => node.keep_house(),
                () = &mut duty => node.do_duties(),
            }
            while let Ok(event) = arrivals.try_recv() {
                node.handle(event);
            }
            // Orders and reports go out before anything that nobody is waiting for.
            tokio::task::yield_now().await;
            node.tidy();
            // Waking too soon does no harm, and costs less than moving the timer at each event.
            let next = node.next_duty();
            if duty.is_elapsed() || next < duty.deadline() {
                duty.as_mut().reset(next);
            }
        }
    };
    let own_events = events.clone();
    let noting_continues = async {
        while continues.recv().await.is_some() {
            let _ = own_events.send(Event::Continued);
        }
    };
    // Tasks of their own, which are not polled at each of the node's events.
    let mut services = tokio::task::JoinSet::new();
    let following = follow_controller(uplink.clone(), survey, events.clone());
    services.spawn(async { Err(Error::Rejected(following.await)) });
    services.spawn(async {
        tokio::join!(door.serve(uplink), drover_link::serve_relays(relays, streams::Host(events)));
        Ok(())
    });
    let result = tokio::select! {
        biased;
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        () = noting_continues => Ok(()),
        Some(ended) = services.join_next() => ended.map_err(io::Error::from)?,
        () = work => Ok(()),
    };
    services.shutdown().await;
    // What stops a guest also stops its jobs, which must not be reported as having ended.
    while !is_guest && let Ok(event) = arrivals.try_recv() {
        node.handle(event);
    }
    node.stop().await;
    result
}

fn silence_allowed(lease: u32) -> Duration {
    Duration::from_secs(lease.into()) / HEARTBEATS_PER_LEASE * HEARTBEATS_MISSED
}

async fn follow_controller(uplink: Uplink, survey: Survey, events: Events) -> Refusal {
    loop {
        let (reply, hello) = oneshot::channel();
        let _ = events.send(Event::Connecting(reply));
        let Ok(mut hello) = hello.await else { return std::future::pending().await };
        let (survey, has_cgroups) = (survey.clone(), hello.facts.proctrack == "cgroup");
        let network = tokio::task::spawn_blocking(move || survey.facts(has_cgroups));
        hello.facts.network = network.await.unwrap_or_default();
        let (welcome, mut incoming) = match uplink.connect(hello).await {
            Ok(connection) => connection,
            Err(refusal) => return refusal,
        };
        let mut patience = silence_allowed(welcome.lease);
        let _ = events.send(Event::Welcome(welcome));
        // A cut link says nothing, where a working one answers each heartbeat.
        while let Ok(Some(instruction)) = tokio::time::timeout(patience, incoming.next()).await {
            if let Instruction::Order(Order::GrantLease { seconds, .. }) = instruction {
                patience = silence_allowed(seconds);
            }
            let _ = events.send(Event::Instruction(instruction));
        }
    }
}
