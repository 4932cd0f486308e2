//! The messages that Drover's processes exchange, and their framing.
//!
//! Fields are numbered as in `drover-model`, under the same rules. A change that an older peer
//! would misread raises [`frame::PROTOCOL_VERSION`].

pub mod accounts;
pub mod agent;
pub mod call;
pub mod checkpoint;
pub mod exchange;
pub mod frame;
pub mod lead;
pub mod membership;
pub mod sibling;
pub mod socket;
pub mod statistics;
pub mod stream;
pub mod task;
pub mod token;
pub mod watch;
pub mod wide;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use drover_model::Identity;
use minicbor::{CborLen, Decode, Encode};

/// The variable that names the socket through which commands reach their cluster.
pub const SOCKET_VARIABLE: &str = "DROVER_SOCKET";

/// The first frame that a command sends to a door.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Opening {
    /// Answered by one [`call::Reply`], or by a stream of them where the request says so.
    #[n(0)]
    Call(#[n(0)] Box<call::Call>),
    /// Followed by [`stream::Down`] frames, and answered by [`stream::Up`] frames.
    #[n(1)]
    Attach(#[n(0)] stream::Attach),
    /// A call in the name of this user, which a door takes only from its daemon's own user.
    #[n(2)]
    CallFor(#[n(0)] Box<drover_model::User>, #[n(1)] Box<call::Call>),
}

/// The first frame that a daemon sends to an agent.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum PeerOpening {
    #[n(0)]
    Relay(#[n(0)] stream::Relay),
    #[n(1)]
    Exchange(#[n(0)] exchange::Knock),
}

/// Where a daemon listens for other daemons.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Address {
    /// On this machine. Only the daemons' own user is let in.
    #[n(0)]
    Unix(#[n(0)] drover_model::Bytes),
    #[n(1)]
    Tcp(#[n(0)] Endpoint),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Endpoint {
    /// A name, or an IP address.
    #[n(0)]
    pub host: String,
    #[n(1)]
    pub port: u16,
    /// Whoever answers must prove to be this.
    #[n(2)]
    pub peer: Identity,
}

impl Address {
    pub fn into_endpoint(self) -> Option<Endpoint> {
        match self {
            Self::Unix(_) => None,
            Self::Tcp(endpoint) => Some(endpoint),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => path.fmt(f),
            Self::Tcp(endpoint) => endpoint.fmt(f),
        }
    }
}

impl Endpoint {
    /// A host to listen at.
    pub const EVERY_INTERFACE: &str = "*";

    /// None for a name that would have to be looked up.
    pub fn ip_of(host: &str) -> Option<IpAddr> {
        if host == "localhost" { Some(Ipv4Addr::LOCALHOST.into()) } else { host.parse().ok() }
    }

    pub fn is_loopback(&self) -> bool {
        Self::ip_of(&self.host).is_some_and(|address| address.is_loopback())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
