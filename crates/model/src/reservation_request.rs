//! What administrators ask to have done to reservations.

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, ClockChange, Guests, NodeName, Repeat, TimeLimit, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ReservationRequest {
    /// None has a name made up for a new reservation.
    #[n(0)]
    pub name: Option<String>,
    #[n(1)]
    pub verb: ReservationVerb,
    /// All of them are made, or none.
    #[n(2)]
    pub changes: Vec<ReservationChange>,
    /// The caller's clock, for a reservation that repeats.
    #[n(3)]
    pub clock_changes: Vec<ClockChange>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum ReservationVerb {
    #[n(0)]
    Create,
    #[n(1)]
    Update,
    #[n(2)]
    Delete,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum ReservationChange {
    #[n(0)]
    Start(#[n(0)] Timestamp),
    #[n(1)]
    End(#[n(0)] Timestamp),
    #[n(2)]
    Duration(#[n(0)] TimeLimit),
    /// Seconds to add to the duration; negative takes away.
    #[n(3)]
    Extend(#[n(0)] i64),
    /// Leaves out the present or next period of a reservation that repeats.
    #[n(4)]
    Skip,
    #[n(5)]
    Nodes(#[n(0)] ListEdit, #[n(1)] Vec<NodeName>),
    #[n(6)]
    AllNodes,
    #[n(7)]
    NodeCount(#[n(0)] u32),
    #[n(8)]
    Partition(#[n(0)] Option<String>),
    #[n(9)]
    Features(#[n(0)] Option<String>),
    #[n(10)]
    Users(#[n(0)] ListEdit, #[n(1)] Guests),
    #[n(11)]
    Accounts(#[n(0)] ListEdit, #[n(1)] Guests),
    #[n(12)]
    Groups(#[n(0)] ListEdit, #[n(1)] Vec<u32>),
    /// As in Slurm, setting flags adds to those that it has.
    #[n(13)]
    Flags(#[n(0)] ListEdit, #[n(1)] Vec<ReservationFlag>),
    #[n(14)]
    Comment(#[n(0)] Option<Bytes>),
}

/// `=`, `+=` and `-=`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum ListEdit {
    #[n(0)]
    Set,
    #[n(1)]
    Add,
    #[n(2)]
    Remove,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum ReservationFlag {
    #[n(0)]
    Maintenance,
    #[n(1)]
    IgnoreJobs,
    #[n(2)]
    FreeJobs,
    #[n(3)]
    Repeat(#[n(0)] Repeat),
}

impl ListEdit {
    /// Leaves the list sorted, with each item once.
    pub fn apply<T: Ord>(self, list: &mut Vec<T>, mut items: Vec<T>) {
        items.sort();
        match self {
            Self::Set => *list = items,
            Self::Add => list.extend(items),
            Self::Remove => list.retain(|item| items.binary_search(item).is_err()),
        }
        list.sort();
        list.dedup();
    }
}
