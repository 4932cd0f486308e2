//! Nodes: who holds their resources, and what happens when they come and go.

mod administer;
mod lease;
mod membership;
mod removal;
mod rosters;
mod share;
mod state;
mod table;

pub(crate) use share::near_first;
pub(crate) use state::NodeState;
pub(crate) use table::NodeTable;
