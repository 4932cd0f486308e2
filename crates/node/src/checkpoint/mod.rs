//! Saving and restoring a job's processes with CRIU: a node's side. See `docs/checkpoint-images.md`.
//!
//! ```text
//! warden (root, pid 1 of the sandbox)     runs CRIU, and outlives the agent
//!  └ shepherd (the owner)                 the root of what is saved
//!     └ an inner supervisor for each step its streams and MPI exchange are saved with it
//!        └ tasks
//! ```
//!
//! A step's pooled supervisor stays outside with its cgroup, lease and accounts, and relays for the
//! inner one. Whatever leads out of the tree is a stream that its user replays after a break, so a
//! restore simply hangs them all up.

mod cpu;
mod criu;
mod files;
pub mod image;
mod owner;
mod program;
pub(crate) mod protocol;
mod reserve;
mod restore;
mod rollback;
pub(crate) mod sandbox;
mod sandboxes;
pub(crate) mod save;
pub(crate) mod shepherd;
mod sockets;
mod tree;
pub mod trial;
mod warden;

use std::ffi::OsStr;
use std::process::ExitCode;

use drover_model::{CheckpointError, Fault};
pub use program::switch_to_jobs_program;
pub(crate) use sandboxes::Sandboxes;

/// The `main` of the process that the binary's first argument asks for, if it is one of these.
pub fn hidden_command(argument: &OsStr) -> Option<fn() -> ExitCode> {
    match argument.to_str()? {
        warden::COMMAND => Some(warden::main),
        shepherd::COMMAND => Some(shepherd::main),
        trial::COMMAND => Some(trial::main),
        _ => None,
    }
}

pub(crate) type Result<T> = std::result::Result<T, CheckpointError>;

pub(crate) trait Blame<T> {
    fn blame(self, fault: Fault) -> Result<T>;
}

impl<T, E: std::fmt::Display> Blame<T> for std::result::Result<T, E> {
    fn blame(self, fault: Fault) -> Result<T> {
        self.map_err(|error| fault.because(error.to_string()))
    }
}
