//! Asking a part's processes to save themselves.

use super::Part;
use super::orders::signal_numbered;
use crate::proctrack::{self, Pid};

/// Whether the process has a handler for the signal, or has blocked it to wait for it.
fn handles(pid: Pid, signal: u8) -> bool {
    let masks = proctrack::status(pid).map_or(0, |status| status.sigcgt | status.sigblk);
    masks.checked_shr(u32::from(signal) - 1).is_some_and(|mask| mask & 1 == 1)
}

impl Part {
    /// Signals the tasks or, if they are wrappers that the signal would kill, whichever of the
    /// part's processes handle it. Returns whether any process does.
    pub fn ask_to_save(&mut self, number: u8) -> bool {
        let Some(signal) = signal_numbered(number) else { return false };
        let mut targets: Vec<Pid> = self.tasks().collect();
        if !targets.iter().all(|&pid| handles(pid, number)) {
            targets = self.container().pids().unwrap_or_default();
            targets.retain(|&pid| handles(pid, number));
        }
        for &pid in &targets {
            let _ = rustix::process::kill_process(pid, signal);
        }
        !targets.is_empty()
    }
}
