//! `drover status`: the daemons, from their locks, and the cluster, if the controller answers.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use drover_client::{ClusterDir, Daemon};
use drover_model::{NodeName, NodeStatus};
use drover_wire::call::ClusterStatus;
use serde::Serialize;

use crate::local::ask;
use crate::output::{self, count, shown};

const ANSWER_TIME: Duration = Duration::from_secs(5);

#[derive(Serialize)]
struct Status {
    directory: Option<String>,
    socket: String,
    controller: Controller,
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
    let cluster = ask(&socket, ANSWER_TIME);
    // The locks are private to the cluster's owner; other users get the controller's word.
    // So does everyone for a nest, whose agents are on other hosts.
    let local = dir.as_ref().filter(|dir| !crate::nest::home::is_locked(dir));
    let (controller, agents) = match (local.and_then(pids_from_locks), &cluster) {
        (Some(pids), _) => pids,
        (None, Some(cluster)) => pids_from_controller(cluster),
        (None, None) => (None, Vec::new()),
    };
    let reported = cluster.as_ref().map(|cluster| &cluster.controller);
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
        },
        agents: agents.into_iter().map(|(name, pid)| Agent::new(&name, pid, nodes)).collect(),
    };
    output::print(if json {
        serde_json::to_string_pretty(&status)? + "\n"
    } else {
        status.text()?
    })
}

type Pids = (Option<u32>, Vec<(NodeName, Option<u32>)>);

fn pids_from_locks(dir: &ClusterDir) -> Option<Pids> {
    let mut pids = Pids::default();
    for daemon in dir.daemons().ok()? {
        let pid = dir.pid_of(&daemon).ok()?.map(|pid| pid.as_raw_nonzero().get().unsigned_abs());
        match daemon {
            Daemon::Controller => pids.0 = pid,
            Daemon::Agent(name) => pids.1.push((name, pid)),
        }
    }
    Some(pids)
}

fn pids_from_controller(cluster: &ClusterStatus) -> Pids {
    let agent = |status: &NodeStatus| {
        (status.node.name.clone(), status.responding.then_some(status.node.facts.agent_pid))
    };
    (Some(cluster.controller.pid), cluster.nodes.iter().map(agent).collect())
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
        let Self { controller, agents, .. } = self;
        let width =
            agents.iter().map(|agent| agent.name.len()).fold("controller".len(), usize::max);
        let row = |name: &str, pid: Option<u32>, responding: bool| match pid {
            None if self.directory.is_none() => format!("{name:<width$}  not responding"),
            None => format!("{name:<width$}  not running"),
            Some(pid) if responding => format!("{name:<width$}  pid {pid}"),
            Some(pid) => format!("{name:<width$}  pid {pid}, not responding"),
        };
        let mut text = format!("Cluster at {}\n", self.directory.as_ref().unwrap_or(&self.socket));
        if self.directory.is_none() && !controller.responding {
            return Ok(
                text + "The controller does not answer; `drover doctor` says where the fault is.\n"
            );
        }
        text += &row("controller", controller.pid, controller.responding);
        if let (None, Some(host)) = (&self.directory, &controller.host) {
            write!(text, " on {host}")?;
        }
        if let (Some(running), Some(pending)) = (controller.running_jobs, controller.pending_jobs) {
            write!(text, ", {} running, {pending} waiting", count(running, "job"))?;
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
        if controller.pid.is_none() || agents.iter().any(|agent| agent.pid.is_none()) {
            text += match self.directory {
                Some(_) => "\n`drover up` starts whatever is not running.",
                None => "\nRun `drover doctor` on a node that does not respond.",
            };
        }
        Ok(text + "\n")
    }
}
