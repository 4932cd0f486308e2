//! The bulky, private part of a job or step: what to run, and in which surroundings.

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, IndexSet, Shared};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Payload {
    #[n(0)]
    pub program: Shared<Program>,
    #[n(1)]
    pub context: Shared<ProcessContext>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Program {
    /// Starts with `#!`, and has Unix line ends.
    #[n(0)]
    Script {
        #[n(0)]
        text: Bytes,
        #[n(1)]
        arguments: Vec<Bytes>,
    },
    /// The first word is looked up on the task's own `PATH`.
    #[n(1)]
    Command(#[n(0)] Vec<Bytes>),
    /// A rank runs the first entry that names it.
    #[n(2)]
    PerRank(#[n(0)] Vec<RankCommand>),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct RankCommand {
    /// None takes every rank that no earlier entry named.
    #[n(0)]
    pub ranks: Option<IndexSet>,
    /// `%t` stands for the rank, and `%o` for its position among this entry's ranks.
    #[n(1)]
    pub words: Vec<Bytes>,
}

/// What tasks inherit from the command that submitted them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ProcessContext {
    /// As `Environment::pack` gives it. The node adds the variables of the job, step and task.
    #[n(0)]
    pub environment: Bytes,
    #[n(1)]
    pub umask: u32,
    #[n(2)]
    pub limits: Vec<ResourceLimit>,
    /// Start from the variables of the user's login shell on the node; `environment` overrides them.
    #[n(3)]
    pub login_environment: bool,
}

/// A soft limit of `setrlimit`; none means unlimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ResourceLimit {
    #[n(0)]
    pub resource: u32,
    #[n(1)]
    pub soft: Option<u64>,
}

/// The hash under which the store keeps a program or context.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct Digest(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 32]);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Encode, Decode, CborLen)]
pub struct PayloadRef {
    #[n(0)]
    pub program: Digest,
    #[n(1)]
    pub context: Digest,
}
