//! The links over which a step's supervisors exchange what its MPI ranks publish.
//!
//! A link runs from one supervisor through its agent and the other node's agent to that node's
//! supervisor. The agents keep nothing and read nothing. The sender holds each letter until it has
//! a receipt, so after any break it dials again and no letter is lost or repeated.

use drover_model::{Bytes, StepKey};
use minicbor::{CborLen, Decode, Encode};

use crate::stream::StepSecret;

/// Opens a link. [`Letter`] frames follow, and are answered by [`Receipt`] frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Knock {
    #[n(0)]
    pub step: StepKey,
    #[n(1)]
    pub secret: StepSecret,
    /// The sender's node id.
    #[n(2)]
    pub from: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Letter {
    /// Counts from 0 for each sender and receiver, across links.
    #[n(0)]
    pub number: u64,
    #[n(1)]
    pub body: Bytes,
}

/// How many letters the receiver has acted on. Also the first frame of each link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Receipt {
    #[n(0)]
    pub taken: u64,
}
