//! The store in PostgreSQL, which any number of controllers share.

mod connect;
mod lease;
mod link;
mod passfile;
mod session;
mod tls;
mod url;
mod value;

pub use lease::{Lease, RollEntry, Tenure};
pub use link::Link;
pub use session::Session;
pub use url::Database;
