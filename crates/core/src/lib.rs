//! The cluster's state machine and scheduler, with no I/O or clock.
//!
//! A command and the time go in; changed records, events and effects come out through
//! [`Cluster::take_outbox`]. The caller stores the records and events in one transaction, and only
//! then replies or performs an effect. If that fails, it builds a new [`Cluster`] from the store.

mod accounts;
mod checkpoint;
mod cluster;
mod job;
mod node;
mod outbox;
mod reservation;
mod schedule;
mod step;
mod switch;

pub use cluster::{Caller, Cluster};
pub use job::{Acted, Forecast, NewJob};
pub use outbox::{CheckpointCommand, Effect, NodeCommand, Outbox};
pub use schedule::SchedulerWork;
pub use step::StepStart;
