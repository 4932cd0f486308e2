//! A private cluster on this machine: `drover up`, `env` and `down`.
//!
//! Whoever starts or stops daemons holds the directory's control lock, so these commands may race.

pub mod configuration;
mod down;
mod environment;
pub mod files;
pub mod host;
pub mod scope;
mod shape;
mod start;
mod stop;
mod tm_library;
mod up;

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use drover_client::{Client, Patience};
use drover_wire::call::ClusterStatus;

pub use down::down;
pub use environment::{print_environment, print_variables};
pub use shape::Shape;
pub use start::START_TIME;
pub use stop::within;
pub use up::{UpOptions, up};

/// The cluster's state as seen through one door, or none if that does not answer in time.
pub fn ask(door: &Path, time: Duration) -> Option<ClusterStatus> {
    call_within(door, time, Client::cluster)?.ok()
}

/// A daemon that is stopped or stuck accepts a call and never answers it.
pub fn call_within<T: Send + 'static>(
    door: &Path,
    time: Duration,
    call: impl FnOnce(&Client) -> T + Send + 'static,
) -> Option<T> {
    let client = Client::at(door).with_patience(Patience::NONE);
    let (sender, answer) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(call(&client)))).ok()?;
    answer.recv_timeout(time).ok()
}
