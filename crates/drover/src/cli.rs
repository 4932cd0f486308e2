//! The native commands and their options.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use drover_model::JobRef;

use crate::operands::job_reference;
use crate::output::note;
use crate::place::{AnyPlace, HostFile, Place};
use crate::{
    checkpoints, daemon, doctor, local, nest, net, site, status, store, switch, watch, why,
};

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
    Env(AnyPlace),
    /// Cancel a private cluster's jobs and stop it
    Down(Place),
    /// Run a command, or a shell, with a personal cluster on the nodes of a Slurm or PBS job
    Nest(nest::Options),
    #[command(name = nest::PART, hide = true, subcommand)]
    Nested(nest::Part),
    /// Show the daemons and their pids
    Status {
        #[command(flatten)]
        place: AnyPlace,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Say why a job waits, or how it ended
    Why {
        #[command(flatten)]
        place: Place,
        /// A job, an array or some of its tasks: 12, 12_3 or 12_[3-5]
        #[arg(value_parser = job_reference)]
        job: JobRef,
    },
    /// Watch the nodes, the jobs and the queue, live
    Top {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: watch::top::Options,
    },
    /// Print a batch job's output or, with -f, follow it
    Logs {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: watch::logs::Options,
    },
    /// Wait until jobs have ended, and exit with the worst of their statuses
    Wait {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: watch::wait::Options,
    },
    /// Print each change of a job's or a node's state, as it happens
    Events {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: watch::events::Options,
    },
    /// Draw a job's traffic over time, and between its nodes
    Net {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: net::Options,
    },
    /// Show the nodes' adapters and windows, and who holds them
    Switch {
        #[command(flatten)]
        place: Place,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Move a running job to other nodes, and return once it runs there
    Migrate {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: checkpoints::MigrateOptions,
    },
    /// Keep new jobs off nodes and, with --vacate, move their jobs away
    Drain {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: checkpoints::DrainOptions,
    },
    /// List a job's checkpoints
    Checkpoints {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: checkpoints::ListOptions,
    },
    /// Move a cluster between SQLite and PostgreSQL, or back it up
    #[command(subcommand)]
    Store(store::Action<AnyPlace>),
    /// Run a log of jobs through the scheduler, to try a policy
    Replay(crate::replay::Options),
    /// Print a Slurm cluster's configuration as Drover's, and list what could not be carried over
    Import {
        /// slurm.conf, or its directory; gres.conf, topology.conf and cgroup.conf are read beside it
        #[arg(value_name = "SLURM_CONF")]
        file: PathBuf,
    },
    /// Make completions, manual pages or reference pages
    #[command(subcommand)]
    Generate(crate::generate::Product),
    /// Say what this machine can and cannot do, and the remedy
    Doctor(HostFile),
    /// Run a cluster's controller in the foreground
    Controller {
        #[command(flatten)]
        place: AnyPlace,
        /// Which of a private cluster's controllers to run [default: 1]
        #[arg(long, requires = "dir", value_name = "N")]
        number: Option<u32>,
    },
    /// Run a node's agent in the foreground
    Agent {
        #[command(flatten)]
        place: AnyPlace,
        /// The node, in the directory of a private cluster
        #[arg(long, requires = "dir")]
        name: Option<String>,
    },
    /// Make a token with which a host can join the cluster
    Token {
        #[command(flatten)]
        host: HostFile,
        #[command(flatten)]
        options: site::TokenOptions,
    },
    /// Make this host a node of the cluster that a token came from
    Join {
        #[command(flatten)]
        host: HostFile,
        #[command(flatten)]
        options: site::JoinOptions,
    },
    /// List the hosts that have joined, and the tokens that are still open
    Credentials {
        #[command(flatten)]
        host: HostFile,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Shut hosts out of the cluster at once, or withdraw tokens
    Revoke {
        #[command(flatten)]
        host: HostFile,
        #[command(flatten)]
        options: site::RevokeOptions,
    },
    /// Revoke nodes that have no jobs, and take them out of sinfo
    Remove {
        #[command(flatten)]
        host: HostFile,
        #[command(flatten)]
        nodes: site::Nodes,
    },
}

pub fn main() -> ExitCode {
    let names: Vec<&str> = drover_slurm::COMMANDS.iter().map(|command| command.name).collect();
    let slurm = format!("Slurm's commands, as `drover NAME` or a link:\n  {}", names.join(", "));
    let names: Vec<&str> = drover_pbs::COMMANDS.iter().map(|command| command.name).collect();
    let others = format!("{slurm}\n\nPBS's, likewise:\n  {}", names.join(", "));
    let matches = Cli::command().after_help(others).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    run(cli.command).unwrap_or_else(|error| {
        note(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Up { place, options } => local::up(&place.directory()?, &options)?,
        Command::Env(place) => match place.site_door()? {
            Some(door) => {
                local::print_variables(&door, &door.with_file_name(drover_model::site::COMMANDS))?
            }
            None => local::print_environment(&place.private.existing()?)?,
        },
        Command::Down(place) => local::down(&place.existing()?)?,
        Command::Nest(options) => return nest::run(options),
        Command::Nested(part) => return nest::run_part(part),
        Command::Status { place, json } => {
            status::print(&place.site_door()?.map_or_else(|| place.private.socket(), Ok)?, json)?
        }
        Command::Switch { place, json } => switch::print(&place.client()?, json)?,
        Command::Store(action) => store::run(action, AnyPlace::cluster)?,
        Command::Replay(options) => crate::replay::run(&options)?,
        Command::Import { file } => crate::import::run(&file)?,
        Command::Generate(product) => crate::generate::run(&Cli::command(), product)?,
        Command::Why { place, job } => why::print(&place.client()?, job)?,
        Command::Top { place, options } => watch::top::run(&place.client()?, &options)?,
        Command::Logs { place, options } => return watch::logs::run(&place.client()?, &options),
        Command::Wait { place, options } => return watch::wait::run(&place.client()?, &options),
        Command::Events { place, options } => watch::events::run(&place.client()?, &options)?,
        Command::Net { place, options } => net::print(&place.client()?, options)?,
        Command::Migrate { place, options } => checkpoints::migrate(&place.client()?, &options)?,
        Command::Drain { place, options } => return checkpoints::drain(&place.client()?, &options),
        Command::Checkpoints { place, options } => checkpoints::list(&place.client()?, &options)?,
        Command::Doctor(host) => return doctor::run(&host),
        Command::Controller { place, number } => match place.private.dir {
            Some(_) => daemon::controller(&place.private.existing()?, number.unwrap_or(1))?,
            None => site::controller(place.host.site()?)?,
        },
        Command::Agent { place, name } => match (&place.private.dir, name) {
            (Some(_), Some(name)) => daemon::agent(&place.private.existing()?, name.into())?,
            (Some(_), None) => bail!("say which of that cluster's nodes to run, with --name"),
            (None, _) => site::agent(&place.host.site()?)?,
        },
        Command::Token { host, options } => site::token(&host.client()?, &options)?,
        Command::Join { host, options } => site::join(&host.site()?, options)?,
        Command::Credentials { host, json } => site::credentials(&host.client()?, json)?,
        Command::Revoke { host, options } => site::revoke(&host.client()?, &options)?,
        Command::Remove { host, nodes } => site::remove(&host.client()?, &nodes)?,
    }
    Ok(ExitCode::SUCCESS)
}
