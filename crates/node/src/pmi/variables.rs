//! The variables by which MPI libraries find their launcher.

use drover_model::environment::Environment;
use drover_model::{Mpi, SaveMethod};

use super::pmix::protocol::SERVER_NAME;
use super::{DESCRIPTOR, namespace};
use crate::supervisor::protocol::Assignment;

/// Each generation of PMIx's client reads its own.
const SERVER_ADDRESSES: [&str; 5] = [
    "PMIX_SERVER_URI2",
    "PMIX_SERVER_URI21",
    "PMIX_SERVER_URI3",
    "PMIX_SERVER_URI4",
    "PMIX_SERVER_URI41",
];
const PMIX_SETTINGS: [(&str, &str); 3] = [
    ("PMIX_SECURITY_MODE", "native"),
    ("PMIX_GDS_MODULE", "hash"),
    ("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC"),
];
const IDENTITY: [&str; 7] =
    ["PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_JOBID", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_HOSTNAME"];

/// Defaults for nodes that share one machine.
const SHARED_MACHINE: [(&str, &str); 3] = [
    // Open MPI names its files in /dev/shm by host and local rank, which such nodes have in
    // common. System V segments have no names, and vanish with their last user.
    ("OMPI_MCA_shmem_sysv_priority", "90"),
    // The nodes together may claim more CPUs than there are.
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
];

/// What an enclosing step's launcher left would lead a rank to the wrong server.
fn forget_launcher(environment: &mut Environment) {
    let settings = PMIX_SETTINGS.map(|(name, _)| name);
    for name in IDENTITY.into_iter().chain(SERVER_ADDRESSES).chain(settings) {
        environment.remove(name);
    }
}

pub fn of_part(environment: &mut Environment, assignment: &Assignment) {
    forget_launcher(environment);
    let step = &assignment.launch.step;
    let mut defaults = Vec::new();
    let is_sandboxed = assignment.launch.job.save_method() == Some(SaveMethod::Transparent);
    if assignment.site.shares_machine {
        defaults.extend(SHARED_MACHINE);
        // Open MPI 5 finds no path between two hosts of one address, and refuses to be given
        // both a list to include and one to exclude.
        if assignment.network.is_some() || is_sandboxed {
            // Here each node has a loopback of its own, whatever the job's script was given.
            if environment.get("OMPI_MCA_btl_tcp_if_include").is_some_and(|list| list == b"lo") {
                environment.remove("OMPI_MCA_btl_tcp_if_include");
            }
        } else if environment.get("OMPI_MCA_btl_tcp_if_exclude").is_none() {
            defaults.push(("OMPI_MCA_btl_tcp_if_include", "lo"));
        }
    }
    if is_sandboxed {
        // mpirun's daemons map files there, which must move with the job.
        defaults.extend([
            ("OMPI_MCA_orte_tmpdir_base", "/dev/shm"),
            ("PRTE_MCA_prte_tmpdir_base", "/dev/shm"),
        ]);
    }
    if step.spec.mpi == Mpi::Any {
        // MPICH 5 would otherwise take the offer of PMIx, and then fail.
        defaults.push(("MPIR_CVAR_PMI_VERSION", "1"));
    }
    for (name, value) in defaults {
        if environment.get(name).is_none() {
            environment.set(name, value);
        }
    }
    if step.spec.mpi.offers_pmi() {
        environment.set("PMI_FD", DESCRIPTOR);
        environment.set("PMI_SIZE", step.task_count());
        environment.set("PMI_JOBID", step.key);
    }
    if let Some((port, part)) =
        assignment.pmix_port.zip(step.parts.get(assignment.launch.node_id as usize))
    {
        environment.set("PMIX_NAMESPACE", namespace(assignment));
        environment.set("PMIX_HOSTNAME", &part.node);
        for name in SERVER_ADDRESSES {
            environment.set(name, format_args!("{SERVER_NAME}.0;tcp4://127.0.0.1:{port}"));
        }
        PMIX_SETTINGS.into_iter().for_each(|(name, value)| environment.set(name, value));
    }
}

/// Turns a task's variables into the server's. The user's library path and PMIx settings hold.
pub fn of_pmix_server(environment: &mut Environment) {
    forget_launcher(environment);
    environment.set("PMIX_MCA_gds", "hash");
    // The gate depends on it.
    environment.set("EVENT_NOEPOLL", 1);
    // The ranks get the machine's topology as text, not as a file mapped at a fixed address.
    environment.set("PMIX_MCA_pmix_hwloc_hole_kind", "none");
}

pub fn of_task(environment: &mut Environment, mpi: Mpi, rank: u32) {
    if mpi.offers_pmi() {
        environment.set("PMI_RANK", rank);
    }
    if mpi.offers_pmix() {
        environment.set("PMIX_RANK", rank);
    }
}
