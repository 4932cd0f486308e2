//! The user's command, and the minder between it and the nest, which sees to it that nothing the
//! command started is left, even if the nest is killed.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drover_client::ClusterDir;
use drover_model::Exit;
use drover_node::proctrack::Container;
use drover_wire::SOCKET_VARIABLE;
use rustix::process::{Signal, getppid};

use super::process::{self, Family, Signals};
use super::{GRACE, TICK, variables};
use crate::output::{note, shown};

/// What the command leaves behind has this long after SIGTERM.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);

pub struct UserCommand(Child);

impl UserCommand {
    pub fn start(mut words: Vec<OsString>, dir: &ClusterDir) -> Result<Self> {
        if words.is_empty() {
            let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
            words.push(shell.unwrap_or_else(|| "/bin/sh".into()));
        }
        let mut path = dir.commands().into_os_string();
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into()));
        let mut minder = process::part("minder")?;
        variables::hide_outer_job(&mut minder);
        minder.arg("--").args(words).env("PATH", path).env(SOCKET_VARIABLE, dir.door());
        Ok(Self(minder.spawn().context("cannot start the command")?))
    }

    pub fn has_exited(&mut self) -> bool {
        !process::is_running(&mut self.0)
    }

    /// SIGKILL follows SIGTERM, after the grace time.
    pub fn signal(&mut self, signal: Signal) {
        process::signal(&mut self.0, signal);
    }

    pub fn wait(mut self) -> Result<Exit> {
        self.signal(Signal::CONT);
        Ok(process::exit_of(self.0.wait()?))
    }
}

/// Returns the command's status as a shell would give it.
pub fn mind(words: &[OsString]) -> Result<u8> {
    let nest = getppid();
    let mut signals = Signals::of_a_nest()?;
    let (program, arguments) = words.split_first().context("there is no command")?;
    let mut family = match Family::start(Command::new(program).args(arguments)) {
        Ok(family) => family,
        Err(error) => {
            note(format_args!("cannot run {}: {error}", shown(program.as_ref())));
            return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    let mut terminated: Option<Instant> = None;
    while family.exit().is_none() && getppid() == nest {
        match signals.next(TICK) {
            Some(Signal::TERM) if terminated.is_none() && getppid() == nest => {
                terminated = Some(Instant::now());
                terminate(&family);
            }
            Some(signal @ (Signal::USR1 | Signal::USR2)) => family.signal_head(signal),
            _ => {}
        }
        if terminated.is_some_and(|since| since.elapsed() > GRACE) {
            family.kill();
        }
    }
    if getppid() == nest {
        if terminated.is_none() {
            terminate(&family);
        }
        family.await_end(&[], LEFTOVER_GRACE);
    }
    family.kill();
    Ok(family.exit().unwrap_or(Exit::Signal(libc::SIGKILL as u8)).status())
}

fn terminate(family: &Family) {
    for signal in [Signal::TERM, Signal::CONT] {
        let _ = family.members.signal(signal);
    }
}
