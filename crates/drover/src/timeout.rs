//! Waiting for a condition, or for a daemon's answer, no longer than a given time.

use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use drover_client::{Client, Patience};
use drover_wire::call::ClusterStatus;

pub fn within(time: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let since = Instant::now();
    while !condition() {
        let Some(pause) = Patience::For(time).pause(since) else { return false };
        std::thread::sleep(pause);
    }
    true
}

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
