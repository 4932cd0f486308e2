//! What a supervisor and its step's PMIx server say to each other, on a Unix stream.
//!
//! The server runs as the job's user, so the supervisor trusts its words no more than a task's.

use drover_model::{Bytes, IndexSet};
use minicbor::{CborLen, Decode, Encode};

use crate::pmi::Progress;
use crate::pmi::layout::Layout;

/// The namespace of the server itself, which its address names.
pub const SERVER_NAME: &str = "drover-server";

/// The first frame to the server.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Job {
    #[n(0)]
    pub namespace: String,
    #[n(1)]
    pub layout: Layout,
    /// Empty, and the user's own. The supervisor removes it.
    #[n(2)]
    pub scratch: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum ToServer {
    /// To a `Fence` or `Fetch`.
    #[n(0)]
    Answer {
        #[n(0)]
        ticket: u64,
        #[n(1)]
        data: Option<Bytes>,
    },
    /// Another node wants what `rank` has published. Answered with `Fetched`.
    #[n(1)]
    Fetch {
        #[n(0)]
        node_id: u32,
        #[n(1)]
        ticket: u64,
        #[n(2)]
        rank: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum FromServer {
    #[n(0)]
    Progress(#[n(0)] Progress),
    /// The node's share of these ranks, or of all, has entered a fence.
    #[n(1)]
    Fence {
        #[n(0)]
        ticket: u64,
        #[n(1)]
        ranks: Option<IndexSet>,
        #[n(2)]
        data: Bytes,
    },
    #[n(2)]
    Fetch {
        #[n(0)]
        ticket: u64,
        #[n(1)]
        rank: u32,
    },
    #[n(3)]
    Fetched {
        #[n(0)]
        node_id: u32,
        #[n(1)]
        ticket: u64,
        #[n(2)]
        data: Option<Bytes>,
    },
    #[n(4)]
    Failed(#[n(0)] Bytes),
}
