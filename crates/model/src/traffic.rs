//! What steps send and receive, and the settings for counting it.

use std::net::IpAddr;

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, NodeName, StepKey, Timestamp};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Flow {
    #[n(0)]
    pub sent_bytes: u64,
    #[n(1)]
    pub sent_packets: u64,
    #[n(2)]
    pub received_bytes: u64,
    #[n(3)]
    pub received_packets: u64,
}

/// What a count covers. No two may be added together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub enum Channel {
    /// The step's own sockets, but for loopback.
    #[n(0)]
    Network,
    /// The step's own sockets, to and from its own machine.
    #[n(1)]
    Loopback,
    /// All that the node's interfaces carried while the step ran, whoever sent it.
    #[n(2)]
    Interfaces,
    /// The same for its InfiniBand and RoCE ports.
    #[n(3)]
    Ports,
}

/// The totals of a step on one node. A channel that was not measured has no entry.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct Traffic(#[n(0)] pub Vec<(Channel, Flow)>);

/// The rest of what is known of a step on one node. It is stored apart from the step's record,
/// and only if something was carried or a source failed.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TrafficDetail {
    #[n(0)]
    pub step: StepKey,
    #[n(1)]
    pub node: NodeName,
    #[n(2)]
    pub totals: Traffic,
    #[n(3)]
    pub series: Vec<(Channel, Vec<TrafficPoint>)>,
    /// Of [`Channel::Network`]. They add up to less than its total if there was no room for some.
    #[n(4)]
    pub peers: Vec<Peer>,
    /// Each names its source.
    #[n(5)]
    pub failures: Vec<String>,
}

/// Bytes since the step began.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TrafficPoint {
    #[n(0)]
    pub at: Timestamp,
    #[n(1)]
    pub sent: u64,
    #[n(2)]
    pub received: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Peer {
    #[n(0)]
    pub address: IpAddr,
    /// The controller sets this if the address belongs to one of the job's nodes.
    #[n(1)]
    pub node: Option<NodeName>,
    #[n(2)]
    pub flow: Flow,
}

/// A source that has no settings is not used.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TrafficSettings {
    /// Seconds between samples, for a job that names none. 0 samples at the start and end only.
    #[n(0)]
    pub interval: u32,
    #[n(1)]
    pub bpf: Option<BpfSettings>,
    #[n(2)]
    pub sysfs: Option<PortSettings>,
    #[n(3)]
    pub ofed: Option<PortSettings>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct BpfSettings {
    /// The configuration asks for it, so a node that cannot have it has failed.
    #[n(0)]
    pub is_required: bool,
    #[n(1)]
    pub peers_per_step: u32,
    #[n(2)]
    pub peers_per_node: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct PortSettings {
    /// Where the kernel lists them.
    #[n(0)]
    pub directory: Bytes,
    /// Empty means all of the machine's hardware.
    #[n(1)]
    pub names: Vec<String>,
    /// The width at which the counters wrap.
    #[n(2)]
    pub counter_bits: u8,
}

impl Flow {
    /// In the order of the fields.
    pub fn counts(self) -> [u64; 4] {
        [self.sent_bytes, self.sent_packets, self.received_bytes, self.received_packets]
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        let (left, right) = (self.counts(), other.counts());
        std::array::from_fn(|index| operation(left[index], right[index])).into()
    }
}

impl From<[u64; 4]> for Flow {
    fn from([sent_bytes, sent_packets, received_bytes, received_packets]: [u64; 4]) -> Self {
        Self { sent_bytes, sent_packets, received_bytes, received_packets }
    }
}

impl Channel {
    pub const ALL: [Self; 4] = [Self::Network, Self::Loopback, Self::Interfaces, Self::Ports];

    pub fn name(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::Loopback => "loopback",
            Self::Interfaces => "sysfs",
            Self::Ports => "ofed",
        }
    }

    pub fn is_node_wide(self) -> bool {
        matches!(self, Self::Interfaces | Self::Ports)
    }
}

impl Traffic {
    pub fn of(&self, wanted: Channel) -> Option<Flow> {
        self.0.iter().find(|(channel, _)| *channel == wanted).map(|&(_, flow)| flow)
    }

    /// Over the parts that measured the channel. None if none did.
    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>, channel: Channel) -> Option<Flow> {
        parts.into_iter().filter_map(|part| part.of(channel)).reduce(Flow::plus)
    }
}

impl Default for TrafficSettings {
    fn default() -> Self {
        Self { interval: 5, bpf: Some(BpfSettings::default()), sysfs: None, ofed: None }
    }
}

impl Default for BpfSettings {
    fn default() -> Self {
        Self { is_required: false, peers_per_step: 1024, peers_per_node: 32_768 }
    }
}
