//! A request for resources with its defaults filled in, and what it takes of any one node.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::limits::{CPUS_PER_NODE, TASKS_PER_NODE, TASKS_PER_STEP};
use drover_model::{
    Escaped, Exclusive, Memory, NodeDistribution, NodeName, Partition, Refusal, RefusalKind,
    Resources, Settings, Topology,
};

use super::{Constraint, GpuNeed, GpuStock, Offer};
use crate::switch::wanted;

pub struct Shape<'a> {
    pub(super) request: &'a Resources,
    pub(super) min_nodes: u32,
    pub(super) max_nodes: u32,
    /// None runs `per_node` tasks on each node.
    pub(super) tasks: Option<u32>,
    pub(super) per_node: u32,
    /// Nodes that the job must have.
    pub(super) required: BTreeSet<&'a NodeName>,
    /// If not empty, the only nodes that it may have.
    pub(super) allowed: BTreeSet<&'a NodeName>,
    pub(super) excluded: BTreeSet<&'a NodeName>,
    /// For an arbitrary distribution, each node's number of tasks.
    pub(super) pinned: BTreeMap<&'a NodeName, u32>,
    pub(super) constraint: Constraint,
    pub(super) preference: Constraint,
    /// If not empty, what a restore needs of each node, by position.
    pub(super) layout: &'a [drover_model::NodeShare],
    pub(super) needs_criu: bool,
    pub(super) gpus: Option<GpuNeed<'a>>,
}

/// What a partition adds to a request.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub max_nodes: u32,
    pub default_memory_per_cpu_mb: Option<u64>,
    /// How many leaf switches the nodes may be on.
    pub max_leaves: Option<u32>,
}

impl Rules {
    pub fn of(partition: &Partition, settings: &Settings) -> Self {
        Self {
            max_nodes: partition.max_nodes.unwrap_or(u32::MAX),
            default_memory_per_cpu_mb: partition
                .default_memory_per_cpu_mb
                .or(settings.default_memory_per_cpu_mb),
            max_leaves: None,
        }
    }
}

/// Refuses zero and absurd counts, so that nothing later divides by zero or loops for long.
pub fn check_counts(request: &Resources) -> Result<(), Refusal> {
    let counts = [
        ("nodes", request.nodes.map(|count| count.min), TASKS_PER_STEP),
        ("tasks", request.tasks, TASKS_PER_STEP),
        ("tasks per node", request.tasks_per_node, TASKS_PER_NODE),
        ("tasks per socket", request.tasks_per_socket, TASKS_PER_NODE),
        ("tasks per core", request.tasks_per_core, TASKS_PER_NODE),
        ("CPUs per task", request.cpus_per_task, CPUS_PER_NODE),
        ("switches", request.switches.map(|bound| bound.leaves), TASKS_PER_STEP),
        ("threads per core", request.threads_per_core, CPUS_PER_NODE),
    ];
    for (what, count, most) in counts {
        if count.is_some_and(|count| count == 0 || count > most) {
            return Err(RefusalKind::InvalidRequest
                .because(format!("the number of {what} must be from 1 to {most}")));
        }
    }
    if request.nodes.is_some_and(|count| count.min > count.max) {
        return Err(RefusalKind::InvalidRequest
            .because("the least number of nodes is above the most; write --nodes=MIN-MAX"));
    }
    Ok(())
}

impl<'a> Shape<'a> {
    pub fn new(request: &'a Resources) -> Result<Self, Refusal> {
        check_counts(request)?;
        let per_socket = request
            .tasks_per_socket
            .zip(request.min_sockets_per_node)
            .map(|(tasks, sockets)| tasks.saturating_mul(sockets));
        let mut shape = Self {
            request,
            min_nodes: request.nodes.map_or(1, |count| count.min),
            max_nodes: request.nodes.map_or(u32::MAX, |count| count.max),
            tasks: request.tasks,
            per_node: request.tasks_per_node.or(per_socket).unwrap_or(1).max(1),
            required: request.required_nodes.iter().collect(),
            allowed: BTreeSet::new(),
            excluded: request.excluded_nodes.iter().collect(),
            pinned: BTreeMap::new(),
            layout: &[],
            needs_criu: false,
            gpus: GpuNeed::of(request),
            constraint: Constraint::parse(request.constraint.as_deref().unwrap_or_default())?,
            preference: Constraint::parse(request.prefer.as_deref().unwrap_or_default())?,
        };
        if let Some(NodeDistribution::Arbitrary(hosts)) =
            request.distribution.as_ref().map(|distribution| &distribution.nodes)
        {
            shape.pin(hosts)?;
        }
        shape.give_each_node_a_gpu()?;
        shape.settle_node_count()?;
        Ok(shape)
    }

    fn pin(&mut self, hosts: &'a [NodeName]) -> Result<(), Refusal> {
        let tasks = self.tasks.unwrap_or(hosts.len() as u32);
        let Some(hosts) = hosts.get(..tasks as usize).filter(|hosts| !hosts.is_empty()) else {
            return Err(RefusalKind::InvalidRequest.because(format!(
                "the host list names {} tasks, not {tasks}; give one host for each",
                hosts.len()
            )));
        };
        for host in hosts {
            *self.pinned.entry(host).or_default() += 1;
        }
        self.required = self.pinned.keys().copied().collect();
        (self.tasks, self.min_nodes, self.max_nodes) =
            (Some(tasks), self.pinned.len() as u32, self.pinned.len() as u32);
        Ok(())
    }

    fn give_each_node_a_gpu(&mut self) -> Result<(), Refusal> {
        let Some(need) = &self.gpus else { return Ok(()) };
        let (group, tasks) = (need.task_group(), self.tasks.unwrap_or(0));
        if !tasks.is_multiple_of(group) {
            return Err(RefusalKind::InvalidGpus.because(format!(
                "{tasks} tasks do not divide into {group} for each GPU; change --ntasks"
            )));
        }
        let Some(gpus) = need.total().or((group > 1).then_some(tasks / group)) else {
            return Ok(());
        };
        if gpus < self.min_nodes {
            return Err(RefusalKind::InvalidGpus.because(format!(
                "each of the job's {} nodes needs a GPU, and it asks for {gpus}; ask for more, or for fewer nodes",
                self.min_nodes
            )));
        }
        self.max_nodes = self.max_nodes.min(gpus);
        Ok(())
    }

    fn settle_node_count(&mut self) -> Result<(), Refusal> {
        let invalid = |detail: String| Err(RefusalKind::InvalidRequest.because(detail));
        if let Some(node) = self.required.intersection(&self.excluded).next() {
            return invalid(format!(
                "node {} is both required and excluded; drop one",
                Escaped(node.as_bytes())
            ));
        }
        if let Some(tasks) = self.tasks {
            self.max_nodes = self.max_nodes.min(tasks);
            let needed = self.request.tasks_per_node.map_or(1, |per_node| tasks.div_ceil(per_node));
            if needed > self.max_nodes {
                return invalid(format!(
                    "{tasks} tasks need {needed} nodes at this number of tasks per node; allow more nodes or fewer tasks"
                ));
            }
            self.min_nodes = self.min_nodes.clamp(needed, self.max_nodes);
        }
        // A list longer than the job can use is a list to choose from.
        if self.required.len() > self.max_nodes as usize {
            self.allowed = std::mem::take(&mut self.required);
        }
        let counted = self.constraint.counted.iter().map(|&(_, count)| count).max().unwrap_or(0);
        self.min_nodes =
            self.min_nodes.max(self.required.len() as u32).max(counted.min(self.max_nodes));
        Ok(())
    }

    pub fn fewest_nodes(&self) -> u32 {
        self.min_nodes
    }

    pub fn named_nodes(&self) -> impl Iterator<Item = &'a NodeName> {
        self.required.iter().chain(&self.allowed).chain(&self.excluded).copied()
    }

    pub fn check_features(&self, exists: impl Fn(&str) -> bool) -> Result<(), Refusal> {
        let texts = self.request.constraint.iter().chain(&self.request.prefer);
        match texts.flat_map(|text| Constraint::feature_names(text)).find(|name| !exists(name)) {
            Some(name) => Err(RefusalKind::UnknownFeature.because(format!(
                "no node has the feature {}; sinfo -o '%N %f' lists them",
                Escaped(name.as_bytes())
            ))),
            None => Ok(()),
        }
    }

    /// Whether the job could use the node at all, busy or not.
    pub fn may_use(&self, node: &Offer<'_>) -> bool {
        let (request, topology) = (self.request, node.facts.topology);
        let listed = if self.required.len() as u32 >= self.most_nodes() {
            &self.required
        } else {
            &self.allowed
        };
        (listed.is_empty() || listed.contains(node.name))
            && !self.excluded.contains(node.name)
            && !(self.needs_criu && node.facts.checkpoint_obstacle.is_some())
            && self.constraint.allows(node.features)
            && self.gpus.as_ref().is_none_or(|need| {
                need.take(need.least(1), node.gpu_kinds, node.whole.gpus).is_some()
            })
            && (wanted(request).is_none() || !node.adapters.is_empty())
            && request.min_sockets_per_node.is_none_or(|sockets| sockets <= topology.sockets)
            && request.min_cores_per_socket.is_none_or(|cores| cores <= topology.cores_per_socket)
            && request.threads_per_core.is_none_or(|threads| threads <= topology.threads_per_core)
            && request.tmp_disk_mb.is_none_or(|megabytes| megabytes <= node.facts.tmp_disk_mb)
    }

    fn most_nodes(&self) -> u32 {
        if self.tasks.is_none() && self.request.nodes.is_none() {
            self.min_nodes
        } else {
            self.max_nodes
        }
    }

    /// How many nodes to take when more than enough are free.
    pub(super) fn wanted_nodes(&self) -> u32 {
        let as_many_as_allowed =
            self.request.spread || (self.request.nodes.is_some() && !self.request.use_min_nodes);
        if as_many_as_allowed { self.most_nodes() } else { self.min_nodes }
    }

    pub(super) fn cpus_per_task(&self) -> u32 {
        self.request.cpus_per_task.unwrap_or(1)
    }

    pub(super) fn threads(&self, topology: Topology) -> u32 {
        self.request.threads_per_core.unwrap_or(u32::MAX).min(topology.threads_per_core)
    }

    pub(super) fn cores_for(&self, tasks: u32, topology: Topology) -> u32 {
        let tasks = if self.request.overcommit { 1 } else { tasks };
        let cpus = tasks
            .saturating_mul(self.cpus_per_task())
            .max(self.request.min_cpus_per_node.unwrap_or(0));
        cpus.div_ceil(self.threads(topology))
            .max(self.request.tasks_per_core.map_or(0, |per_core| tasks.div_ceil(per_core)))
    }

    pub fn cores_per_socket(&self, topology: Topology) -> Option<u32> {
        self.request.tasks_per_socket.map(|tasks| self.cores_for(tasks, topology))
    }

    /// Whether its GPUs on a node should be on different sockets.
    pub fn spreads_gpus(&self) -> bool {
        self.request.gpus.per_socket.is_some()
    }

    pub(super) fn least_gpus(&self, tasks: u32) -> u32 {
        self.gpus.as_ref().map_or(0, |need| need.least(tasks))
    }

    pub(super) fn task_group(&self) -> u32 {
        self.gpus.as_ref().map_or(1, GpuNeed::task_group)
    }

    /// What a job that needs so many takes of the node's free GPUs. One that has the node to itself
    /// has them all, unless CRIU is to save it.
    pub(super) fn gpus_taken(&self, count: u32, node: &Offer<'_>) -> Option<GpuStock> {
        let needed = match &self.gpus {
            Some(need) => need.take(count, node.gpu_kinds, node.free.gpus)?,
            None => GpuStock::default(),
        };
        match self.request.exclusive == Some(Exclusive::Node) && !self.needs_criu {
            true => (node.free.gpus == node.whole.gpus).then_some(node.whole.gpus),
            false => Some(needed),
        }
    }

    pub(super) fn fits(&self, tasks: u32, gpus: u32, node: &Offer<'_>, rules: Rules) -> bool {
        let (cores, memory) = self.demand(tasks, gpus, node, rules);
        cores <= node.free.cores
            && memory <= node.free.memory_mb
            && self.gpus_taken(gpus, node).is_some()
    }

    /// The most that the node can give now towards a total of GPUs.
    pub(super) fn gpu_capacity(&self, node: &Offer<'_>, rules: Rules) -> u32 {
        let Some(need) = self.gpus.as_ref().filter(|need| need.total().is_some()) else { return 0 };
        let mut counts = (1..=need.usable(node.gpu_kinds, node.free.gpus)).rev();
        counts.find(|&gpus| self.fits(self.least_tasks(node), gpus, node, rules)).unwrap_or(0)
    }

    /// The cores and megabytes that so many tasks and GPUs take of the node.
    pub(super) fn demand(
        &self,
        tasks: u32,
        gpus: u32,
        node: &Offer<'_>,
        rules: Rules,
    ) -> (u32, u64) {
        let (topology, total) = (node.facts.topology, node.facts.memory_mb);
        let for_gpus = self
            .request
            .gpus
            .cpus_per_gpu
            .map_or(0, |cpus| cpus.saturating_mul(gpus).div_ceil(self.threads(topology)));
        let needed = self.cores_for(tasks, topology).max(for_gpus);
        let cores = if self.request.exclusive == Some(Exclusive::Node) {
            needed.max(topology.cores())
        } else {
            needed
        };
        let per_cpu = |megabytes: u64, cores: u32| {
            megabytes.saturating_mul(u64::from(cores) * u64::from(self.threads(topology)))
        };
        let memory = match (self.request.memory, rules.default_memory_per_cpu_mb) {
            (Some(Memory::PerNode(0) | Memory::PerCpu(0)), _) => total,
            (Some(Memory::PerNode(megabytes)), _) => megabytes,
            (Some(Memory::PerGpu(megabytes)), _) => megabytes.saturating_mul(gpus.into()).max(1),
            (Some(Memory::PerCpu(megabytes)), _) => {
                per_cpu(megabytes, cores).min(total).max(per_cpu(megabytes, needed))
            }
            // A default must never be why a job cannot run.
            (None, Some(megabytes)) => per_cpu(megabytes, cores).min(total),
            (None, None) => {
                (total.saturating_mul(cores.into()) / u64::from(topology.cores())).max(1)
            }
        };
        (cores, memory)
    }

    /// The fewest tasks that are of any use on the node.
    pub(super) fn least_tasks(&self, node: &Offer<'_>) -> u32 {
        self.pinned.get(node.name).copied().unwrap_or(if self.tasks.is_some() {
            self.task_group()
        } else {
            self.per_node
        })
    }

    /// The most tasks that the node can take now; 0 if too few to be of use.
    pub fn capacity(&self, node: &Offer<'_>, rules: Rules) -> u32 {
        if !self.layout.is_empty() {
            return self
                .layout
                .iter()
                .find_map(|saved| self.portion_for(saved, node))
                .map_or(0, |portion| portion.tasks);
        }
        let fits = |tasks| self.fits(tasks, self.least_gpus(tasks), node, rules);
        let per_socket = self
            .request
            .tasks_per_socket
            .map(|tasks| tasks.saturating_mul(node.facts.topology.sockets));
        let allowed = [
            self.request.tasks_per_node,
            per_socket,
            self.gpus.as_ref().map(|need| need.most_tasks),
        ]
        .into_iter()
        .flatten()
        .fold(TASKS_PER_NODE, u32::min);
        let mut low = self.least_tasks(node);
        let mut high =
            self.tasks.filter(|_| self.pinned.is_empty()).map_or(low, |tasks| tasks.min(allowed));
        if low > allowed || !fits(low) {
            return 0;
        }
        while low < high {
            let middle = (low + high).div_ceil(2);
            if fits(middle) { low = middle } else { high = middle - 1 }
        }
        match self.task_group() {
            group @ 2.. if self.pinned.is_empty() => low - low % group,
            _ => low,
        }
    }
}
