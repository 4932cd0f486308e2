//! Which CPUs and GPUs each task of a part may use.

use std::collections::VecDeque;
use std::path::Path;

use drover_model::{BindTarget, IndexSet, SocketDistribution, StepId};
use drover_wire::agent::Launch;

use super::machine::Machine;
use crate::gpu::TaskGpus;

#[derive(Clone, Copy)]
struct Request<'a> {
    /// In the node's numbering.
    cpus: &'a IndexSet,
    tasks: usize,
    cpus_per_task: usize,
    threads_per_core: Option<u32>,
    sockets: Option<&'a SocketDistribution>,
    to: Option<&'a BindTarget>,
}

/// The kernel's CPUs for each local rank; none at all if the tasks stay unbound.
pub fn plan(machine: &Machine, launch: &Launch) -> Result<Vec<IndexSet>, String> {
    let Some(part) = launch.step.parts.get(launch.node_id as usize) else { return Ok(Vec::new()) };
    let (step, job) = (&launch.step.spec.resources, &launch.job.spec.resources);
    let request = Request {
        cpus: &part.cpus,
        tasks: part.ranks.len() as usize,
        cpus_per_task: step.cpus_per_task.or(job.cpus_per_task).unwrap_or(1).max(1) as usize,
        threads_per_core: step.threads_per_core.or(job.threads_per_core),
        sockets: step.distribution.as_ref().and_then(|distribution| distribution.sockets.as_ref()),
        to: match launch.step.key.step {
            StepId::Batch | StepId::Transfer(_) => Some(&BindTarget::Nothing),
            StepId::Numbered(_) => {
                launch.step.spec.cpu_bind.as_ref().and_then(|bind| bind.to.as_ref())
            }
        },
    };
    bind(machine, request)
}

/// `cpus` are what [`plan`] gave, and `cgroup` is the job's.
pub fn plan_gpus(
    machine: &Machine,
    launch: &Launch,
    cpus: &[IndexSet],
    cgroup: Option<&Path>,
) -> Result<Vec<TaskGpus>, String> {
    machine.gpus.of_tasks(launch, cgroup, |task, near| {
        cpus.get(task).is_some_and(|own| near.iter().any(|cpu| own.contains(machine.cpu(cpu).id)))
    })
}

fn bind(machine: &Machine, request: Request<'_>) -> Result<Vec<IndexSet>, String> {
    let topology = machine.topology;
    let threads = topology.threads_per_core.max(1);
    let core_of = |cpu: u32| cpu / threads;
    let socket_of = |cpu: u32| core_of(cpu) / topology.cores_per_socket.max(1);
    let is_used = |cpu: &u32| cpu % threads < request.threads_per_core.unwrap_or(threads).max(1);
    let usable: Vec<u32> = request.cpus.iter().filter(is_used).collect();
    let count = |unit: &dyn Fn(u32) -> u32| usable.chunk_by(|&a, &b| unit(a) == unit(b)).count();
    let needed = request.tasks.saturating_mul(request.cpus_per_task);
    let to = match request.to {
        None | Some(BindTarget::Nothing) if !machine.is_exclusive => return Ok(Vec::new()),
        _ if usable.is_empty() => return Ok(Vec::new()),
        Some(to) => to,
        // Slurm's rule: bind when the tasks fit one kind of resource exactly.
        None if needed == usable.len() => &BindTarget::Threads,
        None if needed == count(&core_of) => &BindTarget::Cores,
        None if needed == count(&socket_of) => &BindTarget::Sockets,
        None => &BindTarget::Nothing,
    };
    let unit_of = |cpu: u32| match to {
        BindTarget::Cores => core_of(cpu),
        BindTarget::Sockets => socket_of(cpu),
        BindTarget::NumaNodes => machine.cpu(cpu).numa_node,
        _ => cpu,
    };
    match to {
        BindTarget::Nothing => Ok(vec![machine.kernel_cpus(request.cpus); request.tasks]),
        BindTarget::Map(cpus) => {
            as_listed(machine, request, cpus.iter().map(|&cpu| IndexSet::single(cpu)))
        }
        BindTarget::Masks(masks) => as_listed(machine, request, masks.iter().cloned()),
        BindTarget::Threads | BindTarget::Cores | BindTarget::Sockets | BindTarget::NumaNodes => {
            // Tasks share a core only when there are too few cores.
            let mut slots = usable.clone();
            if needed <= count(&core_of) {
                slots.dedup_by_key(|cpu| core_of(*cpu));
            }
            let sockets: Vec<&[u32]> =
                slots.chunk_by(|&a, &b| socket_of(a) == socket_of(b)).collect();
            let widen = |cpus: Vec<u32>| {
                let units: IndexSet = cpus.into_iter().map(unit_of).collect();
                let within = usable.iter().filter(|&&cpu| units.contains(unit_of(cpu)));
                within.map(|&cpu| machine.cpu(cpu).id).collect()
            };
            Ok(deal(&sockets, request).into_iter().map(widen).collect())
        }
    }
}

/// Hands out the CPUs of `sockets`, and starts over when all are taken.
fn deal(sockets: &[&[u32]], request: Request<'_>) -> Vec<Vec<u32>> {
    let total: usize = sockets.iter().map(|cpus| cpus.len()).sum();
    let mut free: Vec<VecDeque<u32>> = Vec::new();
    let mut take = |preferred: usize| {
        if free.iter().all(VecDeque::is_empty) {
            free = sockets.iter().map(|cpus| cpus.iter().copied().collect()).collect();
        }
        (0..sockets.len()).find_map(|step| free[(preferred + step) % sockets.len()].pop_front())
    };
    let each = request.cpus_per_task.min(total);
    let preferred = |task: usize, nth: usize| match request.sockets {
        Some(SocketDistribution::Block) => 0,
        Some(SocketDistribution::Cyclic) | None => task,
        Some(SocketDistribution::FullCyclic) => task * each + nth,
    };
    (0..request.tasks)
        .map(|task| (0..each).filter_map(|nth| take(preferred(task, nth))).collect())
        .collect()
}

/// On a node that is not the machine as it is, the numbers are the node's own.
fn as_listed(
    machine: &Machine,
    request: Request<'_>,
    sets: impl Iterator<Item = IndexSet> + Clone,
) -> Result<Vec<IndexSet>, String> {
    let allowed =
        if machine.is_whole { machine.kernel_cpus(request.cpus) } else { request.cpus.clone() };
    let resolve = |set: IndexSet| {
        let set = if machine.is_exclusive { set.intersection(&allowed) } else { set };
        match set.is_empty() {
            true => Err(format!(
                "CPU binding outside of job step allocation, allocated CPUs are: {}",
                allowed.ranges()
            )),
            false if machine.is_whole => Ok(set),
            false => Ok(machine.kernel_cpus(&set)),
        }
    };
    sets.cycle().take(request.tasks).map(resolve).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::machine::tests::eight_threads;

    fn bound(machine: &Machine, request: Request<'_>) -> String {
        let sets = bind(machine, request).unwrap_or_else(|_| vec![IndexSet::single(999)]);
        sets.iter().map(|set| set.ranges().to_string()).collect::<Vec<_>>().join(" ")
    }

    fn request(cpus: &IndexSet, tasks: usize) -> Request<'_> {
        Request { cpus, tasks, cpus_per_task: 1, threads_per_core: None, sockets: None, to: None }
    }

    #[test]
    fn tasks_that_fit_exactly_are_bound_and_spread_over_sockets() {
        let (machine, all) =
            (Machine::new(eight_threads(), None, None, (0, 1), 1), (0..8).collect());
        assert_eq!(bound(&machine, request(&all, 8)), "0 2 4 6 1 3 5 7");
        assert_eq!(bound(&machine, request(&all, 4)), "0,4 2,6 1,5 3,7");
        assert_eq!(bound(&machine, request(&all, 2)), "0-1,4-5 2-3,6-7");
        assert_eq!(bound(&machine, request(&all, 3)), "0-7 0-7 0-7");
        assert_eq!(
            bound(&machine, Request { cpus_per_task: 4, ..request(&all, 2) }),
            "0-1,4-5 2-3,6-7"
        );
    }

    #[test]
    fn options_choose_the_unit_and_the_order() {
        let (machine, all) =
            (Machine::new(eight_threads(), None, None, (0, 1), 1), (0..8).collect());
        let cores = Request { to: Some(&BindTarget::Cores), ..request(&all, 2) };
        assert_eq!(bound(&machine, cores), "0,4 2,6");
        assert_eq!(
            bound(&machine, Request { sockets: Some(&SocketDistribution::Block), ..cores }),
            "0,4 1,5"
        );
        assert_eq!(bound(&machine, Request { threads_per_core: Some(1), ..cores }), "0 2");
        assert_eq!(
            bound(&machine, Request { to: Some(&BindTarget::NumaNodes), ..cores }),
            "0-1,4-5 2-3,6-7"
        );
    }

    #[test]
    fn a_map_repeats_and_must_stay_within_the_step() {
        let (machine, core) =
            (Machine::new(eight_threads(), None, None, (0, 1), 1), (0..2).collect());
        let (inside, outside) = (BindTarget::Map(vec![4, 0]), BindTarget::Map(vec![1]));
        assert_eq!(bound(&machine, Request { to: Some(&inside), ..request(&core, 3) }), "4 0 4");
        let refusal =
            bind(&machine, Request { to: Some(&outside), ..request(&core, 1) }).unwrap_err();
        assert!(refusal.ends_with("allocated CPUs are: 0,4"), "{refusal}");
    }

    #[test]
    fn an_oversubscribed_machine_binds_only_on_request() {
        let (machine, all) =
            (Machine::new(eight_threads(), None, Some(12), (0, 2), 1), (0..12).collect());
        assert_eq!(bound(&machine, request(&all, 12)), "");
        let map = BindTarget::Map(vec![1, 10]);
        assert_eq!(bound(&machine, Request { to: Some(&map), ..request(&all, 2) }), "1 2");
    }
}
