//! The variables by which an enclosing job or cluster would be taken for this one.

use std::env::{var, var_os};
use std::ffi::OsStr;
use std::process::Command;

const PREFIXES: &[&str] = &[
    drover_wire::SOCKET_VARIABLE,
    "DROVER_CHECKPOINT_DIR",
    "SLURM",
    "SBATCH_",
    "SRUN_",
    "SALLOC_",
    "PBS_",
    "PMI_",
    "PMIX_",
    // Slurm sets these to send each `mpirun` to its own `srun`.
    "HYDRA_BOOTSTRAP",
    "HYDRA_LAUNCHER_EXTRA_ARGS",
    "I_MPI_HYDRA_BOOTSTRAP",
    "OMPI_MCA_plm_slurm_args",
    "PRTE_MCA_plm_slurm_args",
];

/// The outer system names in these the GPUs that it grants on a node.
pub const GPU_LISTS: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];

pub fn is_outer_jobs(name: &OsStr, value: &OsStr) -> bool {
    let is_pbs = var_os("PBS_JOBID").is_some();
    match name.to_str().unwrap_or_default() {
        "ENVIRONMENT" => value == "BATCH",
        "NCPUS" => is_pbs,
        "OMP_NUM_THREADS" => is_pbs && var_os("NCPUS").is_some_and(|cpus| cpus == value),
        // A directory of the job's own is gone by the next allocation.
        "TMPDIR" => {
            let path = value.to_string_lossy();
            let ids = ["SLURM_JOB_ID", "PBS_JOBID"].into_iter().filter_map(|name| var(name).ok());
            ids.into_iter().any(|id| has_number(&path, &id))
        }
        name => PREFIXES.iter().any(|prefix| name.starts_with(prefix)),
    }
}

/// Whether the number that `id` starts with stands in `path` as a word.
fn has_number(path: &str, id: &str) -> bool {
    let number = id.split(|letter: char| !letter.is_ascii_digit()).next().unwrap_or_default();
    !number.is_empty()
        && path.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|word| word == number)
}

pub fn hide_outer_job(command: &mut Command) {
    for (name, _) in std::env::vars_os().filter(|(name, value)| is_outer_jobs(name, value)) {
        command.env_remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::has_number;

    #[test]
    fn only_a_directory_named_after_the_job_is_the_jobs() {
        assert!(has_number("/var/tmp/pbs.12.head", "12.head"));
        assert!(has_number("/scratch/job_12/tmp", "12"));
        assert!(!has_number("/scratch/u12/120", "12"));
        assert!(!has_number("/tmp/", "x"));
    }
}
