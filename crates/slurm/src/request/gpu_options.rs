//! Options that ask for GPUs and bind tasks to them.

use drover_model::{GpuCount, GpuRequest, Memory, Resources};

use super::{Request, count, set};
use crate::options::Arity::Required;
use crate::options::{Given, Opt, Origin, Value};
use crate::values::{self, Invalid, size};

const BAD_GRES: &str = "Invalid generic resource (gres) specification";
const BAD_TRES: &str = "Invalid TRES specification";
const COUNTS: [&str; 5] =
    ["--gres", "--gpus", "--gpus-per-node", "--gpus-per-task", "--ntasks-per-gpu"];

// One option to a few lines reads better than one argument to a line.
#[rustfmt::skip]
impl<Own: 'static> Request<Own> {
    pub const GPU_OPTIONS: &'static [Opt<Self>] = &[
        Opt::<Self>::value("--gres", "gpu[:TYPE][:N]", "GPUs on each node; none for a step without its job's",
            |r, v| per_node(&mut r.spec.resources.gpus, gres(v)?, true))
            .variables("SLURM_GRES SBATCH_GRES SALLOC_GRES SLURM_STEP_GRES"),
        Opt::<Self>::value("--gpus-per-node", "[TYPE:]N", "GPUs on each node",
            |r, v| per_node(&mut r.spec.resources.gpus, v.list()?.map(gpus).collect::<Result<_, _>>()?, false))
            .variables("SLURM_GPUS_PER_NODE SBATCH_GPUS_PER_NODE SALLOC_GPUS_PER_NODE"),
        Opt::<Self>::value("-G --gpus", "[TYPE:]N", "GPUs in all, with at least one on each node",
            |r, v| set(&mut r.spec.resources.gpus.total, Some(gpus(v.text()?)?)))
            .variables("SLURM_GPUS SBATCH_GPUS SALLOC_GPUS"),
        Opt::<Self>::value("--gpus-per-task", "[TYPE:]N", "GPUs for each task, which is bound to them",
            |r, v| set(&mut r.spec.resources.gpus.per_task, Some(gpus(v.text()?)?)))
            .variables("SLURM_GPUS_PER_TASK SBATCH_GPUS_PER_TASK SALLOC_GPUS_PER_TASK"),
        Opt::<Self>::value("--gpus-per-socket", "[TYPE:]N", "GPUs for each of --sockets-per-node",
            |r, v| set(&mut r.spec.resources.gpus.per_socket, Some(gpus(v.text()?)?))),
        Opt::<Self>::value("--ntasks-per-gpu", "N", "tasks that share each GPU, and are bound to it",
            |r, v| set(&mut r.spec.resources.gpus.tasks_per_gpu, count(v)?))
            .variables("SLURM_NTASKS_PER_GPU"),
        Opt::<Self>::value("--cpus-per-gpu", "N", "CPUs for each GPU", |r, v| {
                r.spec.resources.cpus_per_task = None;
                set(&mut r.spec.resources.gpus.cpus_per_gpu, count(v)?)
            })
            .variables("SLURM_CPUS_PER_GPU SBATCH_CPUS_PER_GPU SALLOC_CPUS_PER_GPU"),
        Opt::<Self>::value("--mem-per-gpu", "SIZE", "memory for each GPU",
            |r, v| set(&mut r.spec.resources.memory, Some(match size::megabytes(v.text()?)? {
                0 => Memory::PerNode(0),
                megabytes => Memory::PerGpu(megabytes),
            })))
            .variables("SLURM_MEM_PER_GPU SBATCH_MEM_PER_GPU SALLOC_MEM_PER_GPU"),
        Opt::<Self>::value("--gpu-bind", "[verbose,]TYPE",
            "bind tasks to none, closest, map_gpu:LIST, mask_gpu:LIST, per_task:N or single:N",
            |r, v| set(&mut r.spec.resources.gpus.bind, Some(v.text()?.parse()?)))
            .variables("SLURM_GPU_BIND SBATCH_GPU_BIND SALLOC_GPU_BIND"),
        Opt::<Self>::value("--tres-bind", "gres/gpu:TYPE", "the same as --gpu-bind", |r, v| {
                let text = v.lowercase()?;
                let binding = after_name(&text).ok_or("write gres/gpu: and a value of --gpu-bind")?;
                set(&mut r.spec.resources.gpus.bind, Some(binding.parse()?))
            })
            .variables("SLURM_TRES_BIND SBATCH_TRES_BIND SALLOC_TRES_BIND"),
        Opt::advice("--gres-flags", Required, "CPUs near the GPUs are always preferred, and never required")
            .variables("SLURM_GRES_FLAGS SBATCH_GRES_FLAGS SALLOC_GRES_FLAGS"),
        Opt::advice("--gpu-freq", Required, "GPU frequencies are left as they are")
            .variables("SLURM_GPU_FREQ SBATCH_GPU_FREQ SALLOC_GPU_FREQ"),
    ];
}

fn gpus(text: &str) -> Result<GpuCount, Invalid> {
    if text.contains(',') {
        return Err(values::known(BAD_GRES, "name one type here, or several in --gres"));
    }
    text.parse().map_err(|why| values::known(BAD_GRES, why))
}

/// What follows `gpu`, `gres/gpu` or `gres:gpu` and its separator.
fn after_name(item: &str) -> Option<&str> {
    let item =
        ["gres/", "gres:"].iter().find_map(|prefix| item.strip_prefix(prefix)).unwrap_or(item);
    match item.strip_prefix("gpu")? {
        "" => Some("1"),
        rest => rest.strip_prefix([':', '=']),
    }
}

fn gres(value: Value<'_>) -> Result<Vec<GpuCount>, Invalid> {
    let text = value.lowercase()?;
    let mut counts = Vec::new();
    for item in Value(text.as_bytes()).list()? {
        match after_name(item) {
            Some(count) => counts.push(gpus(count)?),
            None if item == "none" => counts.push(GpuCount::any(0)),
            None if item.ends_with(":0") => {}
            None => {
                let why = "gpu is the only generic resource; write gpu:COUNT or gpu:TYPE:COUNT";
                return Err(values::known(BAD_GRES, why));
            }
        }
    }
    Ok(counts)
}

/// Scripts often give both `--gres` and `--gpus-per-node`, and the type in only one.
fn per_node(
    request: &mut GpuRequest,
    mut counts: Vec<GpuCount>,
    is_gres: bool,
) -> Result<(), Invalid> {
    let has_both = !request.per_node.is_empty() && request.is_gres != is_gres;
    if let (true, [earlier], [later]) = (has_both, &request.per_node[..], &mut counts[..]) {
        later.kind = later.kind.take().or_else(|| earlier.kind.clone());
    }
    request.is_gres = is_gres && !has_both;
    set(&mut request.per_node, counts)
}

pub(super) fn cpus_per_task(resources: &mut Resources, value: Value<'_>) -> Result<(), Invalid> {
    resources.gpus.cpus_per_gpu = None;
    set(&mut resources.cpus_per_task, count(value)?)
}

/// `cpu=4,gres/gpu=1`.
pub(super) fn tres_per_task(resources: &mut Resources, value: Value<'_>) -> Result<(), Invalid> {
    let text = value.lowercase()?;
    for item in text.split(',').map(str::trim) {
        match (item.split_once(['=', ':']), after_name(item)) {
            (Some(("cpu", cpus)), _) => cpus_per_task(resources, Value(cpus.as_bytes()))?,
            (_, Some(count)) => resources.gpus.per_task = Some(gpus(count)?),
            _ => return Err(values::known(BAD_TRES, "write cpu=N, gres/gpu=N or both")),
        }
    }
    Ok(())
}

/// Inside a job, a count that is typed replaces all that the job's variables give, and the job's
/// total is no step's: one that counts no GPUs has the job's on its own nodes.
pub fn drop_inherited_counts<S: 'static>(
    variables: &mut Vec<Given<S>>,
    typed: &[Given<S>],
    is_in_job: bool,
) {
    let is_count = |given: &Given<S>| COUNTS.contains(&given.option.name());
    let is_for_steps = |given: &Given<S>| given.origin == Origin::Variable("SLURM_STEP_GRES");
    let (is_typed, is_exported) = (typed.iter().any(is_count), variables.iter().any(is_for_steps));
    variables.retain(|given| match (is_in_job, is_for_steps(given)) {
        (false, for_steps) => !for_steps,
        (true, true) => !is_typed,
        (true, false) => {
            given.option.name() != "--gpus" && !(is_count(given) && (is_typed || is_exported))
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gres_is_read_as_scripts_write_it() {
        let read = |text: &str| {
            let counts = gres(Value(text.as_bytes())).ok()?;
            Some(counts.iter().map(GpuCount::to_string).collect::<Vec<_>>().join(" "))
        };
        for (typed, counts) in [
            ("gpu", "1"),
            ("GPU:2", "2"),
            ("gpu:V100", "v100:1"),
            ("gpu:2080ti:1", "2080ti:1"),
            ("gres/gpu:a100=2", "a100:2"),
            ("gpu:a100:1, gpu:v100:2,scratch:0", "a100:1 v100:2"),
            ("none", "0"),
        ] {
            assert_eq!(read(typed).as_deref(), Some(counts));
        }
        for wrong in ["gpus:1", "gpu:", "gpu:-1", "scratch:10", "gpu:a100:1:2", "help"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
