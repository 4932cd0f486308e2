//! Which of a cluster's controllers leads, as they tell agents and each other.

use drover_model::Bytes;
use minicbor::{CborLen, Decode, Encode};

use crate::Address;

/// A controller's answer to [`crate::agent::FromAgent::Seek`].
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Standing {
    /// The agent may greet it on this connection, which closes when the lead ends. There is no
    /// epoch where the store is a file, which no second controller can open.
    #[n(0)]
    Leads {
        #[n(0)]
        epoch: Option<u64>,
    },
    /// Another `Standing` follows when that changes.
    #[n(1)]
    Waits {
        #[n(0)]
        why: String,
    },
}

/// One of the controllers that share a database, in its own words.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Candidate {
    #[n(0)]
    pub host: String,
    #[n(1)]
    pub pid: u32,
    #[n(2)]
    pub version: String,
    /// Where agents reach it.
    #[n(3)]
    pub address: Address,
    /// Of a cluster on one machine.
    #[n(4)]
    pub directory: Option<Bytes>,
    /// How many other hosts follow it, or reach it and have no leader.
    #[n(5)]
    pub agents: u32,
}

/// The newest epoch that an agent has heard of. It follows no leader of an older one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct NewestEpoch(#[n(0)] u64);

impl NewestEpoch {
    pub fn get(self) -> u64 {
        self.0
    }

    /// Whether to follow a leader of this epoch, which is then the newest.
    pub fn admit(&mut self, epoch: u64) -> bool {
        self.0 = self.0.max(epoch);
        self.0 == epoch
    }
}
