//! Slurm's options that Drover refuses, and its advice that Drover cannot follow.

use super::Request;
use crate::options::Arity::{Flag, Optional, Required};
use crate::options::Opt;

const NO_CONTAINERS: &str = "start the container from the job, with apptainer or podman";
const NO_BURST_BUFFERS: &str = "there are no burst buffers; copy the files in the job";
const NO_SPARE_CORES: &str = "no cores are set aside for the system; ask for fewer CPUs";
const NO_TOPOLOGY: &str = "nodes are not grouped in blocks; keep them together with --switches";
const NO_OTHER_USER: &str = "submit as that user, with `sudo -u` or `runuser`";

// One option to a few lines reads better than one argument to a line.
#[rustfmt::skip]
impl<Own: 'static> Request<Own> {
    pub const UNSUPPORTED_OPTIONS: &'static [Opt<Self>] = &[
        Opt::refused("--bb", Required, NO_BURST_BUFFERS)
            .variables("SLURM_BURST_BUFFER SBATCH_BURST_BUFFER SALLOC_BURST_BUFFER"),
        Opt::refused("--bbf", Required, NO_BURST_BUFFERS),
        Opt::refused("--container", Required, NO_CONTAINERS)
            .variables("SRUN_CONTAINER SBATCH_CONTAINER SALLOC_CONTAINER"),
        Opt::refused("--container-id", Required, NO_CONTAINERS),
        Opt::refused("--container-image", Required, NO_CONTAINERS),
        Opt::refused("--resv-ports", Optional, "no ports are reserved; bind port 0 to get a free one")
            .variables("SLURM_RESV_PORTS"),
        Opt::refused("--cluster-constraint", Required, "there is only this cluster; leave it out"),
        Opt::refused("-S --core-spec", Required, NO_SPARE_CORES)
            .variables("SLURM_CORE_SPEC SBATCH_CORE_SPEC SALLOC_CORE_SPEC"),
        Opt::refused("--thread-spec", Required, NO_SPARE_CORES)
            .variables("SLURM_THREAD_SPEC SBATCH_THREAD_SPEC SALLOC_THREAD_SPEC"),
        Opt::refused("--segment", Required, NO_TOPOLOGY),
        Opt::refused("--reboot", Flag, "nodes are not rebooted for jobs; ask an administrator"),
        Opt::refused("--mcs-label", Required, "keep other users off your nodes with --exclusive=user"),
        Opt::refused("--extra", Required, "label the job with --comment"),
        Opt::refused("--uid", Required, NO_OTHER_USER),
        Opt::refused("--gid", Required, NO_OTHER_USER),
        Opt::refused("--x11", Optional, "X11 is not forwarded; reach the job's node with `ssh -X`"),
        Opt::advice("-s --oversubscribe", Flag, "jobs never share CPUs; steps do with --overlap"),
        Opt::advice("--cpu-freq", Required, "CPU frequencies are left as they are")
            .variables("SLURM_CPU_FREQ_REQ"),
        Opt::advice("--power", Required, "power is not managed"),
        Opt::advice("--mem-bind --mem_bind", Required, "the kernel places memory; numactl can bind it")
            .variables("SLURM_MEM_BIND SBATCH_MEM_BIND SALLOC_MEM_BIND"),
        Opt::advice("--profile", Required, "no profile is recorded; sstat and sacct show usage")
            .variables("SLURM_PROFILE SBATCH_PROFILE SALLOC_PROFILE"),
        Opt::advice("--delay-boot", Required, "nodes are not rebooted for jobs")
            .variables("SLURM_DELAY_BOOT SBATCH_DELAY_BOOT SALLOC_DELAY_BOOT"),
        Opt::advice("--oom-kill-step", Optional, "`srun --kill-on-bad-exit` ends a step when a task dies"),
        Opt::advice("--stepmgr", Flag, "the controller manages every step"),
    ];
}
