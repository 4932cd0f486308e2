//! What stands between the core and its agents, with no I/O or clock: reports on their way in,
//! orders on their way out, each node's silence, and how long replies are kept for retries.
//!
//! The controller and the simulation both call it.

mod orders;
mod reports;
mod retention;
mod silence;

pub use orders::{Undelivered, order_for, without_covered};
pub use reports::take_report;
pub use retention::Retention;
pub use silence::{Overdue, Silence};
