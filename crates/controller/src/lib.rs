//! The shell around the core: sockets, timers and commits.
//!
//! One thread serves the sockets and passes what arrives to the engine, a second thread that owns
//! the core and the store. With a database, a third keeps the lease, and each term in which this
//! controller leads has an engine of its own.

mod accounts;
mod agents;
mod calls;
mod checkpoints;
mod commands;
mod disclosure;
mod election;
mod engine;
mod explanations;
mod feed;
mod followers;
mod inbox;
mod liveness;
mod mail;
mod members;
mod meter;
mod muster;
mod office;
mod orders;
mod payloads;
mod port;
mod pruning;
mod queries;
mod receipts;
mod reload;
mod routes;
mod samples;
mod screening;
mod server;
mod signer;
mod store_errors;
mod tasks;
mod term;
mod tokens;
mod traffic;
mod vouching;
mod waiting_steps;

use std::path::PathBuf;

use drover_model::Settings;
use drover_wire::Address;
use drover_wire::lead::Candidate;

pub use reload::ReadSettings;

pub struct Config {
    /// Holds the store, unless that is a database.
    pub state_dir: PathBuf,
    pub sharing: Option<Sharing>,
    pub settings: Settings,
    /// The socket for commands on this machine.
    pub door: PathBuf,
    /// Where agents connect.
    pub listen: Address,
    pub read_settings: ReadSettings,
    /// Told when this controller begins to lead, and when it stops.
    pub on_leading: Box<dyn Fn(bool) -> std::io::Result<()> + Send + Sync>,
}

/// A database, which other controllers may use too.
pub struct Sharing {
    pub database: drover_store::Database,
    /// Where they are all on this machine: a link beside their doors, which leads to the leader's.
    pub common_door: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] drover_store::Error),
    #[error(transparent)]
    Trust(#[from] drover_trust::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("another cluster uses this database: its controller is pid {} on {}, at {}; stop that cluster, or give this one a database of its own", .0.pid, .0.host, .0.address)]
    OtherCluster(Box<Candidate>),
}

impl Error {
    /// Whether waiting for the database would be in vain.
    fn is_lasting(&self) -> bool {
        use drover_store::Error::{Claimed, Damaged, Foreign, Moved, Newer};
        match self {
            Self::Store(error) => matches!(
                error,
                Newer { .. } | Foreign(_) | Damaged(_) | Moved { .. } | Claimed { .. }
            ),
            _ => true,
        }
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Serves until SIGTERM or SIGINT. Running jobs carry on without it. SIGHUP reloads.
pub fn run(config: Config) -> Result<(), Error> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(server::serve(config))
}
