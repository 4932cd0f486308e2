//! Durable state and history, in SQLite.
//!
//! A row holds its whole record as CBOR, beside the few columns that queries select by. One commit
//! is one transaction, and it is on disk when `commit` returns.

mod accounts;
mod commit;
mod history;
mod members;
mod open;
mod postings;
mod read;
mod reservations;
mod search;
mod traffic;

use std::path::PathBuf;

use drover_model::{Job, Node, Step, StepId, Timestamp};
use minicbor::{Decode, Encode};

pub use commit::{Blob, Commit};
pub use history::{Entry, Position, Window};
pub use open::FORMAT_VERSION;
pub use postings::Posting;

/// The `ended` of a job that has not finished, which makes every time window a plain range.
const NOT_ENDED: i64 = i64::MAX;
const USUAL_RECORD_BYTES: usize = 768;

pub struct Store {
    connection: rusqlite::Connection,
    _lock: std::fs::File,
    epoch: i64,
    events_written: i64,
    /// What the latest searches found, oldest first, while there may be pages of them to come.
    found: std::cell::RefCell<Vec<search::Found>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the store {} has format {found}, which is newer than this program's {FORMAT_VERSION}; it was left untouched, so run the newer Drover that wrote it", .path.display())]
    Newer { path: PathBuf, found: u32 },
    #[error("{} is a database of some other program; move it away, or use another directory", .0.display())]
    Foreign(PathBuf),
    #[error("another controller is using the store {}; stop it first", .0.display())]
    InUse(PathBuf),
    #[error("cannot open the store {}: {source}", .path.display())]
    Open { path: PathBuf, source: Box<dyn std::error::Error + Send + Sync> },
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a stored record is damaged ({0}); restore the store from a backup")]
    Damaged(#[from] minicbor::decode::Error),
}

/// What a controller needs in order to carry on.
#[derive(Debug)]
pub struct Live {
    pub last_job: drover_model::JobId,
    pub jobs: Vec<Job>,
    pub steps: Vec<Step>,
    pub nodes: Vec<Node>,
    pub accounts: drover_model::Accounts,
    pub charges: Vec<drover_model::Charged>,
    pub reservations: Vec<drover_model::Reservation>,
    pub checkpoints: Vec<drover_model::Checkpoints>,
}

/// The reply to a request that changed something, kept so that a retry changes nothing more.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    pub request: [u8; 16],
    pub uid: u32,
    pub at: Timestamp,
    pub reply: Vec<u8>,
}

fn encode(record: &impl Encode<()>) -> rusqlite::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(USUAL_RECORD_BYTES);
    minicbor::encode(record, &mut bytes)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
    Ok(bytes)
}

fn decode<T: for<'b> Decode<'b, ()>>(row: &rusqlite::Row<'_>, column: usize) -> Result<T, Error> {
    Ok(minicbor::decode(row.get_ref(column)?.as_blob().map_err(rusqlite::Error::from)?)?)
}

/// Transfers come before the batch step, where no listing looks.
fn step_number(step: StepId) -> i64 {
    match step {
        StepId::Transfer(number) => -2 - i64::from(number),
        StepId::Batch => -1,
        StepId::Numbered(number) => number.into(),
    }
}

/// SQLite's integers are signed. No job has an id too large for one.
fn job_number(id: drover_model::JobId) -> i64 {
    id.0.try_into().unwrap_or(i64::MAX)
}
