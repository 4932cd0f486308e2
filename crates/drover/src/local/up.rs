//! `drover up`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use drover_client::{Client, ClusterDir, Daemon};
use drover_model::{Escaped, hostlist};
use drover_wire::call::Request;

use super::start::Starter;
use super::{Shape, configuration, files, host, stop};
use crate::output::{note, shell_word, shown};

#[derive(Args)]
pub struct UpOptions {
    #[command(flatten)]
    shape: Shape,
    /// Partitions, features and other settings, as TOML; the cluster keeps a copy
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Another command needs the cluster: say no more than one line.
    #[arg(long, hide = true)]
    on_demand: bool,
}

pub fn up(dir: &ClusterDir, options: &UpOptions) -> Result<()> {
    let given = options.config.as_deref().map(files::read_configuration).transpose()?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let _control = files::take_control(dir)?;
    let was_up = host::is_claimed(dir)?;
    let in_file = given.as_deref().map(Shape::in_configuration).unwrap_or_default();
    let shape = &options.shape.clone().or(in_file).or(Shape::saved(dir)?);
    let database = shape.database()?;
    let given = options.config.as_deref().zip(given.as_deref());
    match given {
        Some((path, text)) => shape.parse_settings(path, text)?,
        None => shape.settings(&files::configuration(dir))?,
    };
    refuse_reshaping_while_running(dir, shape)?;
    if let Some(Err(outage)) = database.map(|database| database.ping()) {
        if !was_up || *shape != Shape::saved(dir)? {
            bail!(outage);
        }
        Starter::new(dir)?.start_absent(&dir.daemons()?)?;
        bail!("every daemon is running, and waits for the database: {outage}");
    }

    host::claim(dir)?;
    let mut starter = Starter::new(dir)?;
    let started = arrange(dir, shape).and_then(|agents| {
        let is_new =
            given.map_or(Ok(false), |(path, text)| configuration::keep(dir, path, text))?;
        let controllers = dir.controllers();
        starter.ensure(&controllers)?;
        if is_new && starter.started().count() < controllers.len() {
            Client::at(dir.door()).call(Request::Reconfigure)?;
        }
        starter.ensure(&agents)?;
        files::open_private(&dir.ready_mark())
    });
    if started.is_err() && !was_up {
        let _ = stop::everything(dir);
    }
    started?;
    report(dir, shape, options, was_up, &starter.started().collect::<Vec<_>>());
    Ok(())
}

/// Jobs can run on while the store or the number of controllers changes.
fn refuse_reshaping_while_running(dir: &ClusterDir, wanted: &Shape) -> Result<()> {
    let current = Shape::saved(dir)?;
    let nodes_of = |shape: &Shape| Shape { store: None, controllers: None, ..shape.clone() };
    for daemon in dir.daemons()? {
        if dir.pid_of(&daemon)?.is_none() {
            continue;
        }
        if daemon.controller_number().is_some() && wanted.url() != current.url() {
            bail!(
                "the cluster in {} is running on another store; to move it, stop its controllers \
                 with SIGTERM and run `drover store copy` first",
                shown(dir.path())
            );
        } else if nodes_of(wanted) != nodes_of(&current) {
            bail!(
                "the cluster in {} is running with {current}; to change that, first run `drover \
                 down --dir {}`, which cancels its jobs and keeps their history, or choose another \
                 --dir",
                shown(dir.path()),
                Escaped(&shell_word(dir.path()))
            );
        }
    }
    Ok(())
}

/// Brings the directory into line with what was asked for, and returns the agents to run.
fn arrange(dir: &ClusterDir, shape: &Shape) -> Result<Vec<Daemon>> {
    if shape.controller_count() as usize != dir.controllers().len() {
        // Each daemon learns at its start which controllers there are.
        stop::terminate(dir, &dir.daemons()?)?;
    }
    shape.save(dir)?;
    files::link_commands(&dir.commands())?;
    for former in dir.controllers().iter().skip(shape.controller_count() as usize).rev() {
        std::fs::remove_dir_all(dir.home_of(former))
            .with_context(|| format!("cannot remove the files of {former}"))?;
    }
    for number in 2..=shape.controller_count() {
        files::make_directory(&dir.home_of(&Daemon::controller(number)), files::PRIVATE)?;
    }
    let agents: Vec<Daemon> = shape.node_names().into_iter().map(Daemon::Agent).collect();
    for former in dir.agents()?.iter().filter(|agent| !agents.contains(agent)) {
        stop::terminate(dir, std::slice::from_ref(former))?;
        stop::clear(dir, former)?;
        std::fs::remove_dir_all(dir.home_of(former))
            .with_context(|| format!("cannot remove the files of {former}"))?;
    }
    for agent in &agents {
        files::make_node(dir, agent)?;
    }
    Ok(agents)
}

fn report(dir: &ClusterDir, shape: &Shape, options: &UpOptions, was_up: bool, started: &[&Daemon]) {
    let place = shown(dir.path());
    if options.on_demand {
        if !started.is_empty() {
            let verb = if was_up { "restarted your" } else { "started a" };
            note(format_args!("{verb} personal cluster in {place}; `drover down` stops it"));
        }
        return;
    }
    let nodes = hostlist::compress(shape.node_names());
    let names: Vec<String> = started.iter().map(ToString::to_string).collect();
    match (was_up, names.is_empty()) {
        (false, _) => note(format_args!("started a cluster of {nodes} in {place}")),
        (true, true) => note(format_args!("the cluster of {nodes} in {place} is already running")),
        (true, false) => note(format_args!("started {} in {place}", names.join(", "))),
    }
    if rustix::process::geteuid().is_root()
        && let Some(barrier) = files::barrier_to_users(dir.path())
    {
        note(format_args!(
            "other users cannot reach this cluster, because they may not search {}; to serve them, \
             choose another --dir",
            shown(barrier)
        ));
    }
    if !was_up {
        let word = shell_word(dir.path());
        note(format_args!("to use it: eval \"$(drover env --dir {})\"", Escaped(&word)));
    }
}
