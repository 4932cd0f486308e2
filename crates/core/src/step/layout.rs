//! A step's nodes, CPUs, GPUs, memory and ranks within its job.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::limits::TASKS_PER_NODE;
use drover_model::{
    Distribution, Escaped, Gpu, IndexSet, Job, Memory, NodeDistribution, NodeName, NodeShare,
    Refusal, RefusalKind, Step, StepId, StepPart, StepSpec,
};

use super::distribute;
use super::gpus::FreeGpus;
use crate::node::{NodeTable, near_first};
use crate::schedule::{GpuNeed, check_counts};

/// What is left of the job's share of one node.
struct Room<'a> {
    share: &'a NodeShare,
    /// Only the threads that the step may use.
    cpus: Vec<u32>,
    memory_mb: u64,
    gpus: FreeGpus<'a>,
    is_untouched: bool,
}

/// A step's request, with what it leaves out taken from its job.
pub struct Layout<'a> {
    job: &'a Job,
    spec: &'a StepSpec,
    /// The job's nodes that the step may use, the required ones first.
    shares: Vec<&'a NodeShare>,
    required: usize,
    cpus_per_task: u32,
    /// None shares the job's.
    memory: Option<Memory>,
    distribution: Distribution,
    gpus: Option<GpuNeed<'a>>,
    nodes: &'a NodeTable,
}

fn too_large(detail: String) -> Refusal {
    RefusalKind::StepTooLarge.because(detail)
}

impl<'a> Layout<'a> {
    pub fn new(job: &'a Job, spec: &'a StepSpec, nodes: &'a NodeTable) -> Result<Self, Refusal> {
        let (own, inherited) = (&spec.resources, &job.spec.resources);
        check_counts(own)?;
        let suits_any_step = |distribution: &&Distribution| {
            !matches!(distribution.nodes, NodeDistribution::Arbitrary(_))
        };
        let distribution = own
            .distribution
            .as_ref()
            .or(inherited.distribution.as_ref().filter(suits_any_step))
            .cloned()
            .unwrap_or_default();
        let failed = job.run().map_or(&[][..], |run| &run.failed_nodes);
        let excluded: BTreeSet<&NodeName> = own.excluded_nodes.iter().chain(failed).collect();
        let required: BTreeSet<&NodeName> = match &distribution.nodes {
            NodeDistribution::Arbitrary(hosts) => {
                hosts.iter().take(own.tasks.map_or(usize::MAX, |tasks| tasks as usize)).collect()
            }
            _ => own.required_nodes.iter().collect(),
        };
        let shares = job
            .allocation()
            .iter()
            .skip(spec.relative.unwrap_or(0) as usize)
            .filter(|share| !excluded.contains(&share.node));
        let (mut shares, others): (Vec<&NodeShare>, Vec<_>) =
            shares.partition(|share| required.contains(&share.node));
        if let Some(node) = required
            .iter()
            .find(|&&node| !shares.iter().any(|share| share.node == *node))
            .filter(|_| shares.len() < required.len())
        {
            return Err(RefusalKind::ImpossibleRequest.because(format!(
                "node {} is not among the nodes of job {} that the step may use",
                Escaped(node.as_bytes()),
                job.id
            )));
        }
        let required = shares.len();
        if required == 0 || own.nodes.is_some_and(|count| count.max as usize > required) {
            shares.extend(others);
        }
        // srun passes on the job's own request from the environment, which asks for nothing more.
        let jobs_own = inherited.memory.or(job.needs.default_memory_per_cpu_mb.map(Memory::PerCpu));
        let is_whole = |memory| {
            matches!(memory, Memory::PerNode(0) | Memory::PerCpu(0))
                || job.allocation().iter().any(|share| memory == Memory::PerNode(share.memory_mb))
        };
        let memory = own.memory.filter(|&memory| Some(memory) != jobs_own && !is_whole(memory));
        let cpus_per_task = own.cpus_per_task.or(inherited.cpus_per_task).unwrap_or(1);
        let gpus = GpuNeed::of(own);
        Ok(Self { job, spec, shares, required, cpus_per_task, memory, distribution, gpus, nodes })
    }

    /// The step's parts, beside the `running` steps. Refused as too large if they do not fit.
    pub fn fit<'s>(
        &self,
        running: impl Iterator<Item = &'s Step>,
    ) -> Result<Vec<StepPart>, Refusal> {
        let mut rooms: BTreeMap<&NodeName, Room<'_>> =
            self.shares.iter().map(|share| (&share.node, self.whole(share))).collect();
        for (step, part) in running
            .filter(|step| self.competes_with(step))
            .flat_map(|step| step.parts.iter().map(move |part| (step, part)))
            .filter(|(_, part)| part.result.is_none())
        {
            if let Some(room) = rooms.get_mut(&part.node) {
                room.cpus.retain(|&cpu| !part.cpus.contains(cpu));
                room.memory_mb = room.memory_mb.saturating_sub(part.memory_mb.unwrap_or(0));
                if step.spec.resources.gpus.wants_any() {
                    room.gpus.remove(&part.gpus);
                }
                room.is_untouched = false;
            }
        }
        let rooms: Vec<Room<'_>> =
            self.shares.iter().filter_map(|share| rooms.remove(&share.node)).collect();
        let assigned = match &self.distribution.nodes {
            NodeDistribution::Arbitrary(hosts) => self.assign_by_list(&rooms, hosts)?,
            _ => self.assign(&rooms)?,
        };
        let sizes: Vec<(u32, u32)> = assigned
            .iter()
            .map(|(room, ranks)| (ranks.len() as u32, self.gpu_capacity(room)))
            .collect();
        let gpus = self.gpus.as_ref().map_or(vec![0; sizes.len()], |need| need.share_out(&sizes));
        let parts = assigned
            .into_iter()
            .zip(&gpus)
            .map(|((room, ranks), &gpus)| self.part(room, ranks, gpus));
        let is_complete = self.total_gpus().is_none_or(|total| gpus.iter().sum::<u32>() == total);
        parts.collect::<Option<_>>().filter(|_| is_complete).ok_or_else(|| self.shortage(&rooms))
    }

    /// Whether that step holds anything that this one could want.
    pub fn competes_with(&self, other: &Step) -> bool {
        let shares_node = || {
            other.parts.iter().any(|part| {
                part.result.is_none() && self.shares.iter().any(|share| share.node == part.node)
            })
        };
        !self.spec.overlap
            && !other.spec.overlap
            && other.key.step != StepId::Batch
            && shares_node()
    }

    fn overcommits(&self) -> bool {
        self.spec.resources.overcommit || self.job.spec.resources.overcommit
    }

    fn whole(&self, share: &'a NodeShare) -> Room<'a> {
        let (own, inherited) = (&self.spec.resources, &self.job.spec.resources);
        let by_tasks = own
            .tasks_per_core
            .or(inherited.tasks_per_core)
            .map(|tasks| tasks.saturating_mul(self.cpus_per_task));
        let threads = [
            own.threads_per_core.or(inherited.threads_per_core),
            by_tasks.filter(|_| self.spec.exact),
        ]
        .into_iter()
        .flatten()
        .min();
        let usable =
            |cpu: &u32| cpu % share.topology.threads_per_core < threads.unwrap_or(u32::MAX);
        Room {
            share,
            cpus: share.cpus.iter().filter(usable).collect(),
            memory_mb: share.memory_mb,
            gpus: FreeGpus::all_of(share),
            is_untouched: true,
        }
    }

    fn total_gpus(&self) -> Option<u32> {
        self.gpus.as_ref()?.total()
    }

    /// The fewest GPUs that so many tasks have in the room.
    fn least_gpus(&self, room: &Room<'_>, tasks: u32) -> u32 {
        match &self.gpus {
            Some(need) => need.least(tasks),
            None if self.spec.resources.gpus.counts().next().is_some() => 0,
            None => room.share.gpus.len() as u32,
        }
    }

    fn cpus_for_gpus(&self, gpus: u32) -> usize {
        gpus as usize * self.spec.resources.gpus.cpus_per_gpu.unwrap_or(0) as usize
    }

    fn cpus_for(&self, room: &Room<'_>, tasks: u32, gpus: u32) -> usize {
        if self.spec.exact {
            let for_tasks = tasks as usize * self.cpus_per_task as usize;
            for_tasks.max(self.cpus_for_gpus(gpus)).min(room.cpus.len())
        } else {
            room.cpus.len()
        }
    }

    fn memory_for(&self, room: &Room<'_>, tasks: u32, gpus: u32) -> Option<u64> {
        Some(match self.memory? {
            Memory::PerNode(megabytes) => megabytes,
            Memory::PerCpu(megabytes) => {
                megabytes.saturating_mul(self.cpus_for(room, tasks, gpus) as u64)
            }
            Memory::PerGpu(megabytes) => megabytes.saturating_mul(gpus.max(1).into()),
        })
    }

    fn has_memory(&self, room: &Room<'_>, tasks: u32, gpus: u32) -> bool {
        self.memory_for(room, tasks, gpus).is_none_or(|megabytes| megabytes <= room.memory_mb)
    }

    fn fits(&self, room: &Room<'_>, tasks: u32, gpus: u32) -> bool {
        let has_gpus = |need: &GpuNeed<'_>| {
            tasks <= need.most_tasks
                && room.gpus.pick(need, gpus).is_some()
                && (self.overcommits() || self.cpus_for_gpus(gpus) <= room.cpus.len())
        };
        self.has_memory(room, tasks, gpus) && self.gpus.as_ref().is_none_or(has_gpus)
    }

    /// The most that the room can give towards a total of GPUs.
    fn gpu_capacity(&self, room: &Room<'_>) -> u32 {
        let Some(need) = self.gpus.as_ref().filter(|need| need.total().is_some()) else { return 0 };
        (1..=room.gpus.usable(need)).rev().find(|&gpus| self.fits(room, 1, gpus)).unwrap_or(0)
    }

    fn capacity(&self, room: &Room<'_>) -> u32 {
        if room.cpus.is_empty() || !(self.spec.exact || room.is_untouched) {
            return 0;
        }
        let by_cpus = if self.overcommits() {
            TASKS_PER_NODE
        } else {
            room.cpus.len() as u32 / self.cpus_per_task
        };
        let most = by_cpus.min(self.spec.resources.tasks_per_node.unwrap_or(TASKS_PER_NODE));
        (1..=most)
            .rev()
            .find(|&tasks| self.fits(room, tasks, self.least_gpus(room, tasks)))
            .unwrap_or(0)
    }

    fn assign<'r>(&self, rooms: &'r [Room<'a>]) -> Result<Vec<(&'r Room<'a>, Vec<u32>)>, Refusal> {
        let (own, inherited) = (&self.spec.resources, &self.job.spec.resources);
        let most_tasks = own.tasks.map_or(usize::MAX, |tasks| tasks as usize);
        // Each node needs a task, and one of a total of GPUs.
        let most_gpus = self.total_gpus().map_or(usize::MAX, |gpus| gpus as usize);
        let most = own
            .nodes
            .map_or(rooms.len(), |count| count.max as usize)
            .min(most_tasks)
            .min(most_gpus);
        // A step that counts only tasks is spread over the job's nodes, but will do with fewer.
        let defaulted = if own.tasks.is_some() { 1 } else { rooms.len().min(most_gpus).max(1) };
        let required = if self.required > most { 0 } else { self.required };
        let least =
            own.nodes.map_or(defaulted, |count| count.min as usize).max(required).min(most_tasks);
        if least > rooms.len() {
            return Err(too_large(format!(
                "the step needs {least} nodes, and job {} has {} that it may use",
                self.job.id,
                rooms.len()
            )));
        }
        if least > most_gpus {
            return Err(RefusalKind::InvalidGpus.because(format!(
                "each of the step's {least} nodes needs a GPU, and it asks for {most_gpus}; ask for more, or add --nodes={most_gpus}"
            )));
        }
        let counted = inherited.tasks.is_some() || inherited.tasks_per_node.is_some();
        let fixed_tasks = |room: &Room<'_>| {
            own.tasks_per_node.unwrap_or(if counted { room.share.tasks } else { 1 })
        };
        let capacity = |room: &Room<'_>| match (own.tasks, self.capacity(room)) {
            (Some(_), capacity) => capacity,
            (None, capacity) if capacity >= fixed_tasks(room) => fixed_tasks(room),
            (None, _) => 0,
        };
        let mut open: Vec<(&Room<'_>, u32)> =
            rooms.iter().map(|room| (room, capacity(room))).collect();
        if open[..required].iter().any(|&(_, capacity)| capacity == 0) {
            return Err(self.shortage(rooms));
        }
        open.retain(|&(_, capacity)| capacity > 0);
        let room_in = |open: &[(&Room<'_>, u32)]| {
            open.iter().take(most).map(|&(_, capacity)| capacity).fold(0, u32::saturating_add)
        };
        if own.tasks.is_some_and(|tasks| room_in(&open) < tasks) {
            open[required..].sort_by_key(|&(_, capacity)| std::cmp::Reverse(capacity));
        }
        let gpus_in = |open: &[(&Room<'_>, u32)]| {
            open.iter().take(most).map(|(room, _)| self.gpu_capacity(room)).sum::<u32>()
        };
        if self.total_gpus().is_some_and(|total| gpus_in(&open) < total) {
            open[required..]
                .sort_by_cached_key(|(room, _)| std::cmp::Reverse(self.gpu_capacity(room)));
        }
        let tasks = own.tasks.unwrap_or(room_in(&open));
        if open.len() < least || room_in(&open) < tasks {
            return Err(self.shortage(rooms));
        }
        let enough = |&count: &usize| room_in(&open[..count]) >= tasks;
        let fewest = (least..=open.len().min(most)).find(enough).filter(|_| own.use_min_nodes);
        open.truncate(fewest.unwrap_or(most));
        open.sort_by_key(|(room, _)| &room.share.node);
        let capacities: Vec<u32> = open.iter().map(|&(_, capacity)| capacity).collect();
        Ok(open
            .into_iter()
            .map(|(room, _)| room)
            .zip(distribute::ranks(&self.distribution, tasks, &capacities))
            .collect())
    }

    fn assign_by_list<'r>(
        &self,
        rooms: &'r [Room<'a>],
        hosts: &[NodeName],
    ) -> Result<Vec<(&'r Room<'a>, Vec<u32>)>, Refusal> {
        let tasks = self.spec.resources.tasks.map_or(hosts.len(), |tasks| tasks as usize);
        let Some(hosts) = hosts.get(..tasks).filter(|hosts| !hosts.is_empty()) else {
            return Err(RefusalKind::InvalidRequest.because(format!(
                "the host list names {} tasks, not {tasks}; give one host for each",
                hosts.len()
            )));
        };
        let mut ranks: BTreeMap<&NodeName, Vec<u32>> = BTreeMap::new();
        for (rank, host) in (0..).zip(hosts) {
            ranks.entry(host).or_default().push(rank);
        }
        let assigned: Vec<_> =
            rooms.iter().filter_map(|room| Some((room, ranks.remove(&room.share.node)?))).collect();
        if assigned.iter().any(|(room, ranks)| ranks.len() > self.capacity(room) as usize) {
            return Err(self.shortage(rooms));
        }
        Ok(assigned)
    }

    fn part(&self, room: &Room<'_>, ranks: Vec<u32>, gpu_count: u32) -> Option<StepPart> {
        let tasks = ranks.len() as u32;
        let gpus: IndexSet = match &self.gpus {
            Some(need) => room.gpus.pick(need, gpu_count)?,
            None => {
                let all = room.share.gpus.iter().map(|gpu| gpu.index);
                all.take(self.least_gpus(room, tasks) as usize).collect()
            }
        };
        let of_node = self.nodes.get(&room.share.node).map_or(&[][..], |node| &node.gpus);
        let devices: Vec<&Gpu> =
            gpus.iter().filter_map(|index| of_node.get(index as usize)).collect();
        let count = self.cpus_for(room, tasks, gpus.len());
        let cpus = near_first(&room.cpus, count, &devices, |gpu, cpu| gpu.near.contains(cpu));
        Some(StepPart {
            node: room.share.node.clone(),
            ranks: ranks.into_iter().collect(),
            cpus: cpus.into_iter().collect(),
            memory_mb: self.memory_for(room, tasks, gpus.len()),
            result: None,
            gpus,
        })
    }

    fn shortage(&self, rooms: &[Room<'_>]) -> Refusal {
        let id = self.job.id;
        if self.gpus.is_some() {
            let mut spec = self.spec.clone();
            spec.resources.gpus = drover_model::GpuRequest::default();
            let plain = Layout::new(self.job, &spec, self.nodes);
            let other = plain.and_then(|plain| plain.fit(std::iter::empty())).err();
            return other.unwrap_or_else(|| super::gpus::shortage(self.job));
        }
        if let Some(room) =
            rooms.iter().find(|room| !self.has_memory(room, 1, self.least_gpus(room, 1)))
        {
            let (node, megabytes) = (&room.share.node, room.share.memory_mb);
            return RefusalKind::ImpossibleRequest.because(format!("the step needs more memory than the {megabytes} MB that job {id} has on {node}; ask for less"));
        }
        let nodes = self
            .spec
            .resources
            .nodes
            .map_or(usize::MAX, |count| count.max as usize)
            .min(rooms.len());
        let mut sizes: Vec<usize> = rooms.iter().map(|room| room.cpus.len()).collect();
        sizes.sort();
        let (cpus, each) = (sizes.iter().rev().take(nodes).sum::<usize>(), self.cpus_per_task);
        too_large(format!(
            "the step's tasks, at {each} CPU(s) each, do not fit the {cpus} CPU(s) that job {id} has on {nodes} node(s); ask for fewer, or add --overcommit"
        ))
    }
}
