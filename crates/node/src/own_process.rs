//! What the agent and its helpers do alike: supervisors, keepers, wardens and PMIx servers.

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::ptr;

use rustix::process::{Pid, Resource};

/// Starts our own program with a hidden `command`, even after an upgrade has replaced its file.
/// This is `posix_spawn`, which does not copy the agent's memory as a fork would.
pub fn start_helper(
    command: &str,
    directory: Option<&Path>,
    input: OwnedFd,
) -> io::Result<Option<Pid>> {
    let mut child = tokio::process::Command::new("/proc/self/exe")
        .arg0("drover")
        .arg(command)
        .args(directory)
        .env_clear()
        .envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)))
        .stdin(input)
        .stdout(Stdio::null())
        .spawn()?;
    let pid = child.id().and_then(|pid| Pid::from_raw(pid as i32));
    tokio::spawn(async move { child.wait().await });
    Ok(pid)
}

/// A helper's standard error is the agent's log.
pub fn log(helper: &str, message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "drover {helper} {}: {message}", std::process::id());
}

pub fn exit_code(helper: &str, result: io::Result<()>) -> ExitCode {
    result.inspect_err(|error| log(helper, error)).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Returns the soft limit that it had.
pub fn allow_most_open_files() -> io::Result<Option<u64>> {
    let mut open_files = rustix::process::getrlimit(Resource::Nofile);
    let usual = std::mem::replace(&mut open_files.current, open_files.maximum);
    rustix::process::setrlimit(Resource::Nofile, open_files)?;
    Ok(usual)
}

/// Only SIGKILL and SIGSTOP then reach this process. Children that a `Spawner` starts get all.
pub fn block_signals() {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut());
    }
}

pub fn close_inherited_descriptors() -> io::Result<()> {
    let number = |entry: std::fs::DirEntry| entry.file_name().to_str()?.parse::<RawFd>().ok();
    let open: Vec<RawFd> =
        std::fs::read_dir("/proc/self/fd")?.flatten().filter_map(number).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process has opened a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// For work that changes its thread's identity or namespaces.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
