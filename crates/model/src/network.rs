//! Private networks: nodes' adapters, and the table that leases windows on them.
//!
//! A network has one rail for each adapter that it uses on a node. What a job can see of itself,
//! its addresses and host names, follows from positions in the table and not from the nodes there.

use std::fmt;
use std::net::Ipv4Addr;

use minicbor::{CborLen, Decode, Encode};

use crate::{NodeName, RunId, StepId, limits};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NetworkSettings {
    /// Interface names. With none, each node uses the one that reaches the controller.
    #[n(0)]
    pub adapters: Vec<String>,
    /// On each adapter.
    #[n(1)]
    pub windows: u32,
    /// The UDP port of the tunnels.
    #[n(2)]
    pub port: u16,
}

impl Default for NetworkSettings {
    fn default() -> Self {
        // Unassigned, and one that no user can take first.
        Self { adapters: Vec::new(), windows: 128, port: 297 }
    }
}

/// What an agent reports of its machine's network.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NetworkFacts {
    /// Those that are up and have an IPv4 address.
    #[n(0)]
    pub interfaces: Vec<Interface>,
    /// The name of the one that reaches the controller.
    #[n(1)]
    pub default_adapter: Option<String>,
    /// Replaces the configured port, for a node that shares its address with others.
    #[n(2)]
    pub own_port: Option<u16>,
    /// Why the node can give no private network.
    #[n(3)]
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Interface {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub address: Ipv4Addr,
    #[n(2)]
    pub mtu: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Adapter {
    #[n(0)]
    pub interface: Interface,
    #[n(1)]
    pub windows: u32,
}

/// The job or step that a network is leased to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, CborLen)]
pub struct NetworkHolder {
    #[n(0)]
    pub run: RunId,
    /// None for a job's network, which its steps share.
    #[n(1)]
    pub step: Option<StepId>,
}

/// Who is where. Stored with its holder, it is the only record of the leases.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NetworkTable {
    #[n(0)]
    pub key: u32,
    /// In the order of the holder's nodes.
    #[n(1)]
    pub members: Vec<TableEntry>,
    #[n(2)]
    pub bulk_transfer: bool,
    #[n(3)]
    pub rate: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TableEntry {
    #[n(0)]
    pub node: NodeName,
    /// What the job calls this position.
    #[n(1)]
    pub host_name: String,
    #[n(2)]
    pub port: u16,
    /// One for each rail.
    #[n(3)]
    pub windows: Vec<Window>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Window {
    #[n(0)]
    pub adapter: Interface,
    #[n(1)]
    pub number: u32,
}

/// A node's side of the switch, as commands see it.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct SwitchStatus {
    #[n(0)]
    pub node: NodeName,
    #[n(1)]
    pub port: u16,
    /// Why it has no adapter to offer.
    #[n(2)]
    pub obstacle: Option<String>,
    #[n(3)]
    pub adapters: Vec<Adapter>,
    #[n(4)]
    pub leases: Vec<WindowLease>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct WindowLease {
    #[n(0)]
    pub holder: NetworkHolder,
    #[n(1)]
    pub key: u32,
    #[n(2)]
    pub window: Window,
}

impl NetworkTable {
    /// Keys are below this, which leaves room for a rail's number in a 24-bit tunnel id.
    pub const KEYS: u32 = (1 << 24) / limits::ADAPTERS_PER_NODE as u32;
    /// Of each rail's subnet.
    pub const PREFIX_LENGTH: u8 = 18;
    /// 198.18.0.0/15 is set aside for tests of networks, so it hides none of a site's hosts.
    const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
    const RAIL_SIZE: u32 = 1 << (32 - Self::PREFIX_LENGTH);
    pub const MOST_MEMBERS: u32 = Self::RAIL_SIZE - 2;

    pub fn address(position: usize, rail: usize) -> Ipv4Addr {
        Ipv4Addr::from_bits(Self::FIRST_ADDRESS + rail as u32 * Self::RAIL_SIZE + position as u32)
    }

    pub fn hardware_address(position: usize, rail: usize) -> [u8; 6] {
        let [a, b, c, d] = Self::address(position, rail).octets();
        [2, 0, a, b, c, d]
    }

    /// The node that has this address within the network.
    pub fn node_at(&self, address: Ipv4Addr) -> Option<&NodeName> {
        let offset = address.to_bits().checked_sub(Self::FIRST_ADDRESS)?;
        let member = self.members.get((offset % Self::RAIL_SIZE) as usize)?;
        member.windows.get((offset / Self::RAIL_SIZE) as usize).map(|_| &member.node)
    }

    pub fn position_of(&self, node: &NodeName) -> Option<usize> {
        self.members.iter().position(|member| member.node == *node)
    }
}

impl From<RunId> for NetworkHolder {
    fn from(run: RunId) -> Self {
        Self { run, step: None }
    }
}

impl From<crate::StepKey> for NetworkHolder {
    fn from(key: crate::StepKey) -> Self {
        Self { run: key.run, step: Some(key.step) }
    }
}

impl fmt::Display for NetworkHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.run.job.fmt(f)?;
        self.step.map_or(Ok(()), |step| write!(f, ".{step}"))
    }
}
