//! `drover nest`: a personal cluster inside another system's allocation.
//!
//! ```text
//! drover nest ──▶ controller
//!             ──▶ minder ──▶ the user's command
//!             ──▶ srun, TM or ssh ──▶ keeper (one a node) ──▶ agent ──▶ supervisors
//! ```
//!
//! Any of these may be killed at any moment. Each ends what is beneath it when what is above it has
//! gone, and a nest begins by putting back in the queue whatever the last one left running.

mod agents;
mod briefing;
mod command;
mod controller;
pub mod home;
mod keeper;
mod launch;
mod process;
pub mod variables;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use drover_model::{Exit, hostlist};
use rustix::process::Signal;

use crate::output::{count, note, shown};
use agents::Agents;
use command::UserCommand;
use controller::Controller;
use home::Home;
use process::Signals;

/// What a job, or the user's command, has between SIGTERM and SIGKILL when the nest ends.
const GRACE: Duration = Duration::from_secs(10);
/// An allocation's end signals every process, in no order. One that finds a neighbour gone waits
/// this long for its own SIGTERM before it takes that for a fault.
const SIGNAL_SPREAD: Duration = Duration::from_millis(500);
/// How often launchers are asked for exits.
const TICK: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Options {
    /// Start the agents through ssh, on a list such as a,b,n[1-4] or on those in a ./FILE
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Keep the queue here, so that a later nest carries on with it [default: keep nothing]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// What to run [default: your shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The processes that a nest starts.
#[derive(Subcommand)]
pub enum Part {
    Controller(controller::Options),
    Minder {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    Keeper {
        node: Option<String>,
    },
    Agent(keeper::AgentOptions),
}

/// The hidden command that a [`Part`] follows.
pub const PART: &str = "nested";

pub fn run_part(part: Part) -> Result<ExitCode> {
    match part {
        Part::Controller(options) => controller::serve(&options).map(|()| ExitCode::SUCCESS),
        Part::Minder { command } => command::mind(&command).map(ExitCode::from),
        Part::Keeper { node } => Ok(keeper::keep(node)),
        Part::Agent(options) => keeper::serve(&options).map(|()| ExitCode::SUCCESS),
    }
}

pub fn run(options: Options) -> Result<ExitCode> {
    let (launcher, grants) = launch::choose(options.hosts.as_deref())?;
    let mut signals = Signals::of_a_nest()?;
    let home = Home::take(options.dir.as_deref())?;
    let mut controller = Controller::start(&home)?;
    let mut agents = Agents::new(launcher, grants);
    let mut command = None;
    let served = agents.start(&home, &controller, &mut signals).and_then(|interruption| {
        if interruption.is_some() {
            return Ok(interruption);
        }
        let (nodes, cpus) = controller.open()?;
        note(format_args!("nested on {}, with {}", hostlist::compress(nodes), count(cpus, "CPU")));
        let command = command.insert(UserCommand::start(options.command, home.dir())?);
        serve(command, &mut agents, &mut controller, &mut signals).map(|()| None)
    });

    // Recorded first, so that a job which dies of what follows has not failed.
    let _ = controller.close(home.is_kept());
    command.iter_mut().for_each(|command| command.signal(Signal::TERM));
    agents.end();
    let exit = command.map(UserCommand::wait).transpose();
    report_unfinished(&home, controller.stop(&home));
    let interrupted = served?.map(|signal| Exit::Signal(signal.as_raw() as u8));
    Ok(ExitCode::from(interrupted.or(exit?).unwrap_or_default().status()))
}

/// Returns when the command has exited, or the nest is told to end.
fn serve(
    command: &mut UserCommand,
    agents: &mut Agents,
    controller: &mut Controller,
    signals: &mut Signals,
) -> Result<()> {
    while !command.has_exited() {
        match signals.next(TICK) {
            Some(signal @ (Signal::USR1 | Signal::USR2)) => command.signal(signal),
            // The terminal sent it to the command too, which decides what it means.
            Some(Signal::INT | Signal::QUIT) if process::is_in_foreground() => {}
            Some(Signal::CHILD) | None => {}
            Some(_) => break,
        }
        if let Err(fault) = controller.check().and_then(|()| agents.check(controller)) {
            if signals.is_terminated_within(SIGNAL_SPREAD) {
                break;
            }
            bail!(fault);
        }
    }
    Ok(())
}

fn report_unfinished(home: &Home, unfinished: Result<u64>) {
    match unfinished {
        Ok(0) => {}
        Ok(jobs) if home.is_kept() => note(format_args!(
            "{} left in the queue, for the next nest with --dir {}",
            count(jobs, "job"),
            shown(home.dir().path())
        )),
        Ok(jobs) => note(format_args!(
            "dropped {} that had not finished; make the command wait, as `sbatch --wait` does, or \
             keep the queue with --dir",
            count(jobs, "job")
        )),
        Err(error) => note(format_args!("cannot put the queue in order: {error:#}")),
    }
}
