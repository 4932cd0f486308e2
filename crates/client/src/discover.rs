//! Finding the cluster that a command should talk to.
//!
//! Only the personal cluster is ever started here, and never where a site has configured its own,
//! nor inside a job: work meant for a real cluster must not run on a login node by accident.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use drover_model::site;
use drover_wire::SOCKET_VARIABLE;

use crate::{Client, ClusterDir, Error};

/// The cluster that this process's environment points at.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    Socket(PathBuf),
    Personal(ClusterDir),
}

impl Target {
    pub fn of_this_process() -> Result<Self, Error> {
        if let Some(socket) = std::env::var_os(SOCKET_VARIABLE).filter(|path| !path.is_empty()) {
            // `drover env` names the personal cluster too, and that must not stop its restarts.
            let is_named = |dir: &ClusterDir| {
                Path::new(&socket).parent().and_then(Path::file_name) == dir.path().file_name()
                    && dir.resolved().is_ok_and(|dir| dir.door() == socket)
            };
            let personal = ClusterDir::personal().filter(is_named);
            return Ok(personal.map_or(Self::Socket(socket.into()), Self::Personal));
        }
        // A directory that we may not search still shows that the site has a cluster.
        // A host that has joined one has state, and may have no configuration.
        let exists = |path| Path::new(path).try_exists().unwrap_or(true);
        if exists(site::CONFIGURATION) || exists(site::STATE_DIR) {
            return Ok(Self::Socket(Path::new(site::RUN_DIR).join(site::DOOR)));
        }
        ClusterDir::personal().map(Self::Personal).ok_or_else(|| {
            Error::NoCluster(format!("set HOME for a personal one, or {SOCKET_VARIABLE}"))
        })
    }

    pub fn socket(&self) -> PathBuf {
        match self {
            Self::Socket(socket) => socket.clone(),
            Self::Personal(dir) => dir.door(),
        }
    }
}

impl Client {
    /// Starts the personal cluster if that is the target and it is not running.
    pub fn discover() -> Result<Self, Error> {
        let target = Target::of_this_process()?;
        if let Target::Personal(dir) = &target
            && !dir.is_ready()
        {
            match std::env::var_os("SLURM_JOB_ID") {
                None => start(dir)?,
                Some(_) if dir.door().exists() => {}
                Some(_) => {
                    return Err(Error::NoCluster(format!(
                        "{SOCKET_VARIABLE} names no running cluster, and none is started inside a \
                         job; keep that variable in the job's environment, or run `drover up`"
                    )));
                }
            }
        }
        Ok(Self::at(target.socket()))
    }
}

/// Every command is the `drover` binary under another name, so it can run `drover up` itself.
fn start(dir: &ClusterDir) -> Result<(), Error> {
    let up = Command::new(std::env::current_exe()?)
        .arg0("drover")
        .args(["up", "--on-demand", "--dir"])
        .arg(dir.path())
        .stdin(Stdio::null())
        .output()?;
    if !up.status.success() {
        let complaint = String::from_utf8_lossy(&up.stderr);
        let cause = complaint.trim().trim_start_matches("drover: ");
        return Err(Error::NoCluster(format!("your personal one did not start: {cause}")));
    }
    let _ = std::io::stderr().write_all(&up.stderr);
    Ok(())
}
