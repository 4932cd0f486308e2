//! The nodes on which a log is replayed.

use anyhow::ensure;
use drover_model::limits::{TASKS_PER_NODE, TASKS_PER_STEP};
use drover_model::{NodeFacts, NodeName, Topology};

use super::swf::Log;

const MOST_NODES: u32 = 100_000;

pub struct Machine {
    /// How many of the log's processors one CPU stands for.
    pub unit: u32,
    pub nodes: Vec<(NodeName, NodeFacts)>,
}

impl Machine {
    pub fn new(log: &Log, cpus_per_node: Option<u32>) -> anyhow::Result<Self> {
        // A machine that only ever gave out whole racks need not be planned core by core.
        let sizes = log.jobs.iter().map(|job| job.processors).chain(cpus_per_node);
        let unit = sizes.fold(log.processors, greatest_common_divisor);
        let (cpus, per_node) =
            (log.processors / unit, cpus_per_node.map_or(TASKS_PER_NODE, |own| own / unit));
        ensure!(
            cpus <= TASKS_PER_STEP && cpus.div_ceil(per_node) <= MOST_NODES,
            "a replay has at most {TASKS_PER_STEP} processors and {MOST_NODES} nodes; lower --cpus, or raise --cpus-per-node"
        );
        let node = |number: u32| {
            let cores = per_node.min(cpus - number * per_node);
            let facts = NodeFacts {
                topology: Topology { sockets: 1, cores_per_socket: cores, threads_per_core: 1 },
                memory_mb: cores.into(),
                ..NodeFacts::default()
            };
            (format!("n{number}").into(), facts)
        };
        Ok(Self { unit, nodes: (0..cpus.div_ceil(per_node)).map(node).collect() })
    }
}

fn greatest_common_divisor(left: u32, right: u32) -> u32 {
    if right == 0 { left } else { greatest_common_divisor(right, left % right) }
}
