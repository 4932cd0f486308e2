//! The native commands and their options.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use drover_client::{ClusterDir, Target};
use drover_model::JobRef;

use crate::output::{note, shown};
use crate::{daemon, doctor, local, status, why};

/// A workload manager for Linux clusters that runs Slurm's job scripts
#[derive(Parser)]
#[command(name = "drover", bin_name = "drover", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a private cluster on this machine, or whatever part of it is not running
    Up {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: local::UpOptions,
    },
    /// Put the commands on PATH and point them at a cluster: eval "$(drover env)"
    Env(Place),
    /// Cancel a private cluster's jobs and stop it
    Down(Place),
    /// Show the daemons and their pids
    Status {
        #[command(flatten)]
        place: Place,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Say why a job waits, or how it ended
    Why {
        #[command(flatten)]
        place: Place,
        /// A job, an array or some of its tasks: 12, 12_3 or 12_[3-5]
        job: JobRef,
    },
    /// Say what this machine can and cannot do, and the remedy
    Doctor,
    /// Run a cluster's controller in the foreground
    Controller(Place),
    /// Run a node's agent in the foreground
    Agent {
        #[command(flatten)]
        place: Place,
        /// The node
        #[arg(long)]
        name: String,
    },
}

#[derive(Args)]
struct Place {
    /// The cluster's directory [default: the cluster that `drover env` chose, or your personal one]
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Place {
    /// Where a cluster is or is to be.
    fn directory(&self) -> anyhow::Result<ClusterDir> {
        let dir = match &self.dir {
            Some(path) => ClusterDir::at(path),
            None => match Target::of_this_process()? {
                Target::Personal(dir) => dir,
                Target::Socket(socket) => ClusterDir::around(&socket).with_context(|| {
                    let socket = shown(&socket);
                    format!("{socket} is no cluster of `drover up`; name a directory with --dir")
                })?,
            },
        };
        dir.resolved().with_context(|| format!("cannot find {}", shown(dir.path())))
    }

    /// A directory that the user typed must hold a cluster; the personal one need not, yet.
    fn existing(&self) -> anyhow::Result<ClusterDir> {
        let dir = self.directory()?;
        if self.dir.is_some() && !dir.exists() {
            bail!("there is no cluster in {}; make one with `drover up --dir`", shown(dir.path()));
        }
        Ok(dir)
    }

    fn socket(&self) -> anyhow::Result<PathBuf> {
        Ok(match self.dir {
            Some(_) => self.existing()?.door(),
            None => Target::of_this_process()?.socket(),
        })
    }
}

pub fn main() -> ExitCode {
    let names: Vec<&str> = drover_slurm::COMMANDS.iter().map(|command| command.name).collect();
    let slurm = format!("Slurm's commands, as `drover NAME` or a link:\n  {}", names.join(", "));
    let matches = Cli::command().after_help(slurm).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    run(cli.command).unwrap_or_else(|error| {
        note(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Up { place, options } => local::up(&place.directory()?, &options)?,
        Command::Env(place) => local::print_environment(&place.existing()?)?,
        Command::Down(place) => local::down(&place.existing()?)?,
        Command::Status { place, json } => status::print(&place.socket()?, json)?,
        Command::Why { place: Place { dir: None }, job } => {
            why::print(&drover_client::Client::discover()?, job)?
        }
        Command::Why { place, job } => {
            why::print(&drover_client::Client::at(place.socket()?), job)?
        }
        Command::Doctor => return doctor::print(),
        Command::Controller(place) => daemon::controller(&place.existing()?)?,
        Command::Agent { place, name } => daemon::agent(&place.existing()?, name.into())?,
    }
    Ok(ExitCode::SUCCESS)
}
