//! A nest's controller, and what the nest asks of it as nodes come and go.
//!
//! Its partition is closed until every agent has joined, and again from the moment the nest ends.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use drover_client::{Client, ClusterDir, Daemon, host_name};
use drover_model::{
    Identity, JobAction, JobFilter, NodeChange, NodeName, NodeStatus, PartitionChange,
    PartitionState, Role, Settings, StateCode,
};
use drover_trust::Token;
use drover_wire::call::{ClusterStatus, Reply, Request};
use drover_wire::membership::MembershipRequest;
use drover_wire::{Address, Endpoint};
use rustix::fs::Mode;
use rustix::process::{Signal, getppid};

use super::home::Home;
use super::{process, variables};
use crate::local::{START_TIME, files};
use crate::timeout::{ask, call_within, within};
use crate::{daemon, site};

const ANSWER_TIME: Duration = Duration::from_secs(20);
const TOKEN_SECONDS: u32 = 600;

#[derive(Args)]
pub struct Options {
    dir: PathBuf,
    /// Remove the directory if the nest cannot
    #[arg(long)]
    temporary: bool,
}

pub fn serve(options: &Options) -> Result<()> {
    let (nest, dir) = (getppid(), ClusterDir::at(&options.dir));
    let _lock = daemon::lock(&dir.lock_of(&Daemon::Controller), Daemon::Controller)?;
    daemon::start_log();
    daemon::raise_descriptor_limit()?;
    rustix::process::umask(Mode::from_raw_mode(0o077));
    let open = daemon::with_checkpoints_in(&dir, Settings::default());
    let mut closed = open.clone();
    closed.partitions.iter_mut().for_each(|partition| partition.state = PartitionState::Down);
    let served = drover_controller::run(drover_controller::Config {
        state_dir: dir.controller(),
        sharing: None,
        settings: closed,
        door: dir.door(),
        listen: Address::Tcp(Endpoint { host: host_name(), port: 0, peer: Identity::controller() }),
        read_settings: std::sync::Arc::new(move || Ok(open.clone())),
        on_leading: Box::new(|_| Ok(())),
    });
    files::remove_if_present(&dir.door())?;
    if options.temporary && getppid() != nest {
        std::fs::remove_dir_all(dir.path())?;
    }
    Ok(served?)
}

pub struct Controller {
    child: Child,
    dir: ClusterDir,
    /// Jobs that a nest which keeps nothing has cancelled.
    cancelled: u64,
}

impl Controller {
    /// Returns once it serves, with no node and with every unfinished job waiting.
    pub fn start(home: &Home) -> Result<Self> {
        let dir = home.dir().clone();
        let log = files::open_private(&files::log(&dir, &Daemon::Controller))?;
        let mut command = process::part("controller")?;
        variables::hide_outer_job(&mut command);
        command.arg(dir.path()).args((!home.is_kept()).then_some("--temporary"));
        command.stdin(home.lock()?).stdout(log.try_clone()?).stderr(log);
        let child = command.current_dir("/").process_group(0).spawn();
        let child = child.context("cannot start the controller")?;
        let mut controller = Self { child, dir, cancelled: 0 };
        within(START_TIME, || {
            controller.check().is_err() || ask(&controller.dir.door(), ANSWER_TIME).is_some()
        });
        controller.check()?;
        controller.forget_nodes()?;
        Ok(controller)
    }

    pub fn check(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = files::log(&self.dir, &Daemon::Controller);
        let words = process::last_words(&log).filter(|_| status.code() == Some(1));
        let why = words.map(|words| format!(": {words}")).unwrap_or_default();
        bail!("the controller {}{why}", process::describe(process::exit_of(status)))
    }

    fn call(&self, request: Request) -> Result<Reply> {
        let call = move |client: &Client| client.call(request);
        let reply = call_within(&self.dir.door(), ANSWER_TIME, call);
        Ok(reply.context("the controller does not answer")??)
    }

    fn cluster(&self) -> Result<ClusterStatus> {
        ask(&self.dir.door(), ANSWER_TIME).context("the controller does not answer")
    }

    pub fn responding(&self) -> Result<BTreeSet<NodeName>> {
        let nodes = self.cluster()?.nodes.into_iter().filter(|status| status.responding);
        Ok(nodes.map(|status| status.node.name).collect())
    }

    pub fn invite(&self, nodes: usize) -> Result<Token> {
        let uses = nodes.try_into()?;
        let call = move |client: &Client| site::invite(client, Role::Compute, TOKEN_SECONDS, uses);
        call_within(&self.dir.door(), ANSWER_TIME, call)
            .context("the controller does not answer")?
    }

    /// Lets jobs start. Returns the nodes, and how many CPUs they have.
    pub fn open(&self) -> Result<(Vec<NodeName>, u32)> {
        let nodes = self.set_partitions(PartitionState::Up)?.nodes;
        let cpus = nodes.iter().map(|status| status.node.facts.topology.cpus()).sum();
        Ok((nodes.into_iter().map(|status| status.node.name).collect(), cpus))
    }

    /// Lets no job start, and has the running ones requeued or cancelled.
    pub fn close(&mut self, keep_jobs: bool) -> Result<()> {
        let before = self.set_partitions(PartitionState::Down)?.controller;
        if keep_jobs {
            return self.requeue(Vec::new());
        }
        self.cancelled = before.pending_jobs + before.running_jobs;
        self.call(Request::Act { filter: Box::default(), action: JobAction::Cancel }).map(drop)
    }

    fn set_partitions(&self, state: PartitionState) -> Result<ClusterStatus> {
        let cluster = self.cluster()?;
        for name in cluster.settings.partitions.iter().map(|partition| partition.name.clone()) {
            let changes = vec![PartitionChange::State(state)];
            self.call(Request::UpdatePartition { name, changes })?;
        }
        Ok(cluster)
    }

    /// Unlike the requeue that a node's failure brings, this may be repeated without limit.
    fn requeue(&self, nodes: Vec<NodeName>) -> Result<()> {
        let states = vec![StateCode::Running, StateCode::Suspended];
        let filter = JobFilter { states, nodes, ..JobFilter::default() };
        self.call(Request::Act {
            filter: Box::new(filter),
            action: JobAction::Requeue { hold: false },
        })
        .map(drop)
    }

    /// Nothing runs on these nodes any more, and their agents are not connected.
    pub fn give_up(&self, nodes: Vec<NodeName>) -> Result<()> {
        if !nodes.is_empty() {
            self.requeue(nodes.clone())?;
            let changes = vec![NodeChange::Down { reason: "Its agent has ended".into() }];
            self.call(Request::UpdateNodes { nodes, changes })?;
        }
        Ok(())
    }

    fn forget_nodes(&self) -> Result<()> {
        let name = |status: NodeStatus| status.node.name;
        let mut names: Vec<NodeName> = self.cluster()?.nodes.into_iter().map(name).collect();
        self.give_up(names.clone())?;
        // A host may have joined, and got no further.
        if let Reply::Roster(roster) = self.call(Request::Membership(MembershipRequest::List))? {
            let records = roster.credentials.into_iter().map(|(record, _)| record);
            let unrevoked = records.filter(|record| record.revoked.is_none());
            names.extend(unrevoked.map(|record| record.member.identity.name));
        }
        names.sort();
        names.dedup();
        self.call(Request::Membership(MembershipRequest::Remove(names))).map(drop)
    }

    /// Once the agents have ended. Returns how many jobs had not finished.
    pub fn stop(self, home: &Home) -> Result<u64> {
        if !home.is_kept() {
            return Ok(self.cancelled);
        }
        let waiting = |controller: &Self| Ok(controller.cluster()?.controller.pending_jobs);
        within(process::KILL_TIME, || !self.responding().is_ok_and(|nodes| !nodes.is_empty()));
        if self.forget_nodes().is_ok() {
            return waiting(&self);
        }
        // The end of an allocation ends the controller too, before it can record anything.
        drop(self);
        waiting(&Self::start(home)?)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        process::signal(&mut self.child, Signal::TERM);
        if !within(process::KILL_TIME, || !process::is_running(&mut self.child)) {
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
        let _ = files::remove_if_present(&self.dir.door());
    }
}
