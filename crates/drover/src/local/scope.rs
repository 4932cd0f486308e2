//! A cgroup for an ordinary user's agent, from systemd's user manager.
//!
//! Only agents go into a scope. The controller stays in the login session, which keeps that
//! session, and with it the user manager and the agents, alive after the user logs out.

use std::path::Path;
use std::process::{Command, Stdio};

/// Runs `program` in place of `systemd-run`, so under the same pid.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new("systemd-run");
    command.args(["--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--"]);
    command.arg(program);
    command
}

pub fn is_available() -> bool {
    let runtime = std::env::var_os("XDG_RUNTIME_DIR");
    let has_manager = runtime.is_some_and(|path| Path::new(&path).join("systemd/private").exists());
    // Root needs no help, and a scope would take the agent out of an enclosing job's limits.
    has_manager
        && !rustix::process::geteuid().is_root()
        && std::env::var_os("SLURM_JOB_ID").is_none()
        && command(Path::new("true"))
            .stdin(Stdio::null())
            .output()
            .is_ok_and(|ran| ran.status.success())
}
