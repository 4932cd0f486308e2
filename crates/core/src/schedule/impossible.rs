//! Saying why no nodes could ever meet a request, and what to change.

use drover_model::{Memory, hostlist};

use super::{GpuNeed, Offer, Rules, Shape};

/// `offers` are the partition's nodes, idle.
pub fn why_impossible(
    shape: &Shape<'_>,
    offers: &[Offer<'_>],
    rules: Rules,
    partition: &str,
) -> String {
    let outside: Vec<_> = shape
        .required
        .iter()
        .filter(|&&name| !offers.iter().any(|node| node.name == name))
        .collect();
    let usable: Vec<&Offer<'_>> = offers.iter().filter(|node| shape.may_use(node)).collect();
    let most = |of: fn(&Offer<'_>) -> u64| usable.iter().map(|node| of(node)).max().unwrap_or(0);
    let least =
        |of: &dyn Fn(&Offer<'_>) -> u64| usable.iter().map(|node| of(node)).min().unwrap_or(0);
    let demand = |node: &Offer<'_>| {
        let tasks = shape.least_tasks(node);
        shape.demand(tasks, shape.least_gpus(tasks), node, rules)
    };
    let cpus =
        least(&|node| u64::from(demand(node).0) * u64::from(node.facts.topology.threads_per_core));
    let memory = least(&|node| demand(node).1);
    let (most_cpus, most_memory) =
        (most(|node| node.facts.topology.cpus().into()), most(|node| node.facts.memory_mb));
    let mut capacities: Vec<u32> =
        usable.iter().map(|node| shape.capacity(node, rules)).filter(|&tasks| tasks > 0).collect();
    capacities.sort_by(|left, right| right.cmp(left));
    let nodes = shape.max_nodes.min(rules.max_nodes) as usize;
    let room: u64 = capacities.iter().take(nodes).map(|&tasks| u64::from(tasks)).sum();
    let mut gpu_capacities: Vec<u32> =
        usable.iter().map(|node| shape.gpu_capacity(node, rules)).collect();
    gpu_capacities.sort();
    let gpu_room: u32 = gpu_capacities.iter().rev().take(nodes).sum();
    let wanted = shape.min_nodes;

    if offers.is_empty() {
        format!("partition {partition} has no nodes yet; start an agent, or pick another partition")
    } else if !outside.is_empty() {
        format!(
            "{} is not in partition {partition}; change --nodelist or --partition",
            hostlist::compress(outside)
        )
    } else if wanted > rules.max_nodes {
        format!(
            "partition {partition} gives a job at most {} nodes, not {wanted}; ask for fewer",
            rules.max_nodes
        )
    } else if let Some(why) = lack_of_gpus(shape, offers, partition) {
        why
    } else if usable.is_empty() {
        format!(
            "no node in partition {partition} has the features, sockets, cores, threads and temporary disk asked for and is not excluded; see sinfo -N -l"
        )
    } else if cpus > most_cpus {
        format!(
            "the job needs {cpus} CPUs on one node, and the largest that it may use in partition {partition} has {most_cpus}; ask for fewer"
        )
    } else if memory > most_memory {
        let option = match shape.request.memory {
            Some(Memory::PerCpu(_)) => "--mem-per-cpu",
            Some(Memory::PerGpu(_)) => "--mem-per-gpu",
            _ => "--mem",
        };
        format!(
            "the job needs {memory} MB on one node, and the largest that it may use in partition {partition} has {most_memory} MB; lower {option}"
        )
    } else if capacities.len() < wanted as usize {
        format!(
            "the job needs {wanted} nodes, and partition {partition} has {} that would do; ask for fewer",
            capacities.len()
        )
    } else if let Some(total) =
        shape.gpus.as_ref().and_then(GpuNeed::total).filter(|&total| total > gpu_room)
    {
        format!(
            "the nodes that the job may use in partition {partition} can give it {gpu_room} GPUs with their CPUs and memory, not {total}; ask for less, or for more nodes"
        )
    } else if let Some(tasks) = shape.tasks.filter(|&tasks| u64::from(tasks) > room) {
        format!(
            "the nodes that the job may use in partition {partition} have room for {room} such tasks, not {tasks}; ask for fewer or smaller tasks, or more nodes"
        )
    } else {
        format!(
            "no set of nodes in partition {partition} meets the node list, constraint and size together; see sinfo -N -l"
        )
    }
}

/// If no node has the GPUs for even the fewest tasks.
fn lack_of_gpus(shape: &Shape<'_>, offers: &[Offer<'_>], partition: &str) -> Option<String> {
    let need = shape.gpus.as_ref()?;
    let least = |node: &Offer<'_>| need.least(shape.least_tasks(node));
    if offers.iter().any(|node| need.take(least(node), node.gpu_kinds, node.whole.gpus).is_some()) {
        return None;
    }
    let best = offers.iter().max_by_key(|node| need.usable(node.gpu_kinds, node.whole.gpus))?;
    let has: Vec<String> = best.gpu_kinds.iter().map(|gpus| format!("gpu:{gpus}")).collect();
    Some(match need.usable(best.gpu_kinds, best.whole.gpus) {
        0 => format!("partition {partition} has no such GPU; pick another from sinfo -o '%P %G'"),
        _ => format!(
            "the job needs {} GPUs on one node, and the most that a node of partition {partition} has is {}; ask for fewer",
            least(best),
            has.join(",")
        ),
    })
}
