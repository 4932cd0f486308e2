//! Steps: their share of a job, their launch and their end.

mod distribute;
mod end;
mod gpus;
mod layout;
mod start;
mod table;

pub use start::StepStart;
pub(crate) use table::StepTable;
