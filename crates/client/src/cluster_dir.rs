//! The directory of a cluster that runs on one machine, and which of its daemons are alive.
//!
//! A daemon holds a POSIX lock on its lock file for as long as it lives. The kernel names the
//! holder and drops the lock at its death, so a pid read here is never stale.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use drover_model::NodeName;
use rustix::process::{Flock, FlockType, Pid, fcntl_getlk};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterDir(PathBuf);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Daemon {
    Controller,
    /// Numbered from 2. Any of the controllers may lead.
    FurtherController(u32),
    Agent(NodeName),
}

impl Daemon {
    /// The first is 1.
    pub fn controller(number: u32) -> Self {
        if number == 1 { Self::Controller } else { Self::FurtherController(number) }
    }

    pub fn controller_number(&self) -> Option<u32> {
        match self {
            Self::Controller => Some(1),
            Self::FurtherController(number) => Some(*number),
            Self::Agent(_) => None,
        }
    }
}

impl std::fmt::Display for Daemon {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Controller => f.write_str("the controller"),
            Self::FurtherController(number) => write!(f, "controller {number}"),
            Self::Agent(node) => write!(f, "the agent of {node}"),
        }
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl ClusterDir {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The one spelling that daemons and jobs are given, the same before and after it is made.
    pub fn resolved(&self) -> io::Result<Self> {
        let mut resolved = PathBuf::new();
        for component in std::path::absolute(&self.0)?.components() {
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
                resolved = resolved.canonicalize().unwrap_or(resolved);
            }
        }
        Ok(Self(resolved))
    }

    /// Each host has its own, because machines that share a home directory must not share a store.
    pub fn personal() -> Option<Self> {
        let absolute = |path: &PathBuf| path.is_absolute();
        let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(absolute);
        let home = || Some(std::env::home_dir().filter(absolute)?.join(".local/state"));
        Some(Self(state.or_else(home)?.join("drover").join(host_name().replace('/', "_"))))
    }

    /// The cluster that has a door at `socket`, its own or a node's.
    pub fn around(socket: &Path) -> Option<Self> {
        let socket = std::path::absolute(socket).ok()?;
        socket.ancestors().skip(1).take(3).map(Self::at).find(Self::exists)
    }

    pub fn exists(&self) -> bool {
        self.controller().is_dir() && self.commands().is_dir()
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn door(&self) -> PathBuf {
        self.0.join("door.sock")
    }

    /// Where there are several controllers, each has its own, and [`Self::door`] is a link to the
    /// leader's.
    pub fn own_door(&self, controller: u32) -> PathBuf {
        self.0.join(format!("door.{controller}.sock"))
    }

    /// The controller's own door that `door` now leads to, if it is such a link.
    pub fn door_behind(door: &Path) -> Option<PathBuf> {
        let name = fs::read_link(door).ok()?;
        name.to_str()?.starts_with("door.").then(|| door.with_file_name(&name))
    }

    /// Holds the links `sbatch`, `srun` and the rest.
    pub fn commands(&self) -> PathBuf {
        self.0.join("commands")
    }

    /// Private to the cluster's owner: the store, and what describes the cluster as a whole.
    pub fn controller(&self) -> PathBuf {
        self.0.join("controller")
    }

    pub fn nodes(&self) -> PathBuf {
        self.0.join("nodes")
    }

    pub fn home_of(&self, daemon: &Daemon) -> PathBuf {
        match daemon {
            Daemon::Controller => self.controller(),
            Daemon::FurtherController(number) => self.controller().join(number.to_string()),
            Daemon::Agent(node) => self.nodes().join(&**node),
        }
    }

    pub fn door_of(&self, daemon: &Daemon) -> PathBuf {
        match daemon {
            Daemon::Controller | Daemon::FurtherController(_) => self.door(),
            Daemon::Agent(_) => self.home_of(daemon).join("door.sock"),
        }
    }

    pub fn lock_of(&self, daemon: &Daemon) -> PathBuf {
        self.home_of(daemon).join("daemon.lock")
    }

    /// Made once every node has registered, and removed before any daemon is started or stopped.
    pub fn ready_mark(&self) -> PathBuf {
        self.controller().join("ready")
    }

    pub fn controllers(&self) -> Vec<Daemon> {
        let further = (2..).map(Daemon::FurtherController);
        let further = further.take_while(|daemon| self.home_of(daemon).is_dir());
        [Daemon::Controller].into_iter().chain(further).collect()
    }

    /// In name order.
    pub fn agents(&self) -> io::Result<Vec<Daemon>> {
        let mut agents = Vec::new();
        for entry in fs::read_dir(self.nodes())? {
            agents.push(Daemon::Agent(entry?.file_name().to_string_lossy().as_ref().into()));
        }
        agents.sort();
        Ok(agents)
    }

    pub fn daemons(&self) -> io::Result<Vec<Daemon>> {
        Ok([self.controllers(), self.agents()?].concat())
    }

    /// None if it is not running. A daemon must not ask about itself: closing the file would
    /// release its lock.
    pub fn pid_of(&self, daemon: &Daemon) -> io::Result<Option<Pid>> {
        let file = match File::open(self.lock_of(daemon)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let Some(lock) = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))? else {
            return Ok(None);
        };
        // The kernel gives 0 for a holder in another pid namespace, and less for one on another host.
        let pid = lock.pid.filter(|pid| pid.as_raw_nonzero().get() > 0).ok_or_else(|| {
            io::Error::other(format!("{daemon} runs on another host or in another container"))
        })?;
        Ok(Some(pid))
    }

    pub fn is_ready(&self) -> bool {
        let running = |daemon| matches!(self.pid_of(daemon), Ok(Some(_)));
        let daemons = self.daemons().unwrap_or_default();
        // In this order, daemons that are still starting cannot pass for ready.
        !daemons.is_empty() && daemons.iter().all(running) && self.ready_mark().exists()
    }
}
