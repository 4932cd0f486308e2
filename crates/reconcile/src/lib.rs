//! What an agent makes of the controller's orders and of its supervisors' news, with no I/O or clock.
//!
//! Every decision follows from the ledger, so each order is safe to repeat and a new agent decides
//! as the old one would have. The agent and the simulation each supply a [`Host`].

mod host;
mod lease;
mod orders;
mod recovery;
mod reports;

pub use host::{Directive, Host, StepRecord, Steps, SupervisorId, steps_of};
pub use lease::{Lease, LeaseEnd};
pub use orders::obey;
pub use recovery::take_up;
pub use reports::{
    finish_step, repeat_reports, report_if_cleared, report_if_ended, report_unheard, unloaded,
};
