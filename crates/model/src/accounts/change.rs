//! What an administrator may do to accounts, associations and QOS.

use std::collections::BTreeSet;

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, LimitKind, PreemptMode, Subject};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum AccountChange {
    /// An account goes beneath `root`, and a user's first account becomes their default.
    #[n(0)]
    Add(#[n(0)] Subject),
    #[n(1)]
    Set(#[n(0)] Subject, #[n(1)] AccountSetting),
    /// An account's users go with it.
    #[n(2)]
    Remove(#[n(0)] Subject),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum AccountSetting {
    #[n(0)]
    Parent(#[n(0)] String),
    #[n(1)]
    Description(#[n(0)] Bytes),
    #[n(2)]
    Organization(#[n(0)] Bytes),
    #[n(3)]
    Shares(#[n(0)] Option<u32>),
    /// None lifts it.
    #[n(4)]
    Limit(#[n(0)] LimitKind, #[n(1)] Option<u64>),
    #[n(5)]
    AllowedQos(#[n(0)] ListChange),
    #[n(6)]
    DefaultQos(#[n(0)] Option<String>),
    /// Makes a user's association their default one.
    #[n(7)]
    MakeDefault,
    /// Forgets the use of the jobs that have ended.
    #[n(8)]
    ResetUsage,
    #[n(9)]
    Priority(#[n(0)] u32),
    #[n(10)]
    DenyOnLimit(#[n(0)] bool),
    #[n(11)]
    UsageFactor(#[n(0)] u32),
    #[n(12)]
    Preempt(#[n(0)] ListChange),
    #[n(13)]
    PreemptMode(#[n(0)] Option<PreemptMode>),
    #[n(14)]
    GraceTime(#[n(0)] u32),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ListChange {
    /// Whether the list is emptied first.
    #[n(0)]
    pub replaces: bool,
    #[n(1)]
    pub added: Vec<String>,
    #[n(2)]
    pub removed: Vec<String>,
}

impl ListChange {
    pub fn apply_to(&self, list: &mut BTreeSet<String>) {
        list.retain(|name| !self.replaces && !self.removed.contains(name));
        list.extend(self.added.iter().cloned());
    }
}
