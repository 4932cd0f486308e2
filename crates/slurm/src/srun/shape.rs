//! From options and inherited variables to the step that is asked for.
//!
//! A job's variables describe the whole job, and are only defaults for its steps: where one
//! contradicts what the user typed, it gives way.

use drover_model::{
    BindTarget, Bytes, CpuBind, GpuBind, GpuRequest, GpuTarget, JobRef, Memory, Mpi, NodeCount,
    NodeDistribution, Resources, Stdio, StepSpec,
};

use super::options::Request;
use crate::options::{Given, Origin};
use crate::{report, request};

/// The options whose variables a job sets to describe itself.
const INHERITED: &[&str] = &[
    "--nodes",
    "--ntasks",
    "--cpus-per-task",
    "--ntasks-per-node",
    "--ntasks-per-socket",
    "--ntasks-per-core",
    "--threads-per-core",
    "--mem",
    "--mem-per-cpu",
    "--gpus-per-node",
    "--gpus-per-task",
    "--ntasks-per-gpu",
    "--cpus-per-gpu",
    "--mem-per-gpu",
    "--gpu-bind",
    "--overcommit",
    "--distribution",
];

/// Drops the variables that do not speak of this step: the enclosing job's name, and its whole
/// shape if `--jobid` names another job.
pub fn drop_foreign_variables(variables: &mut Vec<Given<Request>>, typed: &[Given<Request>]) {
    let job_in = |options: &[Given<Request>]| {
        let given = options.iter().rfind(|given| given.option.name() == "--jobid")?;
        str::from_utf8(given.value.as_ref()?).ok()?.parse::<JobRef>().ok()
    };
    let (enclosing, named) = (job_in(variables), job_in(typed));
    request::drop_inherited_counts(variables, typed, enclosing.is_some() || named.is_some());
    let Some(enclosing) = enclosing else { return };
    let is_other_job = named.is_some_and(|named| named != enclosing);
    variables.retain(|given| {
        given.origin != Origin::Variable("SLURM_JOB_NAME")
            && !(is_other_job && INHERITED.contains(&given.option.name()))
    });
}

/// The step of a job that `srun` makes for it, which has all that was asked for already.
pub fn whole_job(request: &Request, name: Bytes, stdio: Stdio) -> StepSpec {
    let Resources { tasks, cpus_per_task, overcommit, ref distribution, .. } =
        request.spec.resources;
    let distribution = distribution.clone();
    let resources =
        Resources { tasks, cpus_per_task, overcommit, distribution, ..Resources::default() };
    let exact = request.own.exact.unwrap_or(cpus_per_task.is_some());
    step(request, name, stdio, resources, exact)
}

pub fn within_job(request: &mut Request, name: Bytes, stdio: Stdio) -> StepSpec {
    let job_options = Request::JOB_OPTIONS.iter().chain(Request::NODE_OPTIONS);
    let unused: Vec<&str> =
        job_options.map(|option| option.name()).filter(|name| request.is_typed(name)).collect();
    if !unused.is_empty() && !request.quiet {
        report::warning(format!(
            "{} is ignored, because the job exists already",
            unused.join(", ")
        ));
    }
    fit_inherited_nodes(request);
    drop_impossible_tasks_per_node(request);
    let mut resources = request.spec.resources.clone();
    let exclusive = resources.exclusive.take().is_some();
    let counts_cpus = resources.cpus_per_task.or(resources.gpus.cpus_per_gpu).is_some();
    let exact = request.own.exact.unwrap_or(exclusive || counts_cpus);
    // Whoever names each rank's node is taken at their word, however few CPUs the job has there.
    let order = resources.distribution.as_ref().map(|order| &order.nodes);
    resources.overcommit |= !exact && matches!(order, Some(NodeDistribution::Arbitrary(_)));
    let mut spec = step(request, name, stdio, resources, exact);
    spec.time_limit = request.spec.time_limit.unwrap_or_default();
    spec.relative = request.own.relative;
    if request.own.external_launcher {
        // The daemons start the ranks themselves, so they need all that the job has.
        (spec.exact, spec.overlap) = (false, true);
        spec.resources.memory = Some(Memory::PerNode(0));
        spec.resources.cpus_per_task = None;
        let unbound = GpuBind { to: Some(GpuTarget::Nothing), verbose: false };
        spec.resources.gpus = GpuRequest { bind: Some(unbound), ..GpuRequest::default() };
        spec.mpi = Mpi::None;
        spec.cpu_bind = Some(CpuBind { to: Some(BindTarget::Nothing), verbose: false });
    }
    spec
}

/// The job's node count is the step's too, unless the step's own options rule it out.
fn fit_inherited_nodes(request: &mut Request) {
    let inherited = !request.is_typed("--nodes");
    let resources = &mut request.spec.resources;
    if inherited && (request.own.relative.is_some() || !resources.excluded_nodes.is_empty()) {
        resources.nodes = None;
    }
    request.fit_nodes_to_tasks();
    let resources = &mut request.spec.resources;
    let Some(nodes) = resources.nodes.as_mut().filter(|_| inherited) else { return };
    if resources.distribution.as_ref().is_some_and(|order| order.pack) {
        (nodes.min, resources.use_min_nodes) = (1, true);
    }
    let listed = resources.required_nodes.len() as u32;
    *nodes = NodeCount { min: nodes.min.max(listed), max: nodes.max.max(listed) };
}

/// Of three counts that disagree, Slurm's `srun` keeps the tasks and the nodes.
pub fn drop_impossible_tasks_per_node(request: &mut Request) {
    let typed_limit = request.is_typed("--ntasks-per-node");
    let resources = &mut request.spec.resources;
    if let (Some(tasks), Some(nodes), Some(limit)) =
        (resources.tasks, resources.nodes, resources.tasks_per_node)
        && u64::from(tasks) > u64::from(limit) * u64::from(nodes.max)
    {
        resources.tasks_per_node = None;
        if typed_limit {
            report::warning(format!(
                "can't honor --ntasks-per-node set to {limit} which doesn't match the requested \
                 tasks {tasks} with the number of requested nodes {}. Ignoring --ntasks-per-node.",
                nodes.max
            ));
        }
    }
}

fn step(
    request: &Request,
    default_name: Bytes,
    stdio: Stdio,
    resources: Resources,
    exact: bool,
) -> StepSpec {
    let (job, own) = (&request.spec, &request.own);
    let absolute =
        |path: &Bytes| request::absolute(job.submit_dir.as_path(), path.as_path()).into();
    StepSpec {
        name: if job.name.is_empty() { default_name } else { job.name.clone() },
        resources,
        exact,
        overlap: own.overlap,
        work_dir: job.work_dir.clone(),
        stdio,
        mpi: own.mpi.unwrap_or(Mpi::Any),
        cpu_bind: own.cpu_bind.clone(),
        task_prolog: own.task_prolog.as_ref().map(absolute),
        task_epilog: own.task_epilog.as_ref().map(absolute),
        submit_line: job.submit_line.clone(),
        submit_host: job.submit_host.clone(),
        preserve_counts: own.preserve_counts,
        traffic_interval: job.traffic_interval,
        ..StepSpec::default()
    }
}
