//! One simulated agent. It says to the controller what a real one says, and runs nothing.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use drover_link::{Connection, Listener, Writer};
use drover_model::{
    Exit, HEARTBEATS_PER_LEASE, Heartbeat, Identity, IndexSet, NodeFacts, NodeName, PartResult,
    RunId, StepKey, TaskResult, Topology, Usage,
};
use drover_trust::Keyring;
use drover_wire::agent::{FromAgent, Hello, Launch, Order, Report, ToAgent};
use drover_wire::frame::FrameError;
use drover_wire::{Address, Endpoint};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::fleet::{Common, Way};
use crate::supervisor::Supervisors;

pub const CPUS: u32 = 32;

enum Controller {
    Tcp(Box<Keyring>, Endpoint),
    Unix(Address),
}

struct Agent<'a> {
    common: &'a Common,
    name: NodeName,
    address: Address,
    steps: BTreeMap<StepKey, Part>,
    ends: (UnboundedSender<StepKey>, UnboundedReceiver<StepKey>),
    lease: Option<u32>,
    is_in_service: bool,
    started: Instant,
}

struct Part {
    ranks: IndexSet,
    ends_run: bool,
    has_ended: bool,
}

pub async fn run(number: u32, common: &Common) -> Result<Infallible> {
    let name = NodeName::from(format!("n{number}"));
    let (controller, address) = match &common.way {
        Way::Joining(token) => {
            let _turn = common.handshakes.acquire().await?;
            let papers = drover_link::join(token.clone(), name.clone()).await?;
            let (host, port) = (papers.controller_host.clone(), papers.controller_port);
            // Only a step's streams would go to this address, and a batch job has none.
            let peer = papers.grant.member.identity.clone();
            let own = Endpoint { host: host.clone(), port: 0, peer };
            let endpoint = Endpoint { host, port, peer: Identity::controller() };
            (Controller::Tcp(Box::new(Keyring::new(papers, None)?), endpoint), Address::Tcp(own))
        }
        Way::Local { controller, sockets } => {
            let own = Address::Unix(sockets.join(format!("{name}.sock")).into());
            tokio::spawn(drover_link::serve_relays(
                Listener::bind(&own)?,
                Supervisors { rank: number - 1 },
            ));
            (Controller::Unix(Address::Unix(controller.clone().into())), own)
        }
    };
    let mut agent = Agent {
        common,
        name,
        address,
        steps: BTreeMap::new(),
        ends: mpsc::unbounded_channel(),
        lease: None,
        is_in_service: false,
        started: Instant::now(),
    };
    loop {
        let (connection, lease) = agent.connect(&controller).await?;
        let Err(error) = agent.serve(connection, lease).await;
        common.in_service.fetch_sub(std::mem::take(&mut agent.is_in_service).into(), Relaxed);
        if !error.downcast_ref().is_some_and(FrameError::is_transient) {
            return Err(error);
        }
    }
}

impl Agent<'_> {
    fn hello(&self) -> FromAgent {
        let steps: Vec<StepKey> = self.steps.keys().copied().collect();
        let facts = NodeFacts {
            host: self.name.to_string(),
            topology: Topology { sockets: 2, cores_per_socket: CPUS / 2, threads_per_core: 1 },
            memory_mb: 128_000,
            architecture: "simulated".into(),
            boot_id: "the only boot".into(),
            ..NodeFacts::default()
        };
        FromAgent::Hello(Box::new(Hello {
            node: self.name.clone(),
            facts,
            address: self.address.clone(),
            runs: steps.iter().map(|step| step.run).collect(),
            steps,
        }))
    }

    /// Tries as often as a real agent does. Returns the seconds of the lease too.
    async fn connect(&self, controller: &Controller) -> Result<(Connection, u32)> {
        let since = Instant::now();
        loop {
            let turn = self.common.handshakes.acquire().await?;
            let greet = async {
                let mut connection = match controller {
                    Controller::Tcp(keyring, at) => drover_link::dial(keyring, at).await?,
                    Controller::Unix(address) => drover_link::connect(address).await?,
                };
                connection.writer.send(&self.hello()).await?;
                Ok::<_, FrameError>((connection.reader.opening().await?, connection))
            };
            match greet.await {
                Ok((ToAgent::Welcome(welcome), link)) => return Ok((link, welcome.lease)),
                Ok((other, _)) => bail!("{} was greeted with {other:?}", self.name),
                Err(error) => ensure!(error.is_transient(), error),
            }
            drop(turn);
            let pause = since.elapsed() / 4;
            tokio::time::sleep(pause.clamp(Duration::from_millis(5), Duration::from_secs(1))).await;
        }
    }

    async fn serve(&mut self, connection: Connection, lease: u32) -> Result<Infallible> {
        let Connection { mut reader, mut writer } = connection;
        for (&step, part) in self.steps.iter().filter(|(_, part)| part.has_ended) {
            part.report_end(step, &mut writer)?;
        }
        let mut heartbeats =
            tokio::time::interval(Duration::from_secs(lease.into()) / HEARTBEATS_PER_LEASE);
        loop {
            writer.flush().await?;
            tokio::select! {
                message = reader.next() => match message? {
                    ToAgent::Order { order, .. } => self.obey(order, &mut writer)?,
                    ToAgent::WideLaunch { launch, .. } => self.launch(launch.unpack()?)?,
                    _ => {}
                },
                Some(step) = self.ends.1.recv() => self.end(step, &mut writer)?,
                _ = heartbeats.tick() => {
                    let (clock, holds) = (self.started.elapsed().as_millis() as u64, self.lease);
                    writer.queue(&FromAgent::Heartbeat(Heartbeat { clock, holds, lapsed_millis: 0 }))?;
                }
            }
        }
    }

    fn obey(&mut self, order: Order, writer: &mut Writer) -> Result<()> {
        match order {
            Order::Launch(launch) => self.launch(*launch)?,
            Order::EndRun { run, .. } => report_cleared(run, writer)?,
            Order::ForgetStep(step) => self.forget(|own| own == step),
            Order::ForgetRun(run) => self.forget(|own| own.run == run),
            Order::GrantLease { seconds, .. } => {
                self.lease = Some(seconds);
                let is_first = !std::mem::replace(&mut self.is_in_service, true);
                self.common.in_service.fetch_add(is_first.into(), Relaxed);
            }
            _ => {}
        }
        Ok(())
    }

    fn launch(&mut self, launch: Launch) -> Result<()> {
        let (step, ends_run) = (launch.step.key, launch.ends_run);
        let part = launch.step.parts.get(launch.node_id as usize);
        let Some(ranks) = part.filter(|own| own.node == self.name).map(|own| own.ranks.clone())
        else {
            bail!("{} was sent another node's part of step {step}", self.name)
        };
        let earlier = self.steps.insert(step, Part { ranks, ends_run, has_ended: false });
        ensure!(earlier.is_none(), "step {step} was launched twice on {}", self.name);
        self.common.first_launch.get_or_init(|| launch);
        self.common.launched.fetch_add(1, Relaxed);
        Ok(self.common.running.send((step, self.ends.0.clone()))?)
    }

    fn end(&mut self, step: StepKey, writer: &mut Writer) -> Result<()> {
        let Some(part) = self.steps.get_mut(&step) else { bail!("step {step} was ended early") };
        part.has_ended = true;
        Ok(part.report_end(step, writer)?)
    }

    fn forget(&mut self, is_meant: impl Fn(StepKey) -> bool) {
        let forgotten = self.steps.extract_if(.., |&step, _| is_meant(step)).count();
        self.common.unconfirmed.add_permits(forgotten);
        self.common.finished.fetch_add(forgotten as u32, Relaxed);
    }
}

impl Part {
    fn report_end(&self, step: StepKey, writer: &mut Writer) -> Result<(), FrameError> {
        let usage = Usage { user_micros: 900_000, peak_memory_bytes: 50 << 20, ..Usage::default() };
        let tasks = self.ranks.iter().map(|rank| TaskResult { rank, exit: Exit::SUCCESS, usage });
        let ended = Some(SystemTime::now().into());
        let result = PartResult { tasks: tasks.collect(), usage, ended, ..PartResult::default() };
        writer.queue(&FromAgent::Report(Report::StepEnded { step, result }))?;
        if self.ends_run { report_cleared(step.run, writer) } else { Ok(()) }
    }
}

fn report_cleared(run: RunId, writer: &mut Writer) -> Result<(), FrameError> {
    writer.queue(&FromAgent::Report(Report::RunCleared(run)))
}
