//! Starting daemons that owe nothing to the caller, and waiting until they serve.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use drover_client::{ClusterDir, Daemon, Patience};

use super::{files, scope};
use crate::nest::variables;
use crate::output::shown;
use crate::timeout::ask;

/// Long enough for the controller to read a queue of millions on a busy machine.
pub const START_TIME: Duration = Duration::from_secs(120);
/// A daemon that we did not start has had its time already.
const ANSWER_TIME: Duration = Duration::from_secs(20);
const ONE_TRY: Duration = Duration::from_secs(2);

pub struct Starter<'a> {
    dir: &'a ClusterDir,
    started: BTreeMap<Daemon, Started>,
    in_scope: Option<bool>,
}

struct Started {
    child: Child,
    /// Where its own lines begin.
    log_offset: u64,
}

impl<'a> Starter<'a> {
    pub fn new(dir: &'a ClusterDir) -> Result<Self> {
        keep_descriptors_from_children().context("cannot list this process's open files")?;
        Ok(Self { dir, started: BTreeMap::new(), in_scope: None })
    }

    pub fn started(&self) -> impl Iterator<Item = &Daemon> {
        self.started.keys()
    }

    /// Returns once each of them serves. One that was killed a moment ago may still hold its lock,
    /// so each is looked at again until it has answered.
    pub fn ensure(&mut self, daemons: &[Daemon]) -> Result<()> {
        self.ensure_that(daemons, Self::serves)
    }

    /// Starts the controllers, and returns once any of them leads.
    pub fn ensure_leader(&mut self) -> Result<()> {
        self.ensure_that(&self.dir.controllers(), |own, _| ask(&own.dir.door(), ONE_TRY).is_some())
    }

    pub fn start_absent(&mut self, daemons: &[Daemon]) -> Result<()> {
        daemons.iter().try_for_each(|daemon| self.start_if_absent(daemon))
    }

    fn ensure_that(
        &mut self,
        daemons: &[Daemon],
        is_ready: fn(&Self, &Daemon) -> bool,
    ) -> Result<()> {
        let since = Instant::now();
        let mut awaited = daemons.to_vec();
        loop {
            self.start_absent(&awaited)?;
            while awaited.last().is_some_and(|daemon| is_ready(self, daemon)) {
                awaited.pop();
            }
            let Some(late) = awaited.last() else { return Ok(()) };
            let time = if self.started.contains_key(late) { START_TIME } else { ANSWER_TIME };
            let Some(pause) = Patience::For(time).pause(since) else {
                let log = files::log(self.dir, late);
                bail!(
                    "{late} is running but does not answer; see {}, or kill it and try again",
                    shown(&log)
                );
            };
            std::thread::sleep(pause);
        }
    }

    /// Asks through the daemon's own door, which only a living one can answer, or the leader's.
    fn serves(&self, daemon: &Daemon) -> bool {
        let Some(cluster) = ask(&self.dir.door_of(daemon), ONE_TRY) else { return false };
        match daemon {
            Daemon::Controller if self.dir.controllers().len() == 1 => true,
            Daemon::Controller | Daemon::FurtherController(_) => {
                let Ok(Some(pid)) = self.dir.pid_of(daemon) else { return false };
                let (pid, leader) = (pid.as_raw_nonzero().get().unsigned_abs(), cluster.controller);
                leader.pid == pid || leader.standbys.iter().any(|(standby, _)| standby.pid == pid)
            }
            Daemon::Agent(name) => {
                cluster.nodes.iter().any(|status| status.node.name == *name && status.responding)
            }
        }
    }

    fn start_if_absent(&mut self, daemon: &Daemon) -> Result<()> {
        if let Some(started) = self.started.get_mut(daemon) {
            let Some(exit) = started.child.try_wait()? else { return Ok(()) };
            let path = files::log(self.dir, daemon);
            let mut log = File::open(&path)?;
            let mut lines = Vec::new();
            log.seek(SeekFrom::Start(started.log_offset))?;
            log.read_to_end(&mut lines)?;
            match String::from_utf8_lossy(&lines).rsplit_once("drover: ") {
                Some((_, error)) => bail!("{daemon} did not start: {}", error.trim_end()),
                None => bail!("{daemon} did not start ({exit}); see {}", shown(&path)),
            }
        }
        if self.dir.pid_of(daemon)?.is_none() {
            files::remove_if_present(&self.dir.ready_mark())?;
            let started = self.spawn(daemon).with_context(|| format!("cannot start {daemon}"))?;
            self.started.insert(daemon.clone(), started);
        }
        Ok(())
    }

    fn spawn(&mut self, daemon: &Daemon) -> Result<Started> {
        let program = std::env::current_exe()?;
        let mut command = Command::new(&program);
        match daemon {
            Daemon::Controller => command.arg("controller"),
            Daemon::FurtherController(number) => {
                command.args(["controller", &format!("--number={number}")])
            }
            Daemon::Agent(name) => {
                if *self.in_scope.get_or_insert_with(scope::is_available) {
                    command = scope::command(&program);
                }
                command.args(["agent", &format!("--name={name}")])
            }
        };
        variables::hide_outer_job(&mut command);
        let log = files::open_private(&files::log(self.dir, daemon))?;
        let log_offset = log.metadata()?.len();
        command.arg("--dir").arg(self.dir.path()).current_dir("/");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // SAFETY: `detach` makes only async-signal-safe calls.
        unsafe { command.pre_exec(detach) };
        Ok(Started { child: command.spawn()?, log_offset })
    }
}

/// A pipe of the caller's that a daemon kept would hang `$(sbatch ...)` for good.
fn keep_descriptors_from_children() -> std::io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse::<RawFd>() {
            // SAFETY: this changes only a flag, and fails harmlessly on a closed descriptor.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Leaves the caller's terminal, and undoes the signals that it blocked or ignored, as `nohup` and
/// a shell's `&` do: every job would inherit them.
fn detach() -> std::io::Result<()> {
    rustix::process::setsid()?;
    // SAFETY: zeroes are a valid `sigset_t`, and no handler is installed. A signal that cannot be
    // changed gives an error and nothing more.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
    Ok(())
}
