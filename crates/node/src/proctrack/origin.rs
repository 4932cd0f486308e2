//! The cgroups that this process was started in, or was given for its jobs. Nothing is made or
//! changed outside them.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use procfs::process::Process;
use rustix::fs::Access;

use super::cgroups::{number, read, write};
use super::{MemoryMeter, program};

/// The leaf that Drover's daemons move to when their origin has to be free of processes.
const DAEMONS: &str = "drover-daemons";

/// Names a delegated unit of systemd, in the same slice as ours, whose cgroup takes the jobs.
/// systemd cannot start a unit again while jobs with limits are beneath it.
const JOBS_UNIT: &str = "DROVER_JOBS_UNIT";

pub fn unified() -> Option<PathBuf> {
    let mut path = locate(None)?;
    // Another agent of the same `drover up` may have moved us already.
    if path.ends_with(DAEMONS) {
        path.pop();
    }
    let given = std::env::var_os(JOBS_UNIT).map(|unit| path.with_file_name(unit));
    Some(given.filter(|given| given.join("cgroup.type").exists()).unwrap_or(path))
}

/// Its one process is there only to keep it.
fn is_jobs_unit(cgroup: &Path) -> bool {
    std::env::var_os(JOBS_UNIT).is_some_and(|unit| cgroup.file_name() == Some(&unit))
}

pub fn legacy(controller: &str) -> Option<PathBuf> {
    locate(Some(controller))
}

fn locate(controller: Option<&str>) -> Option<PathBuf> {
    let us = Process::myself().ok()?;
    let membership = us.cgroups().ok()?.into_iter().find(|cgroup| match controller {
        Some(controller) => cgroup.controllers.iter().any(|name| name == controller),
        None => cgroup.hierarchy == 0,
    })?;
    us.mountinfo().ok()?.into_iter().find_map(|mount| {
        let fits = match controller {
            Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            None => mount.fs_type == "cgroup2",
        };
        let inside = Path::new(&membership.pathname).strip_prefix(&mount.root).ok()?;
        Some(mount.mount_point.join(inside)).filter(|path| fits && path.is_dir())
    })
}

/// Whether we may make cgroups in `origin` and move our children from it into them.
pub fn is_delegated(origin: &Path) -> bool {
    let writable = |path: &Path| rustix::fs::access(path, Access::WRITE_OK).is_ok();
    writable(origin) && writable(&origin.join("cgroup.procs"))
}

/// Whether the children of a version 2 `origin` have `controller`, or could be given it.
pub fn can_enable(origin: &Path, controller: &str) -> bool {
    lists(origin, "cgroup.subtree_control", controller)
        || lists(origin, "cgroup.controllers", controller)
            && (is_root(origin) || only_our_processes(origin).is_some())
}

/// Whether a version 2 hierarchy has the memory controller, and our place in it cannot pass that on,
/// as in a login session.
pub fn withholds_memory() -> bool {
    legacy("memory").is_none() && unified().is_some_and(|own| !can_enable(&own, "memory"))
}

/// Gives `controller` to the children of `origin`. Its processes must first go to a leaf, which we
/// do only if all of them are Drover's own.
pub(super) fn enable(origin: &Path, controller: &str) -> bool {
    // A sibling may fork between our look and our write.
    const ATTEMPTS: usize = 10;
    if lists(origin, "cgroup.subtree_control", controller) {
        return true;
    }
    if !can_enable(origin, controller) {
        return false;
    }
    for _ in 0..ATTEMPTS {
        // Beside processes, the kernel would grant cpuset and make every child unusable.
        if !is_root(origin) {
            let Some(pids) = only_our_processes(origin) else { return false };
            let leaf = origin.join(DAEMONS);
            let _ = fs::create_dir(&leaf);
            pids.iter().for_each(|pid| drop(write(&leaf, "cgroup.procs", pid)));
            if !pids.is_empty() {
                continue;
            }
        }
        match write(origin, "cgroup.subtree_control", format_args!("+{controller}")) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
            result => return result.is_ok(),
        }
    }
    false
}

/// Only the root lacks a type, and only the root may hold processes beside controlled children.
fn is_root(cgroup: &Path) -> bool {
    !cgroup.join("cgroup.type").exists()
}

fn lists(cgroup: &Path, file: &str, controller: &str) -> bool {
    read(cgroup, file).is_some_and(|names| names.split_whitespace().any(|name| name == controller))
}

/// The processes of `cgroup`, if all of them run the program that we run.
fn only_our_processes(cgroup: &Path) -> Option<Vec<String>> {
    let ours = program("self").ok()?;
    let pids = read(cgroup, "cgroup.procs")?;
    let mut present = Vec::new();
    for pid in pids.lines() {
        match program(pid) {
            // One that has just exited is no stranger.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found if found.as_ref().ok() == Some(&ours) || is_jobs_unit(cgroup) => {
                present.push(pid.to_owned());
            }
            _ => return None,
        }
    }
    Some(present)
}

/// The tightest memory limit on this process.
pub fn memory_limit_bytes() -> Option<u64> {
    let (unified, legacy) = (unified(), legacy("memory"));
    let unified = unified.iter().flat_map(|path| path.ancestors()).map(MemoryMeter::unified);
    let legacy = legacy.iter().flat_map(|path| path.ancestors()).map(MemoryMeter::legacy);
    unified.chain(legacy).filter_map(MemoryMeter::limit_bytes).min()
}

/// The tightest quota of CPU time on this process, in whole CPUs.
pub fn cpu_quota() -> Option<u64> {
    let (unified, legacy) = (unified(), legacy("cpu"));
    let unified = unified.iter().flat_map(|path| path.ancestors()).filter_map(|cgroup| {
        let text = read(cgroup, "cpu.max")?;
        let (quota, period) = text.trim().split_once(' ')?;
        quota.parse::<u64>().ok().zip(period.parse().ok())
    });
    let legacy = legacy.iter().flat_map(|path| path.ancestors()).filter_map(|cgroup| {
        number(cgroup, "cpu.cfs_quota_us").zip(number(cgroup, "cpu.cfs_period_us"))
    });
    unified.chain(legacy).filter_map(|(quota, period)| quota.checked_div(period)).min()
}
