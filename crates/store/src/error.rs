//! How a store fails. Stores are named by their path or their URL, never with a password.

use crate::FORMAT_VERSION;

/// After any of these but [`Error::Uncertain`], the write that failed is not in the store.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the store {store} has format {found}, which is newer than this program's {FORMAT_VERSION}; it was left untouched, so run the newer Drover that wrote it"
    )]
    Newer { store: String, found: u32 },
    #[error("{0} is a database of some other program; move it away, or use another")]
    Foreign(String),
    #[error("another controller is using the store {0}; stop it first")]
    InUse(String),
    #[error("there is no cluster in the store {0}; check its name")]
    Empty(String),
    #[error(
        "the store {0} already holds a cluster, and was left untouched; name an empty database or a new file"
    )]
    NotEmpty(String),
    #[error(
        "the cluster has moved from {store} to {to}, and its jobs would run again here; use that store, or move back with `drover store copy`"
    )]
    Moved { store: String, to: String },
    #[error(
        "the database {store} holds unfinished jobs of {owner}; start that cluster and let them end, or give this one a database of its own. If that cluster is gone, restore a `drover store backup` into an empty database"
    )]
    Claimed { store: String, owner: String },
    #[error("the store's URL {0}")]
    Url(String),
    #[error("cannot open the store {store}: {cause}")]
    Open { store: String, cause: String },
    /// The same call may succeed later.
    #[error("cannot reach the database {store}: {cause}")]
    Unreachable { store: String, cause: String },
    /// The write may or may not be in the store. Whatever is read next is final.
    #[error("lost the database {store} in the middle of a commit: {cause}")]
    Uncertain { store: String, cause: String },
    #[error("another controller has taken the lead")]
    Deposed,
    #[error("the database refused: {0}")]
    Postgres(String),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("cannot encode a record: {0}")]
    Encode(#[from] minicbor::encode::Error<std::convert::Infallible>),
    #[error("a stored record is damaged ({0}); restore the store from a backup")]
    Damaged(#[from] minicbor::decode::Error),
}

impl Error {
    pub(crate) fn open(store: impl ToString, cause: impl ToString) -> Self {
        Self::Open { store: store.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn damaged(what: &str) -> Self {
        Self::Damaged(minicbor::decode::Error::message(what))
    }
}
