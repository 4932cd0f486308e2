//! The cgroups of a node, a job or a step, one in each hierarchy that the node can use.
//!
//! They nest at a fixed depth, `ORIGIN/drover-NODE-ID/job-JOB.ATTEMPT/step-STEP`, and only a
//! step's cgroup, or a sandbox's `shepherd` beside it, holds processes.
//! Daemons and supervisors stay outside the node's. Brief tasks of an array take turns in one that
//! has another name in place of the job's.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use drover_model::{Bytes, IndexSet, RunId, StepId};
use minicbor::{CborLen, Decode, Encode};

use super::{MemoryMeter, OpenFiles, origin};
use crate::at_path;

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Cgroups {
    /// In cgroup v2. Without it, processes are tracked by a subreaper.
    #[n(0)]
    pub unified: Option<Bytes>,
    #[n(1)]
    pub unified_has_memory: bool,
    #[n(2)]
    pub unified_has_cpuset: bool,
    /// In the version 1 hierarchies of a hybrid host.
    #[n(3)]
    pub legacy_memory: Option<Bytes>,
    #[n(4)]
    pub legacy_cpuset: Option<Bytes>,
}

/// In microseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct CpuTime {
    #[n(0)]
    pub user: u64,
    #[n(1)]
    pub system: u64,
}

impl CpuTime {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            user: self.user.saturating_sub(earlier.user),
            system: self.system.saturating_sub(earlier.system),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Limits {
    pub memory_bytes: Option<u64>,
    /// In the kernel's numbering.
    pub cpus: Option<IndexSet>,
}

impl Cgroups {
    /// Makes a node's cgroups, with every controller that it needs and can have.
    pub fn for_node(name: &str, confine_cpus: bool) -> Self {
        let mut cgroups = Self::where_possible(name, confine_cpus);
        let pass_down = |controller: &str| {
            cgroups.unified().is_some_and(|path| {
                path.parent().is_some_and(|origin| origin::enable(origin, controller))
                    && write(path, "cgroup.subtree_control", format_args!("+{controller}")).is_ok()
            })
        };
        let controllers = (pass_down("memory"), confine_cpus && pass_down("cpuset"));
        (cgroups.unified_has_memory, cgroups.unified_has_cpuset) = controllers;
        cgroups
    }

    /// Makes a cgroup beneath this process's own, in each hierarchy where it may.
    pub fn where_possible(name: &str, confine_cpus: bool) -> Self {
        let beneath = |origin: PathBuf| {
            let path = origin.join(name);
            make(&path).is_ok().then_some(path)
        };
        let unified = origin::unified().filter(|origin| origin::is_delegated(origin));
        let mut cgroups =
            Self { unified: unified.and_then(beneath).map(Into::into), ..Self::default() };
        if let Some(path) = origin::legacy("memory").and_then(beneath) {
            // Already on, and fixed, since Linux 5.11.
            let _ = write(&path, "memory.use_hierarchy", 1);
            cgroups.legacy_memory = Some(path.into());
        }
        if confine_cpus && let Some(path) = origin::legacy("cpuset").and_then(beneath) {
            match inherit(&path, "cpuset.mems").and_then(|()| inherit(&path, "cpuset.cpus")) {
                Ok(()) => cgroups.legacy_cpuset = Some(path.into()),
                Err(_) => drop(fs::remove_dir(path)),
            }
        }
        cgroups
    }

    pub fn of_run(&self, run: RunId) -> Self {
        self.child(&format!("job-{}.{}", run.job, run.attempt))
    }

    /// A step stays in its job's cpuset; affinity binds its tasks further.
    pub fn of_step(&self, step: StepId) -> Self {
        Self {
            legacy_cpuset: None,
            unified_has_cpuset: false,
            ..self.child(&format!("step-{step}"))
        }
    }

    /// For what runs in a job's sandbox outside any step.
    pub fn of_shepherd(&self) -> Self {
        Self { unified_has_cpuset: false, ..self.child("shepherd") }
    }

    /// Moves a process in, with its threads.
    pub fn admit(&self, pid: i32) -> io::Result<()> {
        self.directories().try_for_each(|cgroup| write(cgroup, "cgroup.procs", pid))
    }

    /// Those directly beneath them, once for each hierarchy in which they exist.
    pub fn children(&self) -> impl Iterator<Item = Self> {
        let paths = self.directories().flat_map(subgroups);
        paths.filter_map(|path| Some(self.child(path.file_name()?.to_str()?)))
    }

    pub fn child(&self, name: &str) -> Self {
        let beneath = |path: &Option<Bytes>| Some(path.as_ref()?.as_path().join(name).into());
        Self {
            unified: beneath(&self.unified),
            legacy_memory: beneath(&self.legacy_memory),
            legacy_cpuset: beneath(&self.legacy_cpuset),
            ..*self
        }
    }

    pub fn directories(&self) -> impl Iterator<Item = &Path> {
        let paths = [&self.unified, &self.legacy_memory, &self.legacy_cpuset];
        paths.into_iter().flatten().map(Bytes::as_path)
    }

    pub fn unified(&self) -> Option<&Path> {
        self.unified.as_ref().map(Bytes::as_path)
    }

    pub fn confines_cpus(&self) -> bool {
        self.unified_has_cpuset || self.legacy_cpuset.is_some()
    }

    /// None where memory is neither limited nor counted.
    pub fn memory(&self) -> Option<MemoryMeter<'_>> {
        match &self.legacy_memory {
            Some(path) => Some(MemoryMeter::legacy(path.as_path())),
            None => self.unified().filter(|_| self.unified_has_memory).map(MemoryMeter::unified),
        }
    }

    /// Safe to repeat.
    pub fn create(&self, limits: &Limits) -> io::Result<()> {
        self.directories().try_for_each(make)?;
        if let (Some(memory), Some(bytes)) = (self.memory(), limits.memory_bytes) {
            memory.limit(bytes)?;
        }
        if let Some(path) = self.legacy_cpuset.as_ref().map(Bytes::as_path) {
            inherit(path, "cpuset.mems")?;
            match &limits.cpus {
                Some(cpus) => write(path, "cpuset.cpus", cpus.ranges())?,
                None => inherit(path, "cpuset.cpus")?,
            }
        }
        match (self.unified(), &limits.cpus) {
            (Some(path), Some(cpus)) if self.unified_has_cpuset => {
                write(path, "cpuset.cpus", cpus.ranges())
            }
            _ => Ok(()),
        }
    }

    /// As [`Self::create`], for a job, whose steps get limits and counters of their own.
    pub fn create_parent(&self, limits: &Limits) -> io::Result<()> {
        self.create(limits)?;
        match self.unified() {
            Some(path) if self.unified_has_memory => {
                write(path, "cgroup.subtree_control", "+memory")
            }
            _ => Ok(()),
        }
    }

    /// Removes them and all beneath them, none of which may hold a process. Safe to repeat.
    pub fn remove(&self) -> io::Result<()> {
        self.directories().map(remove_tree).fold(Ok(()), Result::and)
    }

    /// Of every process that was ever inside.
    pub fn cpu_time(&self, files: &OpenFiles) -> Option<CpuTime> {
        let text = files.read(self.unified()?, "cpu.stat")?;
        Some(CpuTime { user: field(&text, "user_usec")?, system: field(&text, "system_usec")? })
    }
}

fn make(cgroup: &Path) -> io::Result<()> {
    match fs::create_dir(cgroup) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(at_path(cgroup)(error)),
        _ => Ok(()),
    }
}

/// A new version 1 cpuset is empty, and takes no process until it is filled.
fn inherit(cgroup: &Path, file: &str) -> io::Result<()> {
    let parents = cgroup.parent().and_then(|parent| read(parent, file));
    write(cgroup, file, parents.unwrap_or_default())
}

pub(super) fn subgroups(cgroup: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path())
}

pub(super) fn remove_tree(cgroup: &Path) -> io::Result<()> {
    match fs::remove_dir(cgroup) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            subgroups(cgroup).try_for_each(|subgroup| remove_tree(&subgroup))?;
            fs::remove_dir(cgroup).map_err(at_path(cgroup))
        }
        _ => Ok(()),
    }
}

pub(super) fn write(cgroup: &Path, file: &str, value: impl Display) -> io::Result<()> {
    let path = cgroup.join(file);
    let open = File::options().write(true).open(&path);
    open.and_then(|mut file| file.write_all(value.to_string().as_bytes())).map_err(at_path(&path))
}

pub(super) fn read(cgroup: &Path, file: &str) -> Option<String> {
    io::read_to_string(File::open(cgroup.join(file)).ok()?).ok()
}

pub(super) fn number(cgroup: &Path, file: &str) -> Option<u64> {
    read(cgroup, file)?.trim().parse().ok()
}

/// From lines of `name value`.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}
