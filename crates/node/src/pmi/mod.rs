//! Starting MPI ranks: PMI-1, PMI-2 and PMIx for a step's part, and the exchange between its nodes.
//!
//! The service lives in the supervisor and never blocks it. Until a rank speaks it is one socket
//! for each task and one listener. Whatever goes wrong, a rank's nonsense included, becomes a
//! [`Failure`], which ends this step and nothing else.

mod classic;
mod collective;
pub mod dialect;
mod keys;
mod layout;
pub mod pmix;
mod post;
mod service;
pub(crate) mod variables;

use std::os::fd::RawFd;

use drover_model::Bytes;
use minicbor::{CborLen, Decode, Encode};
pub(crate) use post::End;
pub(crate) use service::{Failure, Service};

use crate::supervisor::protocol::Assignment;

/// A task's `PMI_FD`. It is above the single digits, which wrapper scripts use for themselves.
pub(crate) const DESCRIPTOR: RawFd = 23;

/// What a rank has told its server.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Progress {
    #[n(0)]
    Began(#[n(0)] u32),
    #[n(1)]
    Finalized(#[n(0)] u32),
    #[n(2)]
    Aborted {
        #[n(0)]
        rank: u32,
        #[n(1)]
        code: i32,
        #[n(2)]
        message: Bytes,
    },
}

/// Open MPI names shared files by a hash of this, so it differs between clusters on one machine.
fn namespace(assignment: &Assignment) -> String {
    let launch = &assignment.launch;
    let tag = blake3::keyed_hash(&launch.secret.0, b"namespace").to_hex();
    format!("drover.{}.{}", launch.step.key, &tag[..8])
}
