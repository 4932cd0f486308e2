//! Deciding which waiting jobs start, and where.
//!
//! A [`Policy`] reads a [`Snapshot`] and proposes a [`Plan`]. It changes nothing: the core checks
//! each start against the nodes as they are, and picks the very cores.

mod apply;
mod compact;
mod constraint;
mod fifo;
mod gpu_request;
mod gpus;
mod impossible;
mod offer;
mod place;
mod policy;
mod resume;
mod shape;
mod stock;

pub(crate) use apply::Scheduler;
pub use compact::Uplink;
pub(crate) use constraint::Constraint;
pub use fifo::FirstComeFirstServed;
pub(crate) use gpu_request::settle_gpus;
pub(crate) use gpus::{GpuNeed, GpuStock, stock_of};
pub(crate) use impossible::why_impossible;
pub use offer::{Occupants, Offer};
pub use place::Portion;
pub use policy::{Candidate, Plan, Policy, Snapshot, Start};
pub(crate) use shape::check_counts;
pub use shape::{Rules, Shape};
pub use stock::Stock;
