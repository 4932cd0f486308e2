//! Carries a step's stream between its client and its supervisors, along a tree of daemons.
//!
//! A relay keeps nothing. When any of its connections breaks it closes them all, the break travels
//! to the client, and the client attaches again.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use drover_model::{RefusalKind, Role, StepKey};
use drover_wire::exchange::Knock;
use drover_wire::frame::FrameError;
use drover_wire::stream::{
    Attach, Down, FromStep, PartState, Relay, Route, StepEvent, StepSecret, Target, ToStep, Up,
};
use drover_wire::{Address, PeerOpening};
use tokio::sync::mpsc::{self, Sender};
use tokio::task::JoinSet;

use crate::{Connection, Listener, Reader, Writer, connect};

/// The most daemons that one relay connects to.
const FAN_OUT: usize = 16;

/// An agent, as the last relay sees it.
pub trait StepHost: Send + Sync + 'static {
    /// A new connection to the step's supervisor on this node, ready for a [`ToStep::Resume`], or
    /// none if no supervisor holds anything of the step.
    ///
    /// When `part` is [`PartState::Running`] and the step is unknown, its launch order is still
    /// on its way: wait for it, and fail after some seconds so that the client asks again.
    /// A wrong secret is an error.
    fn open(
        &self,
        step: StepKey,
        secret: StepSecret,
        part: PartState,
    ) -> impl Future<Output = io::Result<Option<std::os::unix::net::UnixStream>>> + Send;

    /// Carries a link of the exchange between a step's nodes to its supervisor here.
    fn exchange(
        &self,
        knock: Knock,
        peer: Connection,
    ) -> impl Future<Output = Result<(), FrameError>> + Send;
}

/// An agent's service to other daemons' relays. Runs until it is dropped.
pub async fn serve_relays(listener: Listener, host: impl StepHost) {
    let host = Arc::new(host);
    loop {
        let (upstream, host) = (listener.accept().await, Arc::clone(&host));
        tokio::spawn(async move {
            if let Err(error) = from_relay(upstream, &*host).await {
                tracing::debug!("a relay ended: {error}");
            }
        });
    }
}

async fn from_relay(mut upstream: Connection, host: &impl StepHost) -> Result<(), FrameError> {
    let Relay { step, secret, targets } = match upstream.reader.opening().await? {
        PeerOpening::Relay(relay) => relay,
        PeerOpening::Exchange(knock) => return host.exchange(knock, upstream).await,
    };
    let Some((own, others)) = targets.split_first().filter(|_| is_tree(&targets)) else {
        return Ok(());
    };
    let (supervisor, mut branches) = tokio::try_join!(
        async { Ok(host.open(step, secret, own.part).await?) },
        connect_branches(step, secret, others)
    )?;
    let node_id = own.resume.node_id;
    match supervisor {
        None => upstream.writer.send(&Up::Node { node_id, message: FromStep::Gone }).await?,
        Some(stream) => {
            let mut connection = Connection::adopt(stream)?;
            connection.writer.send(&own.resume.opening()).await?;
            branches.push(Branch { connection, leads_to: Leads::Supervisor(node_id) });
        }
    }
    carry(upstream, branches, false).await
}

/// Another host wrote the list. Each node that is named once, and must prove its name, bounds the
/// connections that the list can cause by the size of the cluster.
fn is_tree(targets: &[Target]) -> bool {
    let mut seen = HashSet::new();
    targets.iter().all(|Target { node, address, .. }| {
        let is_that_node = match address {
            Address::Tcp(endpoint) => {
                endpoint.peer.role == Role::Compute && endpoint.peer.name == *node
            }
            Address::Unix(_) => true,
        };
        is_that_node && seen.insert(node)
    })
}

pub(crate) async fn from_client(
    mut client: Connection,
    attach: Attach,
    route: Route,
) -> Result<(), FrameError> {
    let mut unvisited: Vec<_> = route.nodes.into_iter().map(Some).collect();
    let mut targets = Vec::new();
    for resume in attach.nodes {
        let Some(node) = unvisited.get_mut(resume.node_id as usize).and_then(Option::take) else {
            continue;
        };
        match (node.part, node.address) {
            (PartState::Lost, _) => client
                .writer
                .queue(&Up::Node { node_id: resume.node_id, message: FromStep::Gone })?,
            (part, Some(address)) => {
                targets.push(Target { resume, node: node.node, address, part })
            }
            (_, None) => {
                let refusal = RefusalKind::Unreachable
                    .because(format!("node {} is not responding", node.node));
                return client.writer.send(&Up::Refused(refusal)).await;
            }
        }
    }
    client.writer.flush().await?;
    let branches = connect_branches(attach.step, route.secret, &targets).await?;
    carry(client, branches, true).await
}

struct Branch {
    connection: Connection,
    leads_to: Leads,
}

enum Leads {
    Supervisor(u32),
    Relay(Vec<u32>),
}

async fn connect_branches(
    step: StepKey,
    secret: StepSecret,
    targets: &[Target],
) -> Result<Vec<Branch>, FrameError> {
    let mut connecting = JoinSet::new();
    for subtree in targets.chunks(targets.len().div_ceil(FAN_OUT).max(1)) {
        let relay = Relay { step, secret, targets: subtree.to_vec() };
        connecting.spawn(async move {
            let mut connection = connect(&relay.targets[0].address).await?;
            let node_ids = relay.targets.iter().map(|target| target.resume.node_id).collect();
            connection.writer.send(&PeerOpening::Relay(relay)).await?;
            Ok(Branch { connection, leads_to: Leads::Relay(node_ids) })
        });
    }
    connecting.join_all().await.into_iter().collect()
}

async fn carry(
    upstream: Connection,
    branches: Vec<Branch>,
    upstream_is_client: bool,
) -> Result<(), FrameError> {
    let Connection { mut reader, mut writer } = upstream;
    let (rising, mut risen) = mpsc::channel(FAN_OUT);
    let mut readers = JoinSet::new();
    let mut downstream = Downstream::default();
    for Branch { connection, leads_to } in branches {
        let supervisor = downstream.add(connection.writer, leads_to);
        let rising = rising.clone();
        readers.spawn(async move {
            if let Err(error) = read_branch(connection.reader, supervisor, &rising).await {
                let _ = rising.send(Err(error)).await;
            }
        });
    }
    let upwards = async {
        // `rising` is still held here, so the channel stays open when every branch is done.
        while let Some(message) = risen.recv().await {
            writer.queue(&message?)?;
            // An upstream that has gone may have left acknowledgements for `downwards` to read.
            if (risen.is_empty() || writer.is_full()) && writer.flush().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
        Ok(())
    };
    let downwards = async {
        while let Ok(down) = reader.next().await {
            downstream.send(down).await;
        }
        if upstream_is_client {
            downstream.send(Down { node_id: None, message: ToStep::Detach }).await;
        }
        Ok(())
    };
    tokio::select! {
        result = upwards => result,
        result = downwards => result,
    }
}

async fn read_branch(
    mut reader: Reader,
    supervisor: Option<u32>,
    rising: &Sender<Result<Up, FrameError>>,
) -> Result<(), FrameError> {
    let mut done = false;
    loop {
        let up = match supervisor {
            None => reader.next().await?,
            Some(node_id) => match reader.next().await {
                Ok(message) => {
                    done |= matches!(message, FromStep::Event { event: StepEvent::Done, .. });
                    Up::Node { node_id, message }
                }
                Err(_) if done => return Ok(()),
                Err(error) => return Err(error),
            },
        };
        rising.send(Ok(up)).await.map_err(|_| FrameError::Closed)?;
    }
}

#[derive(Default)]
struct Downstream {
    /// Each writer, and whether a supervisor is at its end.
    writers: Vec<(Writer, bool)>,
    writer_of_node: HashMap<u32, usize>,
}

impl Downstream {
    /// Returns the node id if the branch is a supervisor's.
    fn add(&mut self, writer: Writer, leads_to: Leads) -> Option<u32> {
        let (supervisor, node_ids) = match leads_to {
            Leads::Supervisor(node_id) => (Some(node_id), vec![node_id]),
            Leads::Relay(node_ids) => (None, node_ids),
        };
        self.writer_of_node
            .extend(node_ids.into_iter().map(|node_id| (node_id, self.writers.len())));
        self.writers.push((writer, supervisor.is_some()));
        supervisor
    }

    async fn send(&mut self, down: Down) {
        let chosen = match down.node_id {
            None => 0..self.writers.len(),
            Some(node_id) => {
                self.writer_of_node.get(&node_id).map_or(0..0, |&index| index..index + 1)
            }
        };
        for (writer, is_supervisor) in &mut self.writers[chosen] {
            // The branch's reader reports a break, and knows one from a supervisor that is done.
            let _ = if *is_supervisor {
                writer.send(&down.message).await
            } else {
                writer.send(&down).await
            };
        }
    }
}
