//! Stopping daemons, and clearing up after them whether they stopped or were killed.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use drover_client::{ClusterDir, Daemon};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, test_kill_process, waitpid};

use super::{files, host};
use crate::timeout::within;

const EXIT_TIME: Duration = Duration::from_secs(15);
/// For init to collect a daemon that has exited, so that `ps` lists it no more.
/// A container's first process may never do so.
const REAP_TIME: Duration = Duration::from_secs(3);

/// Ends every process of the cluster. One failure does not keep the rest from being stopped.
pub fn everything(dir: &ClusterDir) -> Result<()> {
    files::remove_if_present(&dir.ready_mark())?;
    let daemons = dir.daemons()?;
    let (controllers, agents) = daemons.split_at(dir.controllers().len());
    let pids: Vec<Pid> = daemons.iter().filter_map(|daemon| dir.pid_of(daemon).ok()?).collect();
    let mut results = vec![terminate(dir, agents)];
    results.extend(agents.iter().map(|agent| clear(dir, agent)));
    results.push(terminate(dir, controllers));
    let own_doors = controllers.iter().filter_map(Daemon::controller_number);
    results.extend(own_doors.map(|number| files::remove_if_present(&dir.own_door(number))));
    for daemon in &daemons {
        // Commands wait for a door that does not answer, but fail at once for a missing one.
        results.push(files::remove_if_present(&dir.door_of(daemon)));
        results.push(files::remove_if_present(&files::peer_socket(dir, daemon)));
    }
    results.into_iter().collect::<Result<()>>()?;
    within(REAP_TIME, || pids.iter().all(|&pid| is_gone(pid)));
    host::release(dir)
}

pub fn clear(dir: &ClusterDir, agent: &Daemon) -> Result<()> {
    // The cluster may next be started on another store, with epochs of its own.
    files::remove_if_present(&files::known_controllers(dir, agent))?;
    drover_node::agent::clear(&files::spool(dir, agent))
        .with_context(|| format!("cannot clear up after {agent}"))
}

/// Leaves running jobs alone.
pub fn terminate(dir: &ClusterDir, daemons: &[Daemon]) -> Result<()> {
    signal(dir, daemons, Signal::TERM).or_else(|_| signal(dir, daemons, Signal::KILL))
}

/// Sends the signal and waits for them to exit.
pub fn signal(dir: &ClusterDir, daemons: &[Daemon], signal: Signal) -> Result<()> {
    let mut signalled = Vec::new();
    for daemon in daemons {
        if let Some(pid) = dir.pid_of(daemon)? {
            let _ = kill_process(pid, signal);
            let _ = kill_process(pid, Signal::CONT);
            signalled.push((daemon, pid));
        }
    }
    for &(daemon, pid) in &signalled {
        if !within(EXIT_TIME, || dir.pid_of(daemon).is_ok_and(|holder| holder != Some(pid))) {
            bail!("{daemon}, pid {}, will not exit", pid.as_raw_nonzero());
        }
    }
    Ok(())
}

fn is_gone(pid: Pid) -> bool {
    // It may be this process's own child.
    let _ = waitpid(Some(pid), WaitOptions::NOHANG);
    test_kill_process(pid).is_err()
}
