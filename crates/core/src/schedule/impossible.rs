//! Saying why no nodes could ever meet a request, and what to change.

use drover_model::{Memory, hostlist};

use super::{Offer, Rules, Shape};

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
    let cpus = least(&|node| {
        let topology = node.facts.topology;
        u64::from(shape.cores_for(shape.least_tasks(node), topology))
            * u64::from(topology.threads_per_core)
    });
    let memory = least(&|node| shape.demand(shape.least_tasks(node), node, rules).1);
    let (most_cpus, most_memory) =
        (most(|node| node.facts.topology.cpus().into()), most(|node| node.facts.memory_mb));
    let mut capacities: Vec<u32> =
        usable.iter().map(|node| shape.capacity(node, rules)).filter(|&tasks| tasks > 0).collect();
    capacities.sort_by(|left, right| right.cmp(left));
    let nodes = shape.max_nodes.min(rules.max_nodes) as usize;
    let room: u64 = capacities.iter().take(nodes).map(|&tasks| u64::from(tasks)).sum();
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
    } else if usable.is_empty() {
        format!(
            "no node in partition {partition} has the features, sockets, cores, threads and temporary disk asked for and is not excluded; see sinfo -N -l"
        )
    } else if cpus > most_cpus {
        format!(
            "the job needs {cpus} CPUs on one node, and the largest that it may use in partition {partition} has {most_cpus}; ask for fewer"
        )
    } else if memory > most_memory {
        let option = if matches!(shape.request.memory, Some(Memory::PerCpu(_))) {
            "--mem-per-cpu"
        } else {
            "--mem"
        };
        format!(
            "the job needs {memory} MB on one node, and the largest that it may use in partition {partition} has {most_memory} MB; lower {option}"
        )
    } else if capacities.len() < wanted as usize {
        format!(
            "the job needs {wanted} nodes, and partition {partition} has {} that would do; ask for fewer",
            capacities.len()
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
