//! Leasing network keys and adapters' windows to jobs and steps.
//!
//! A lease is a [`drover_model::NetworkTable`] stored with its holder, and the [`Ledger`] is only an
//! index of those. A node's windows come back when the holder is done with that node, which the
//! node reports only after it has unloaded the table. The key comes back with the last of them.

mod adapters;
mod lease;
mod ledger;

pub(crate) use adapters::{Rails, adapters_of, choices, wanted};
pub(crate) use lease::StepNetwork;
pub(crate) use ledger::Ledger;
