//! A cgroup for an agent, from systemd: the user's manager, or for root the system's.
//!
//! Only agents go into a scope. The controller stays in the login session, which keeps that
//! session, and with it the user manager and the agents, alive after the user logs out.

use std::path::Path;
use std::process::{Command, Stdio};

use drover_node::proctrack::origin;
use rustix::process::geteuid;

/// Runs `program` in place of `systemd-run`, so under the same pid.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new("systemd-run");
    command.args((!geteuid().is_root()).then_some("--user"));
    command.args(["--scope", "--quiet", "--collect", "--property=Delegate=yes"]);
    // The default is a share of the machine's pids, for all of the node's jobs together.
    command.args(["--property=TasksMax=infinity", "--"]).arg(program);
    command
}

/// Whether an agent that was started from here would gain by a scope, and can have one.
pub fn is_available() -> bool {
    let would_gain = match geteuid().is_root() {
        true => Path::new("/run/systemd/system").exists() && origin::withholds_memory(),
        false => std::env::var_os("XDG_RUNTIME_DIR")
            .is_some_and(|path| Path::new(&path).join("systemd/private").exists()),
    };
    // A scope would take the agent out of an enclosing job's limits.
    would_gain
        && ["SLURM_JOB_ID", "PBS_JOBID"].iter().all(|name| std::env::var_os(name).is_none())
        && command(Path::new("true"))
            .stdin(Stdio::null())
            .output()
            .is_ok_and(|ran| ran.status.success())
}
