//! Options that say how much a job or step needs, and on which nodes.

use drover_model::{Exclusive, Memory, Resources, SwitchBound};

use super::{Request, count, gpu_options, placement, set};
use crate::options::{Opt, Value};
use crate::report;
use crate::values::{self, Invalid, duration, size};

// One option to a few lines reads better than one argument to a line.
#[rustfmt::skip]
impl<Own: 'static> Request<Own> {
    pub const RESOURCE_OPTIONS: &'static [Opt<Self>] = &[
        Opt::<Self>::value("-N --nodes", "MIN[-MAX]", "how many nodes",
            |r, v| set(&mut r.spec.resources.nodes, Some(values::node_count(v.text()?)?)))
            .variables("SLURM_NNODES SLURM_JOB_NUM_NODES"),
        Opt::<Self>::value("-n --ntasks", "N", "how many tasks",
            |r, v| set(&mut r.spec.resources.tasks, count(v)?))
            .variables("SLURM_NPROCS SLURM_NTASKS"),
        Opt::<Self>::value("-c --cpus-per-task", "N", "CPUs for each task",
            |r, v| gpu_options::cpus_per_task(&mut r.spec.resources, v))
            .variables("SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK"),
        Opt::<Self>::value("--tres-per-task", "cpu=N,gres/gpu=N", "the same as --cpus-per-task and --gpus-per-task",
            |r, v| gpu_options::tres_per_task(&mut r.spec.resources, v))
            .variables("SBATCH_TRES_PER_TASK SALLOC_TRES_PER_TASK"),
        Opt::<Self>::value("--ntasks-per-node --tasks-per-node", "N",
            "tasks on each node; with --ntasks, the most",
            |r, v| set(&mut r.spec.resources.tasks_per_node, count(v)?))
            .variables("SLURM_NTASKS_PER_NODE"),
        Opt::<Self>::value("--ntasks-per-socket", "N", "the most tasks on a socket",
            |r, v| set(&mut r.spec.resources.tasks_per_socket, count(v)?))
            .variables("SLURM_NTASKS_PER_SOCKET"),
        Opt::<Self>::value("--ntasks-per-core", "N", "the most tasks on a core",
            |r, v| set(&mut r.spec.resources.tasks_per_core, count(v)?))
            .variables("SLURM_NTASKS_PER_CORE"),
        Opt::<Self>::value("--threads-per-core", "N", "use this many threads of each core",
            |r, v| set(&mut r.spec.resources.threads_per_core, count(v)?))
            .variables("SLURM_THREADS_PER_CORE SBATCH_THREADS_PER_CORE SALLOC_THREADS_PER_CORE"),
        Opt::<Self>::value("--hint", "HINT", "nomultithread or compute_bound for one thread a core",
            |r, v| hint(&mut r.spec.resources, v))
            .variables("SLURM_HINT SBATCH_HINT SALLOC_HINT"),
        Opt::<Self>::value("--mem", "SIZE", "memory on each node; 0 for all of it",
            |r, v| set(&mut r.spec.resources.memory, Some(Memory::PerNode(size::megabytes(v.text()?)?))))
            .variables("SLURM_MEM_PER_NODE SBATCH_MEM_PER_NODE SALLOC_MEM_PER_NODE"),
        Opt::<Self>::value("--mem-per-cpu", "SIZE", "memory for each CPU",
            |r, v| set(&mut r.spec.resources.memory, Some(match size::megabytes(v.text()?)? {
                0 => Memory::PerNode(0),
                megabytes => Memory::PerCpu(megabytes),
            })))
            .variables("SLURM_MEM_PER_CPU SBATCH_MEM_PER_CPU SALLOC_MEM_PER_CPU"),
        Opt::<Self>::optional("--exclusive", "user",
            "share no node with other jobs, or other users' jobs; for a step, the same as --exact",
            |r, v| set(&mut r.spec.resources.exclusive, exclusive(v)?))
            .variables("SLURM_EXCLUSIVE SBATCH_EXCLUSIVE SALLOC_EXCLUSIVE"),
        Opt::<Self>::flag("-O --overcommit", "let tasks share CPUs", |r| r.spec.resources.overcommit = true)
            .variables("SLURM_OVERCOMMIT SBATCH_OVERCOMMIT SALLOC_OVERCOMMIT"),
        Opt::<Self>::value("-w --nodelist", "NODES|FILE", "include these nodes",
            |r, v| set(&mut r.spec.resources.required_nodes, placement::nodes(v)?)),
        Opt::<Self>::value("-F --nodefile", "FILE", "include the nodes that this file lists",
            |r, v| set(&mut r.spec.resources.required_nodes, placement::host_file(&v.bytes())?)),
        Opt::<Self>::value("-x --exclude", "NODES|FILE", "avoid these nodes",
            |r, v| set(&mut r.spec.resources.excluded_nodes, placement::nodes(v)?)),
        Opt::<Self>::value("-C --constraint", "FEATURES", "use only nodes with these features",
            |r, v| set(&mut r.spec.resources.constraint, features(v)?))
            .variables("SLURM_CONSTRAINT SBATCH_CONSTRAINT SALLOC_CONSTRAINT"),
        Opt::<Self>::value("--network", "WORDS",
            "ip for the host's; sn_all, sn_single or adapters for a private one; bulk_xfer; rate=500M",
            |r, v| set(&mut r.spec.resources.network, Some(v.text()?.parse()?)))
            .variables("SLURM_NETWORK SBATCH_NETWORK SALLOC_NETWORK"),
        Opt::<Self>::value("-m --distribution", "NODES[:SOCKETS][,Pack]",
            "how ranks are dealt out: block, cyclic, plane=N or arbitrary",
            |r, v| set(&mut r.spec.resources.distribution, Some(placement::distribution(v)?)))
            .variables("SLURM_DISTRIBUTION SBATCH_DISTRIBUTION"),
    ];

    /// These choose a job's nodes, and mean nothing once it has them.
    pub const NODE_OPTIONS: &'static [Opt<Self>] = &[
        Opt::<Self>::value("--prefer", "FEATURES", "use nodes with these features if they are free",
            |r, v| set(&mut r.spec.resources.prefer, features(v)?)),
        Opt::<Self>::value("--mincpus", "N", "the fewest CPUs on each node",
            |r, v| set(&mut r.spec.resources.min_cpus_per_node, count(v)?)),
        Opt::<Self>::value("--sockets-per-node", "N", "use only nodes with this many sockets",
            |r, v| set(&mut r.spec.resources.min_sockets_per_node, count(v)?)),
        Opt::<Self>::value("--cores-per-socket", "N", "use only nodes with this many cores a socket",
            |r, v| set(&mut r.spec.resources.min_cores_per_socket, count(v)?)),
        Opt::<Self>::value("-B --extra-node-info", "SOCKETS[:CORES[:THREADS]]",
            "--sockets-per-node, --cores-per-socket and --threads-per-core in one; * is any",
            |r, v| node_shape(&mut r.spec.resources, v)),
        Opt::<Self>::value("--tmp", "SIZE", "use only nodes with this much temporary disk",
            |r, v| set(&mut r.spec.resources.tmp_disk_mb, Some(size::megabytes(v.text()?)?))),
        Opt::<Self>::value("--switches", "N[@TIME]", "rather wait this long than span more leaf switches",
            |r, v| set(&mut r.spec.resources.switches, Some(switch_bound(v)?)))
            .variables("SLURM_REQ_SWITCH SBATCH_REQ_SWITCH SALLOC_REQ_SWITCH"),
        Opt::<Self>::flag("--contiguous", "use neighbouring nodes", |r| r.spec.resources.contiguous = true),
        Opt::<Self>::flag("--spread-job", "use as many nodes as the tasks allow",
            |r| r.spec.resources.spread = true)
            .variables("SLURM_SPREAD_JOB SBATCH_SPREAD_JOB SALLOC_SPREAD_JOB"),
        Opt::<Self>::flag("--use-min-nodes", "use the fewest nodes of a range",
            |r| r.spec.resources.use_min_nodes = true)
            .variables("SLURM_USE_MIN_NODES SBATCH_USE_MIN_NODES SALLOC_USE_MIN_NODES"),
    ];
}

fn features(value: Value<'_>) -> Result<Option<String>, Invalid> {
    Ok(Some(value.text()?.to_owned()).filter(|expression| !expression.is_empty()))
}

fn switch_bound(value: Value<'_>) -> Result<SwitchBound, Invalid> {
    let text = value.text()?;
    let (leaves, wait) =
        text.split_once('@').map_or((text, None), |(count, wait)| (count, Some(wait)));
    let wait = wait.map(duration::seconds).transpose()?;
    let wait = wait.map(|seconds| seconds.try_into().unwrap_or(u32::MAX));
    Ok(SwitchBound { leaves: values::count(leaves.trim())?, wait })
}

fn exclusive(value: Option<Value<'_>>) -> Result<Option<Exclusive>, Invalid> {
    match value.map(Value::lowercase).transpose()?.as_deref() {
        None | Some("exclusive" | "1" | "yes") => Ok(Some(Exclusive::Node)),
        Some("user") => Ok(Some(Exclusive::User)),
        Some("oversubscribe" | "0" | "no") => Ok(None),
        _ => Err("write --exclusive or --exclusive=user; mcs and topo are not supported".into()),
    }
}

fn hint(resources: &mut Resources, value: Value<'_>) -> Result<(), Invalid> {
    for hint in value.lowercase()?.split(',') {
        resources.threads_per_core = match hint {
            "nomultithread" | "compute_bound" => Some(1),
            "multithread" => None,
            "memory_bound" => {
                report::warning(
                    "--hint=memory_bound only keeps to one thread a core here; for one task a \
                     socket, add --ntasks-per-socket=1",
                );
                Some(1)
            }
            _ => {
                return Err(
                    "write compute_bound, memory_bound, multithread or nomultithread".into()
                );
            }
        };
    }
    Ok(())
}

fn node_shape(resources: &mut Resources, value: Value<'_>) -> Result<(), Invalid> {
    let mut parts = value.text()?.split(':');
    let Resources { min_sockets_per_node, min_cores_per_socket, threads_per_core, .. } = resources;
    for (field, part) in
        [min_sockets_per_node, min_cores_per_socket, threads_per_core].into_iter().zip(&mut parts)
    {
        *field = if part == "*" { None } else { Some(values::node_count(part)?.min) };
    }
    parts.next().map_or(Ok(()), |_| Err("write at most three numbers".into()))
}
