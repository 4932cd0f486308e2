//! The shell around the core: sockets, timers and commits.
//!
//! One thread serves the sockets and passes what arrives to the engine, a second thread that owns
//! the core and the store.

mod accounts;
mod agents;
mod calls;
mod checkpoints;
mod commands;
mod disclosure;
mod engine;
mod followers;
mod inbox;
mod liveness;
mod mail;
mod members;
mod orders;
mod payloads;
mod port;
mod queries;
mod receipts;
mod reload;
mod samples;
mod screening;
mod server;
mod tasks;
mod traffic;
mod vouching;
mod waiting_steps;

use std::path::PathBuf;

use drover_model::Settings;
use drover_wire::Address;

pub use reload::ReadSettings;

pub struct Config {
    /// Holds the store.
    pub state_dir: PathBuf,
    pub settings: Settings,
    /// The socket for commands on this machine.
    pub door: PathBuf,
    /// Where agents connect.
    pub listen: Address,
    pub read_settings: ReadSettings,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] drover_store::Error),
    #[error(transparent)]
    Trust(#[from] drover_trust::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Serves until SIGTERM or SIGINT. Running jobs carry on without it. SIGHUP reloads.
pub fn run(config: Config) -> Result<(), Error> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(server::serve(config))
}
