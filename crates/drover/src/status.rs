//! `drover status`: the daemons, from their locks, and the cluster, if the controller answers.
//!
//! Of several controllers, `controller` is the one that leads, or last did.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use drover_client::{Client, ClusterDir, Daemon, Error};
use drover_model::{Escaped, NodeName, NodeStatus};
use drover_wire::call::{ClusterStatus, ControllerStatus};
use serde::Serialize;

use crate::output::{self, count, shown};
use crate::timeout::{call_within, within};

const ANSWER_TIME: Duration = Duration::from_secs(5);

#[derive(Serialize)]
struct Status {
    directory: Option<String>,
    socket: String,
    controller: Controller,
    standbys: Vec<Standby>,
    agents: Vec<Agent>,
}

#[derive(Serialize)]
struct Controller {
    pid: Option<u32>,
    host: Option<String>,
    responding: bool,
    version: Option<String>,
    running_jobs: Option<u64>,
    pending_jobs: Option<u64>,
    epoch: Option<u64>,
    /// Why it does not respond.
    problem: Option<String>,
}

#[derive(Serialize, Default)]
struct Standby {
    pid: Option<u32>,
    host: Option<String>,
    address: Option<String>,
    responding: bool,
    version: Option<String>,
}

#[derive(Serialize)]
struct Agent {
    name: String,
    pid: Option<u32>,
    responding: bool,
    #[serde(flatten)]
    node: Option<Node>,
}

#[derive(Serialize)]
struct Node {
    cpus: u32,
    allocated_cpus: u32,
    memory_mb: u64,
    allocated_memory_mb: u64,
    proctrack: String,
    enforces_memory: bool,
    outage: Option<String>,
}

pub fn print(socket: &Path, json: bool) -> anyhow::Result<()> {
    let dir = ClusterDir::around(socket);
    let socket = dir.as_ref().map_or(socket.to_owned(), ClusterDir::door);
    // The locks are private to the cluster's owner; other users get the controller's word.
    // So does everyone for a nest, whose agents are on other hosts.
    let local = dir.as_ref().filter(|dir| !crate::nest::home::is_locked(dir));
    let (cluster, problem) = match ask_leader(&socket, local) {
        Ok(cluster) => (Some(cluster), None),
        Err(problem) => (None, Some(problem)),
    };
    let reported = cluster.as_ref().map(|cluster| &cluster.controller);
    let Pids { controller, standbys, agents } = local
        .and_then(|dir| pids_from_locks(dir, reported))
        .or_else(|| cluster.as_ref().map(pids_from_controller))
        .unwrap_or_default();
    let nodes = cluster.as_ref().map_or(&[][..], |cluster| &cluster.nodes);
    let status = Status {
        directory: dir.map(|dir| shown(dir.path()).to_string()),
        socket: shown(&socket).to_string(),
        controller: Controller {
            pid: controller,
            host: reported.map(|controller| controller.host.clone()),
            responding: reported.is_some(),
            version: reported.map(|controller| controller.version.clone()),
            running_jobs: reported.map(|controller| controller.running_jobs),
            pending_jobs: reported.map(|controller| controller.pending_jobs),
            epoch: reported.map(|controller| controller.epoch),
            problem,
        },
        standbys,
        agents: agents.into_iter().map(|(name, pid)| Agent::new(&name, pid, nodes)).collect(),
    };
    output::print(if json {
        serde_json::to_string_pretty(&status)? + "\n"
    } else {
        status.text()?
    })
}

/// Waits out a takeover, where one is to be expected.
fn ask_leader(door: &Path, dir: Option<&ClusterDir>) -> Result<ClusterStatus, String> {
    let may_take_over = dir.is_some_and(|dir| {
        let controllers = dir.controllers();
        controllers.len() > 1
            && controllers.iter().any(|own| matches!(dir.pid_of(own), Ok(Some(_))))
    });
    let mut answer = None;
    within(ANSWER_TIME, || {
        answer = call_within(door, ANSWER_TIME, Client::cluster);
        !may_take_over || matches!(answer, Some(Ok(_)))
    });
    answer.ok_or("it is stopped or stuck")?.map_err(|error| match error {
        Error::Unreachable { cause, .. } => cause,
        error => error.to_string(),
    })
}

#[derive(Default)]
struct Pids {
    controller: Option<u32>,
    standbys: Vec<Standby>,
    agents: Vec<(NodeName, Option<u32>)>,
}

fn pids_from_locks(dir: &ClusterDir, reported: Option<&ControllerStatus>) -> Option<Pids> {
    let (mut pids, leaders_door) = (Pids::default(), ClusterDir::door_behind(&dir.door()));
    let mut standing_by: Vec<Standby> = reported.into_iter().flat_map(standbys_of).collect();
    for daemon in dir.daemons().ok()? {
        let pid = dir.pid_of(&daemon).ok()?.map(|pid| pid.as_raw_nonzero().get().unsigned_abs());
        let leads = daemon.controller_number().is_some_and(|number| {
            leaders_door.as_ref().map_or(number == 1, |door| *door == dir.own_door(number))
        });
        match daemon {
            Daemon::Agent(name) => pids.agents.push((name, pid)),
            _ if leads => pids.controller = pid,
            _ => {
                let known = standing_by.extract_if(.., |standby| standby.pid == pid).next();
                pids.standbys.push(known.unwrap_or(Standby { pid, ..Standby::default() }));
            }
        }
    }
    Some(pids)
}

fn pids_from_controller(cluster: &ClusterStatus) -> Pids {
    let agent = |status: &NodeStatus| {
        (status.node.name.clone(), status.responding.then_some(status.node.facts.agent_pid))
    };
    Pids {
        controller: Some(cluster.controller.pid),
        standbys: standbys_of(&cluster.controller).collect(),
        agents: cluster.nodes.iter().map(agent).collect(),
    }
}

fn standbys_of(leader: &ControllerStatus) -> impl Iterator<Item = Standby> {
    leader.standbys.iter().map(|(standby, is_alive)| Standby {
        pid: Some(standby.pid),
        host: Some(standby.host.clone()),
        address: Some(standby.address.to_string()),
        responding: *is_alive,
        version: Some(standby.version.clone()),
    })
}

impl Agent {
    fn new(name: &NodeName, pid: Option<u32>, nodes: &[NodeStatus]) -> Self {
        let found = nodes.binary_search_by(|status| status.node.name.cmp(name));
        let status = found.ok().map(|index| &nodes[index]);
        Self {
            name: name.to_string(),
            pid,
            responding: pid.is_some() && status.is_some_and(|status| status.responding),
            node: status.map(|status| Node {
                cpus: status.node.facts.topology.cpus(),
                allocated_cpus: status.allocated_cpus,
                memory_mb: status.node.facts.memory_mb,
                allocated_memory_mb: status.allocated_memory_mb,
                proctrack: status.node.facts.proctrack.clone(),
                enforces_memory: status.node.facts.enforces_memory,
                outage: status.node.outage.as_ref().map(|outage| outage.reason.to_string()),
            }),
        }
    }
}

impl Status {
    fn text(&self) -> Result<String, std::fmt::Error> {
        let Self { controller, standbys, agents, .. } = self;
        let problem = controller.problem.as_ref().map(|problem| Escaped(problem.as_bytes()));
        let width =
            agents.iter().map(|agent| agent.name.len()).fold("controller".len(), usize::max);
        let row = |name: &str, pid: Option<u32>, responding: bool| match pid {
            None if self.directory.is_none() => format!("{name:<width$}  not responding"),
            None => format!("{name:<width$}  not running"),
            Some(pid) if responding => format!("{name:<width$}  pid {pid}"),
            Some(pid) => format!("{name:<width$}  pid {pid}, not responding"),
        };
        let mut text = format!("Cluster at {}\n", self.directory.as_ref().unwrap_or(&self.socket));
        if let (None, Some(problem)) = (&self.directory, &problem) {
            writeln!(text, "The controller does not answer: {problem}")?;
            return Ok(text + "`drover doctor` says where the fault is.\n");
        }
        text += &row("controller", controller.pid, controller.responding);
        if let (None, Some(host)) = (&self.directory, &controller.host) {
            write!(text, " on {host}")?;
        }
        if let (Some(running), Some(pending)) = (controller.running_jobs, controller.pending_jobs) {
            write!(text, ", {} running, {pending} waiting", count(running, "job"))?;
        }
        if let (Some(_), Some(problem)) = (controller.pid, &problem) {
            write!(text, ": {problem}")?;
        }
        for standby in standbys {
            // Only a leader can vouch for it.
            let responding = standby.responding || !controller.responding;
            write!(text, "\n{}", row("standby", standby.pid, responding))?;
            if let (None, Some(host)) = (&self.directory, &standby.host) {
                write!(text, " on {host}")?;
            }
        }
        for agent in agents {
            write!(text, "\n{}", row(&agent.name, agent.pid, agent.responding))?;
            let Some(node) = agent.node.as_ref().filter(|_| agent.responding) else { continue };
            write!(text, ", {}/{} CPUs", node.allocated_cpus, node.cpus)?;
            write!(text, " and {}/{} MB in use", node.allocated_memory_mb, node.memory_mb)?;
            write!(text, ", tracked by {}", node.proctrack)?;
            if !node.enforces_memory {
                text += ", memory not enforced";
            }
            if let Some(reason) = &node.outage {
                write!(text, ", takes no jobs: {reason}")?;
            }
        }
        let others = standbys.iter().map(|own| own.pid).chain(agents.iter().map(|own| own.pid));
        if others.chain([controller.pid]).any(|pid| pid.is_none()) {
            text += match self.directory {
                Some(_) => "\n`drover up` starts whatever is not running.",
                None => "\nRun `drover doctor` on a node that does not respond.",
            };
        }
        Ok(text + "\n")
    }
}
