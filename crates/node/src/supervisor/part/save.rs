//! Asking a part's processes to save themselves.

use super::Part;
use crate::proctrack::{Pid, Signal};
use crate::supervisor::spawn::Role;

/// Whether the process has a handler for the signal, or has blocked it to wait for it.
fn handles(pid: Pid, signal: u8) -> bool {
    let status = std::fs::read(format!("/proc/{}/status", pid.as_raw_pid())).unwrap_or_default();
    let mask = |line: &str| {
        let digits = line.strip_prefix("SigCgt:").or(line.strip_prefix("SigBlk:"))?;
        u128::from_str_radix(digits.trim(), 16).ok()
    };
    String::from_utf8_lossy(&status)
        .lines()
        .filter_map(mask)
        .any(|mask| mask >> (signal - 1) & 1 == 1)
}

impl Part {
    /// Signals the tasks or, if they are wrappers that the signal would kill, whichever of the
    /// part's processes handle it. Returns whether any process does.
    pub fn ask_to_save(&mut self, number: u8) -> bool {
        if !(1..=libc::SIGRTMAX()).contains(&number.into()) {
            return false;
        }
        // SAFETY: the number is in range, and the signal goes to other processes only.
        let signal = unsafe { Signal::from_raw_unchecked(number.into()) };
        let tasks = self.children.values().filter(|(role, _)| matches!(role, Role::Task(_)));
        let mut targets: Vec<Pid> = tasks.map(|(_, child)| child.pid).collect();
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
