//! The messages that Drover's processes exchange, and their framing.
//!
//! Fields are numbered as in `drover-model`, under the same rules. A change that an older peer
//! would misread raises [`frame::PROTOCOL_VERSION`].

pub mod agent;
pub mod call;
pub mod frame;
pub mod socket;
pub mod stream;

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
}

/// Where a daemon listens for other daemons.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Address {
    /// On this machine. Only the daemons' own user is let in.
    #[n(0)]
    Unix(#[n(0)] drover_model::Bytes),
}
