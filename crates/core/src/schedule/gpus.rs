//! How many GPUs a request takes of a node, and of which types. Jobs and steps count alike.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use drover_model::limits::{GPU_KINDS_PER_NODE, TASKS_PER_NODE};
use drover_model::{GpuCount, Resources};

/// By the type's place among those of a node, or of a job's share of it.
pub type GpuStock = [u8; GPU_KINDS_PER_NODE];

pub struct GpuNeed<'a> {
    kind: Option<&'a str>,
    /// Replaces `kind` if the request has a count for each of several types.
    mixture: &'a [GpuCount],
    rule: Rule,
    /// That a node's GPUs can serve.
    pub most_tasks: u32,
}

#[derive(Clone, Copy)]
enum Rule {
    PerNode(u32),
    PerTask(u32),
    TasksPerGpu(u32),
    /// Any number on a node, from one up.
    Total(u32),
}

/// The number that the option asks for, unless that is none.
pub fn asked(gpus: &Option<GpuCount>) -> Option<u32> {
    gpus.as_ref().map(|gpus| gpus.count).filter(|&count| count > 0)
}

pub fn asked_per_node(request: &Resources) -> Option<u32> {
    let listed = request.gpus.per_node.iter().map(|gpus| gpus.count).fold(0, u32::saturating_add);
    let sockets = request.min_sockets_per_node.unwrap_or(1);
    let of_sockets = asked(&request.gpus.per_socket).unwrap_or(0).saturating_mul(sockets);
    Some(listed.max(of_sockets)).filter(|&count| count > 0)
}

/// Counts GPUs, given the type of each.
pub fn stock_of<'k>(
    kinds: &[GpuCount],
    held: impl IntoIterator<Item = &'k Option<String>>,
) -> GpuStock {
    let mut stock = GpuStock::default();
    for kind in held {
        let place = kinds.iter().position(|gpus| gpus.kind == *kind);
        if let Some(count) = place.and_then(|place| stock.get_mut(place)) {
            *count = count.saturating_add(1);
        }
    }
    stock
}

impl<'a> GpuNeed<'a> {
    pub fn of(request: &'a Resources) -> Option<Self> {
        let gpus = &request.gpus;
        let (per_task, tasks_per_gpu) =
            (asked(&gpus.per_task), gpus.tasks_per_gpu.filter(|&tasks| tasks > 0));
        let rule = (asked_per_node(request).map(Rule::PerNode))
            .or(per_task.map(Rule::PerTask))
            .or(tasks_per_gpu.map(Rule::TasksPerGpu))
            .or(asked(&gpus.total).map(Rule::Total))?;
        let most_tasks = match (rule, per_task, tasks_per_gpu) {
            (Rule::PerNode(count), Some(each), _) => count / each,
            (Rule::PerNode(count), _, Some(tasks)) => count.saturating_mul(tasks),
            _ => TASKS_PER_NODE,
        };
        Some(Self {
            kind: gpus.counts().find_map(|gpus| gpus.kind.as_deref()),
            mixture: if gpus.per_node.len() > 1 { &gpus.per_node } else { &[] },
            rule,
            most_tasks,
        })
    }

    /// The fewest on a node with so many tasks.
    pub fn least(&self, tasks: u32) -> u32 {
        match self.rule {
            Rule::PerNode(count) => count,
            Rule::PerTask(count) => count.saturating_mul(tasks),
            Rule::TasksPerGpu(sharers) => tasks.div_ceil(sharers),
            Rule::Total(_) => 1,
        }
    }

    /// The number over all nodes, if it is left open how many each gives.
    pub fn total(&self) -> Option<u32> {
        match self.rule {
            Rule::Total(total) => Some(total),
            _ => None,
        }
    }

    /// A node's tasks come in groups of this size, so that no GPU is short of its sharers.
    pub fn task_group(&self) -> u32 {
        match self.rule {
            Rule::TasksPerGpu(sharers) => sharers,
            _ => 1,
        }
    }

    /// How many of the `free` ones are of a type that will do.
    pub fn usable(&self, kinds: &[GpuCount], free: GpuStock) -> u32 {
        let free = kinds.iter().zip(free).filter(|(gpus, _)| suits(self.kind, gpus));
        free.map(|(_, count)| u32::from(count)).sum()
    }

    /// Where `count` GPUs come from, if they can be had.
    pub fn take(&self, count: u32, kinds: &[GpuCount], free: GpuStock) -> Option<GpuStock> {
        let mut left = free;
        if self.mixture.is_empty() {
            take_from(&mut left, kinds, self.kind, count)?;
        }
        // Those of any type go last, or they could use up a type that is named.
        for is_named in [true, false] {
            for gpus in self.mixture.iter().filter(|gpus| gpus.kind.is_some() == is_named) {
                take_from(&mut left, kinds, gpus.kind.as_deref(), gpus.count)?;
            }
        }
        Some(std::array::from_fn(|place| free[place] - left[place]))
    }

    /// Each node's number, given its tasks and the most that it can give. A total goes where the
    /// tasks are; the caller has checked that there is room for it.
    pub fn share_out(&self, nodes: &[(u32, u32)]) -> Vec<u32> {
        let mut counts: Vec<u32> = nodes.iter().map(|&(tasks, _)| self.least(tasks)).collect();
        let Some(total) = self.total() else { return counts };
        let turn = |place: usize, count: u32| {
            let (tasks, room) = nodes[place];
            let per_task = (u64::from(count) << 32) / u64::from(tasks.max(1));
            (count < room).then_some(Reverse((per_task, place)))
        };
        let mut turns: BinaryHeap<_> =
            (0..nodes.len()).filter_map(|place| turn(place, 1)).collect();
        for _ in nodes.len()..total as usize {
            let Some(Reverse((_, place))) = turns.pop() else { break };
            counts[place] += 1;
            turns.extend(turn(place, counts[place]));
        }
        counts
    }
}

fn suits(wanted: Option<&str>, gpus: &GpuCount) -> bool {
    wanted.is_none() || wanted == gpus.kind.as_deref()
}

/// All of one type, if any has enough.
fn take_from(
    free: &mut GpuStock,
    kinds: &[GpuCount],
    wanted: Option<&str>,
    count: u32,
) -> Option<()> {
    let mut count = u8::try_from(count).ok()?;
    for must_suffice in [true, false] {
        for (_, free) in kinds.iter().zip(&mut *free).filter(|(gpus, _)| suits(wanted, gpus)) {
            if !must_suffice || *free >= count {
                let taken = count.min(*free);
                (*free, count) = (*free - taken, count - taken);
            }
        }
    }
    (count == 0).then_some(())
}
