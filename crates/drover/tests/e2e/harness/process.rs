//! Finding and signalling the processes that a test started.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

#[track_caller]
pub fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// For a process that may have ended since it was found.
pub fn signal_if_alive(pid: i32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid).unwrap(), signal);
}

/// The pid and command line of each process whose program or working directory is under `directory`.
pub(super) fn under(directory: &Path) -> Vec<(i32, String)> {
    let describe = |process: &Path| {
        let pid = process.file_name()?.to_str()?.parse().ok()?;
        let inside =
            |link| process.join(link).read_link().is_ok_and(|to| to.starts_with(directory));
        let words = (inside("exe") || inside("cwd")).then(|| fs::read(process.join("cmdline")))?;
        Some((pid, String::from_utf8_lossy(&words.ok()?).replace('\0', " ")))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| describe(&entry.path())).collect()
}
