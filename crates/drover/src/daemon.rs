//! The controller and the agents, run in the foreground from a cluster's directory, and what
//! every kind of daemon needs as it starts.

use std::fmt::Display;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use drover_client::{ClusterDir, Daemon};
use drover_controller::Sharing;
use drover_link::Controllers;
use drover_model::{NodeName, Settings};
use drover_wire::Address;
use rustix::fs::{FlockOperation, Mode, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tracing_subscriber::filter::LevelFilter;

use crate::local::{Shape, configuration, files, host};
use crate::output::shown;

pub fn controller(dir: &ClusterDir, number: u32) -> anyhow::Result<()> {
    let (shape, daemon) = (Shape::saved(dir)?, Daemon::controller(number));
    if !dir.controllers().contains(&daemon) {
        bail!("this cluster has no {daemon}");
    }
    let _lock = begin(dir, &daemon)?;
    rustix::process::umask(Mode::from_raw_mode(0o077));
    raise_descriptor_limit()?;
    let own = dir.clone();
    let settings = shape.settings(&files::configuration(dir))?;
    let common_door = (shape.controller_count() > 1).then(|| dir.door());
    let config = drover_controller::Config {
        state_dir: dir.controller(),
        settings: with_checkpoints_in(dir, settings),
        door: if common_door.is_some() { dir.own_door(number) } else { dir.door() },
        sharing: shape.database()?.map(|database| Sharing { database, common_door }),
        listen: address(dir, &daemon),
        read_settings: Arc::new(move || {
            let settings = configuration::read_again(&own).map_err(|error| format!("{error:#}"))?;
            Ok(with_checkpoints_in(&own, settings))
        }),
        on_leading: Box::new(|_| Ok(())),
    };
    Ok(drover_controller::run(crate::web::added_to(config, files::configuration(dir))?)?)
}

pub fn with_checkpoints_in(dir: &ClusterDir, mut settings: Settings) -> Settings {
    settings.checkpoint_dir.get_or_insert_with(|| dir.path().join("checkpoints").into());
    settings
}

pub fn agent(dir: &ClusterDir, name: NodeName) -> anyhow::Result<()> {
    let shape = Shape::saved(dir)?;
    let index = (0..).zip(shape.node_names()).find(|(_, node)| *node == name);
    let (index, _) = index.with_context(|| format!("this cluster has no node {:?}", &*name))?;
    let daemon = Daemon::Agent(name.clone());
    let _lock = begin(dir, &daemon)?;
    // What it makes for a job must be within reach of the job's user.
    rustix::process::umask(Mode::from_raw_mode(0o022));
    Ok(drover_node::agent::run(drover_node::agent::Config {
        name,
        spool_dir: files::spool(dir, &daemon),
        door: dir.door_of(&daemon),
        listen: address(dir, &daemon),
        controllers: Controllers {
            addresses: dir.controllers().iter().map(|daemon| address(dir, daemon)).collect(),
            memory: Some(files::known_controllers(dir, &daemon)),
        },
        commands_dir: Some(dir.commands()),
        cpus: shape.cpus,
        memory_mb: shape.memory_mb,
        criu: configuration::criu(dir),
        machine_share: shape.nodes.map(|count| (index, count)),
        is_guest: false,
    })?)
}

fn address(dir: &ClusterDir, daemon: &Daemon) -> Address {
    Address::Unix(files::peer_socket(dir, daemon).into())
}

/// Takes the daemon's lock, which it holds until the file is dropped, and starts its log.
fn begin(dir: &ClusterDir, daemon: &Daemon) -> anyhow::Result<File> {
    host::claim(dir)?;
    let lock = lock(&dir.lock_of(daemon), daemon)?;
    start_log();
    Ok(lock)
}

pub fn lock(path: &Path, daemon: impl Display) -> anyhow::Result<File> {
    let lock = files::open_private(path)?;
    match fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::AGAIN | Errno::ACCESS) => bail!("{daemon} is already running"),
        result => result.with_context(|| format!("cannot lock {}", shown(path)))?,
    }
    Ok(lock)
}

/// Each waiting `srun` holds a connection, and a shell's usual limit is 1024.
pub fn raise_descriptor_limit() -> anyhow::Result<()> {
    let open_files = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files })?)
}

pub fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

pub fn start_log() {
    start_log_up_to(LevelFilter::INFO);
}

pub fn start_log_of_warnings() {
    start_log_up_to(LevelFilter::WARN);
}

fn start_log_up_to(level: LevelFilter) {
    // Reporting a failed write to the log would itself fail, with a panic, on a full disk.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false)
        .init();
}
