//! Nodes: what they have, and whether they take work.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Deref;

use minicbor::{CborLen, Decode, Encode};

use crate::{Timestamp, hostlist};

/// Ordered as people count: `n2` comes before `n10`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct NodeName(#[n(0)] String);

impl Ord for NodeName {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |name| {
            let (text, digits) = hostlist::split_number(name);
            (text, digits.len(), digits)
        };
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for NodeName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Deref for NodeName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for NodeName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl From<String> for NodeName {
    fn from(name: String) -> Self {
        Self(name)
    }
}

impl From<&str> for NodeName {
    fn from(name: &str) -> Self {
        Self(name.to_owned())
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A node's CPUs are numbered from 0 by socket, then core, then thread. Its agent maps these
/// numbers to the kernel's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Topology {
    #[n(0)]
    pub sockets: u32,
    #[n(1)]
    pub cores_per_socket: u32,
    #[n(2)]
    pub threads_per_core: u32,
}

impl Topology {
    pub fn cores(self) -> u32 {
        self.sockets.saturating_mul(self.cores_per_socket)
    }

    pub fn cpus(self) -> u32 {
        self.cores().saturating_mul(self.threads_per_core)
    }
}

/// What an agent reports about its machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NodeFacts {
    /// The machine's host name, which several nodes may share.
    #[n(0)]
    pub host: String,
    #[n(1)]
    pub topology: Topology,
    #[n(2)]
    pub memory_mb: u64,
    #[n(3)]
    pub tmp_disk_mb: u64,
    #[n(4)]
    pub architecture: String,
    #[n(5)]
    pub kernel: String,
    #[n(6)]
    pub version: String,
    /// The kernel's boot id. When it changes, whatever ran on the node is gone.
    #[n(7)]
    pub boot_id: String,
    #[n(8)]
    pub booted: Timestamp,
    #[n(9)]
    pub agent_started: Timestamp,
    #[n(10)]
    pub agent_pid: u32,
    /// How processes are tracked: `cgroup` or `subreaper`.
    #[n(11)]
    pub proctrack: String,
    #[n(12)]
    pub enforces_memory: bool,
    #[n(13)]
    pub numa: Vec<NumaNode>,
    /// By which it is known as the peer of another node's traffic.
    #[n(14)]
    pub addresses: Vec<std::net::IpAddr>,
    /// Why CRIU cannot save jobs here, if it cannot.
    #[n(15)]
    pub checkpoint_obstacle: Option<String>,
    #[n(16)]
    pub network: crate::NetworkFacts,
    /// Those that were found. The configuration may declare others.
    #[n(17)]
    pub gpus: Vec<crate::Gpu>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NumaNode {
    /// The kernel's number.
    #[n(0)]
    pub id: u32,
    /// In the node's own numbering. None for memory that has no CPUs of its own.
    #[n(1)]
    pub cpus: crate::IndexSet,
    #[n(2)]
    pub memory_mb: u64,
}

/// Why a node takes no new jobs.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Outage {
    #[n(0)]
    pub kind: OutageKind,
    #[n(1)]
    pub reason: crate::Bytes,
    #[n(2)]
    pub since: Timestamp,
    /// The name of the user who asked for it; none when Drover decided.
    #[n(3)]
    pub by: Option<String>,
    /// The node was silent or its spool full, and it is back in service as soon as its agent is.
    #[n(4)]
    pub ends_on_return: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum OutageKind {
    /// Running jobs finish.
    #[n(0)]
    Drain,
    /// Running jobs are ended or requeued.
    #[n(1)]
    Down,
}

/// What is stored about a node.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Node {
    #[n(0)]
    pub name: NodeName,
    #[n(1)]
    pub facts: NodeFacts,
    #[n(2)]
    pub outage: Option<Outage>,
    /// Set with `scontrol`, in place of the configured ones.
    #[n(3)]
    pub features: Option<Vec<String>>,
    #[n(4)]
    pub weight: Option<u32>,
    #[n(5)]
    pub comment: Option<crate::Bytes>,
    /// The longest lease, in seconds, that the node may hold. None while its lease is lifted, when
    /// no length of silence proves that its jobs have stopped.
    #[n(6)]
    pub lease: Option<u32>,
}

/// A node as commands see it.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NodeStatus {
    #[n(0)]
    pub node: Node,
    /// Whether its agent is connected.
    #[n(1)]
    pub responding: bool,
    #[n(2)]
    pub features: Vec<String>,
    #[n(3)]
    pub weight: u32,
    #[n(4)]
    pub partitions: Vec<String>,
    #[n(5)]
    pub allocated_cpus: u32,
    #[n(6)]
    pub allocated_memory_mb: u64,
    /// Whether a job that has ended still has processes here.
    #[n(7)]
    pub completing: bool,
    #[n(8)]
    pub last_busy: Option<Timestamp>,
    #[n(9)]
    pub load: Option<NodeLoad>,
    /// Those that it offers, found or declared.
    #[n(10)]
    pub gpus: Vec<crate::Gpu>,
    #[n(11)]
    pub allocated_gpus: crate::IndexSet,
    /// The one in force here now.
    #[n(12)]
    pub reservation: Option<String>,
    #[n(13)]
    pub in_maintenance: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NodeLoad {
    /// The five-minute load average, times 100.
    #[n(0)]
    pub cpu_load: u32,
    #[n(1)]
    pub free_memory_mb: u64,
}

/// What an agent says at intervals, to have its lease renewed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Heartbeat {
    /// Milliseconds on the node's own clock. The lease runs from then, however late it arrives.
    #[n(0)]
    pub clock: u64,
    /// The length of the lease that its supervisors have. None if it is lifted, or not known.
    #[n(1)]
    pub holds: Option<u32>,
    /// For how long the lease has been out, and the node's requeueable jobs frozen.
    #[n(2)]
    pub lapsed_millis: u64,
}

/// Heartbeats in the length of one lease.
pub const HEARTBEATS_PER_LEASE: u32 = 10;
/// Either side closes a connection on which this many have gone missing.
pub const HEARTBEATS_MISSED: u32 = 3;
