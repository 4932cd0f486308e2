//! Durable state and history, in SQLite or PostgreSQL.
//!
//! A row holds its whole record as CBOR, beside the columns that queries select by and those of
//! the views. One commit is one transaction, and it is on disk when `commit` returns.
//!
//! Every call blocks. None may be made from asynchronous code.

mod accounts;
mod commit;
mod copy;
mod error;
mod format;
mod history;
mod jobs;
mod members;
mod open;
mod postgres;
mod postings;
mod prune;
mod read;
mod search;
mod sql;
mod sqlite;
#[cfg(test)]
mod tests;
mod traffic;

use drover_model::{StepId, Timestamp};
use minicbor::Encode;

pub use commit::{Blob, Commit};
pub use copy::{Copied, back_up, copy, relocate};
pub use error::Error;
pub use format::FORMAT_VERSION;
pub use history::{Entry, Position, Window};
pub use open::Location;
pub use postgres::{Database, Lease, RollEntry, Tenure};
pub use postings::Posting;

/// What a cluster's own SQLite store is called.
pub const FILE_NAME: &str = "drover.db";

/// The `ended` of a job that has not finished, which makes every time window a plain range.
const NOT_ENDED: i64 = i64::MAX;
const USUAL_RECORD_BYTES: usize = 768;

pub struct Store {
    backend: open::Backend,
    epoch: i64,
    events_written: i64,
    /// The user and the time of ending that a round of pruning has got to.
    pruned_to: Option<(i64, i64)>,
    /// What the latest searches found, oldest first, while there may be pages of them to come.
    found: std::cell::RefCell<Vec<search::Found>>,
}

/// The reply to a request that changed something, kept so that a retry changes nothing more.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    pub request: [u8; 16],
    pub uid: u32,
    pub at: Timestamp,
    pub reply: Vec<u8>,
}

fn encode(record: &impl Encode<()>) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::with_capacity(USUAL_RECORD_BYTES);
    minicbor::encode(record, &mut bytes)?;
    Ok(bytes)
}

/// Transfers come before the batch step, where no listing looks.
fn step_number(step: StepId) -> i64 {
    match step {
        StepId::Transfer(number) => -2 - i64::from(number),
        StepId::Batch => -1,
        StepId::Numbered(number) => number.into(),
    }
}

/// SQL's integers are signed. No job has an id too large for one.
fn job_number(id: drover_model::JobId) -> i64 {
    id.0.try_into().unwrap_or(i64::MAX)
}
