//! What the outer system starts on each node: a keeper, and beneath it the agent.
//!
//! Every process of the node's jobs stays a descendant of the keeper, so the outer system goes on
//! tracking it, and the keeper exits only when all are gone. The node's key, spool and socket are in
//! a private directory on the node itself, so nodes may share a host and need share no files.

use std::env::{var, var_os};
use std::io::stdin;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use drover_link::EnrolmentError;
use drover_model::{Exit, Identity, NodeName, site};
use drover_trust::{Keyring, Papers, Token};
use drover_wire::{Address, Endpoint};
use rustix::fs::Mode;
use rustix::process::{Signal, getpid, getppid, kill_process};

use super::briefing::{self, Briefing, Share};
use super::process::{self, Family, Signals};
use super::{GRACE, SIGNAL_SPREAD, home, variables};
use crate::daemon;
use crate::local::files;
use crate::output::{note, shown};
use crate::timeout::within;

const AGENT_EXIT_TIME: Duration = Duration::from_secs(2);

/// A keeper's exit status, which is all that TM tells of it.
#[derive(Clone, Copy)]
enum Fault {
    Briefing = 71,
    Joining,
    Files,
    Agent,
}

/// What a keeper's exit says about it.
pub fn explain(exit: Exit) -> String {
    let faults = [
        (Fault::Briefing, "was not told how to join"),
        (Fault::Joining, "could not reach the controller; check the network and the firewall"),
        (Fault::Files, "could not keep its files in TMPDIR"),
        (Fault::Agent, "stopped"),
    ];
    match faults.into_iter().find(|&(fault, _)| exit == Exit::Code(fault as u8)) {
        Some((_, text)) => format!("it {text}"),
        None => format!("it {}", process::describe(exit)),
    }
}

/// With no `node`, it is the one that `srun` names.
pub fn keep(node: Option<String>) -> ExitCode {
    let Err((fault, error)) = try_to_keep(node) else { return ExitCode::SUCCESS };
    note(format_args!("{error:#}"));
    ExitCode::from(fault as u8)
}

fn try_to_keep(node: Option<String>) -> Result<(), (Fault, anyhow::Error)> {
    let blame = |fault| move |error| (fault, error);
    let (name, briefing, share) = read_briefing(node).map_err(blame(Fault::Briefing))?;
    let papers = join(&briefing.token, &name).map_err(blame(Fault::Joining))?;
    let signals = Signals::catch([Signal::TERM, Signal::HUP, Signal::INT, Signal::CHILD]);
    let mut signals = signals.map_err(|error| (Fault::Agent, error.into()))?;
    let dir = furnish(&papers).map_err(blame(Fault::Files))?;
    let family = start_agent(dir.path(), share).map_err(blame(Fault::Agent))?;
    watch(family, dir.path(), &mut signals).map_err(blame(Fault::Agent))
}

fn read_briefing(node: Option<String>) -> Result<(NodeName, Briefing, Share)> {
    let name = node.or_else(|| var("SLURMD_NODENAME").ok()).context("this node has no name")?;
    let mut text = var(briefing::VARIABLE).unwrap_or_default();
    if text.is_empty() {
        stdin().read_line(&mut text)?;
        std::thread::Builder::new().spawn(follow_input)?;
    }
    let briefing: Briefing = serde_json::from_str(&text).map_err(|_| {
        anyhow!("no token came on standard input; see that no wrapper or login script reads it")
    })?;
    let name = NodeName::from(name);
    let share = briefing.share_of(&name).with_context(|| format!("{name} is not in the nest"))?;
    Ok((name, briefing, share))
}

/// `srun` and `ssh` pass no SIGTERM on, so one more line stands for it. If the input ends without
/// that, the nest is gone.
fn follow_input() {
    let is_asked = stdin().read_line(&mut String::new()).is_ok_and(|bytes| bytes > 0);
    let _ = kill_process(getpid(), if is_asked { Signal::TERM } else { Signal::HUP });
}

/// The controller's host name may mean nothing here. It is also where the launcher came from.
fn join(token: &str, name: &NodeName) -> Result<Papers> {
    let (mut token, runtime): (Token, _) = (token.parse()?, daemon::runtime()?);
    let first = runtime.block_on(drover_link::join(token.clone(), name.clone()));
    let origin = var("SLURM_LAUNCH_NODE_IPADDR").or_else(|_| var("SSH_CONNECTION"));
    if let Err(EnrolmentError::Unreachable(..)) = first
        && let Some(address) = origin.unwrap_or_default().split_whitespace().next()
    {
        token.directions.host = address.to_owned();
        return Ok(runtime.block_on(drover_link::join(token, name.clone())).or(first)?);
    }
    Ok(first?)
}

fn papers_in(dir: &Path) -> PathBuf {
    dir.join("credential")
}

fn spool_in(dir: &Path) -> PathBuf {
    dir.join("spool")
}

fn furnish(papers: &Papers) -> Result<tempfile::TempDir> {
    let dir = home::private_directory("drover-node-")?;
    if rustix::fs::statvfs(dir.path())?.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC) {
        bail!("scripts cannot run from {}; set TMPDIR", shown(&std::env::temp_dir()));
    }
    papers.write(&papers_in(dir.path()))?;
    files::make_directory(&dir.path().join(site::COMMANDS), files::PRIVATE)?;
    files::link_commands(&dir.path().join(site::COMMANDS))?;
    Ok(dir)
}

fn start_agent(dir: &Path, share: Share) -> Result<Family> {
    let mut agent = process::part("agent")?;
    variables::hide_outer_job(&mut agent);
    for list in variables::GPU_LISTS {
        // GPUs that the outer system does not name here may be another job's.
        if share.is_a_jobs() && var_os(list).is_none() {
            agent.env(list, "");
        }
    }
    agent.arg(dir).env_remove(briefing::VARIABLE).current_dir("/").stdin(Stdio::null());
    agent.args(share.cpus.map(|cpus| format!("--cpus={cpus}")));
    agent.args(share.memory_mb.map(|memory| format!("--memory={memory}")));
    Family::start(&mut agent).context("cannot start the agent")
}

/// Jobs get their grace time after SIGTERM alone. Otherwise another nest may be about to run them.
fn watch(mut family: Family, dir: &Path, signals: &mut Signals) -> Result<()> {
    let mut signal = None;
    while signal.is_none() && family.exit().is_none() {
        signal = signals.next(Duration::from_secs(3600)).filter(|&signal| signal != Signal::CHILD);
    }
    let own_exit = family.exit();
    for signal in [Signal::TERM, Signal::KILL] {
        family.signal_head(signal);
        within(AGENT_EXIT_TIME, || family.exit().is_some());
    }
    let is_asked = signal == Some(Signal::TERM) || signals.is_terminated_within(SIGNAL_SPREAD);
    if is_asked && let Ok(supervisors) = drover_node::agent::end_steps(&spool_in(dir)) {
        family.await_end(&supervisors, GRACE);
    }
    // The first call lets supervisors tidy up, and the second removes the cgroups of what they left.
    let _ = drover_node::agent::clear(&spool_in(dir));
    family.kill();
    drover_node::agent::clear(&spool_in(dir))?;
    match own_exit {
        _ if is_asked => Ok(()),
        Some(exit @ Exit::Signal(_)) => bail!("it {}", process::describe(exit)),
        Some(Exit::Code(1..)) => bail!(std::fs::read_to_string(dir.join("fault"))?),
        Some(Exit::Code(0)) | None => bail!("it was told to stop"),
    }
}

#[derive(Args)]
pub struct AgentOptions {
    dir: PathBuf,
    #[arg(long)]
    cpus: Option<u32>,
    #[arg(long)]
    memory: Option<u64>,
}

pub fn serve(options: &AgentOptions) -> Result<()> {
    let (keeper, dir) = (getppid(), &options.dir);
    let served = run_agent(options);
    if getppid() != keeper {
        drover_node::agent::clear(&spool_in(dir))?;
        std::fs::remove_dir_all(dir)?;
    } else if let Err(error) = &served {
        // For the keeper to say last, where the nest looks for the reason.
        std::fs::write(dir.join("fault"), format!("{error:#}"))?;
    }
    served
}

fn run_agent(AgentOptions { dir, cpus, memory }: &AgentOptions) -> Result<()> {
    daemon::start_log_of_warnings();
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let papers = Papers::read(&papers_in(dir))?.context("the node has no credential")?;
    let (host, port) = (papers.controller_host.clone(), papers.controller_port);
    let identity = papers.grant.member.identity.clone();
    drover_link::use_keyring(Keyring::new(papers, None)?);
    Ok(drover_node::agent::run(drover_node::agent::Config {
        name: identity.name.clone(),
        spool_dir: spool_in(dir),
        door: dir.join(site::DOOR),
        listen: Address::Tcp(Endpoint {
            host: Endpoint::EVERY_INTERFACE.to_owned(),
            port: 0,
            peer: identity,
        }),
        controllers: drover_link::Controllers::at(Address::Tcp(Endpoint {
            host,
            port,
            peer: Identity::controller(),
        })),
        commands_dir: Some(dir.join(site::COMMANDS)),
        cpus: *cpus,
        memory_mb: *memory,
        machine_share: None,
        criu: None,
        is_guest: true,
    })?)
}
