//! What a job or step inherits from the command: variables, umask and resource limits.

use drover_model::environment::Environment;
use drover_model::{Bytes, NodeDistribution, ProcessContext, ResourceLimit, limits};
use rustix::fs::Mode;
use rustix::process::{Resource, getrlimit, umask};

use super::Request;
use crate::failure::Failure;
use crate::options::Value;
use crate::values::Invalid;

const LIMITS: &[(&str, Resource)] = &[
    ("AS", Resource::As),
    ("CORE", Resource::Core),
    ("CPU", Resource::Cpu),
    ("DATA", Resource::Data),
    ("FSIZE", Resource::Fsize),
    ("MEMLOCK", Resource::Memlock),
    ("NOFILE", Resource::Nofile),
    ("NPROC", Resource::Nproc),
    ("RSS", Resource::Rss),
    ("STACK", Resource::Stack),
];

/// Options that are shown to the tasks, and the variables that carry them.
const DESCRIBED: &[(&str, &str)] =
    &[("--distribution", "SLURM_DISTRIBUTION"), ("--dependency", "SLURM_JOB_DEPENDENCY")];
/// Options that a job hands down to its steps.
const HANDED_DOWN: &[(&str, &str)] = &[
    ("--export", "SLURM_EXPORT_ENV"),
    ("--open-mode", "SLURM_OPEN_MODE"),
    ("--hint", "SLURM_HINT"),
];

/// With these, `mpirun` starts its daemons in a step that has all of the job's CPUs and keeps none
/// of them from other steps.
const LAUNCHER_DEFAULTS: &[(&str, &str)] = &[
    ("OMPI_MCA_plm_slurm_args", "--external-launcher"),
    ("PRTE_MCA_plm_slurm_args", "--external-launcher"),
    ("HYDRA_BOOTSTRAP", "slurm"),
    ("HYDRA_LAUNCHER_EXTRA_ARGS", "--external-launcher"),
    ("I_MPI_HYDRA_BOOTSTRAP", "slurm"),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "--external-launcher"),
];

/// `--propagate`'s value; none is all of them.
pub fn limit_names(value: Value<'_>) -> Result<Option<Vec<u32>>, Invalid> {
    let find = |wanted: &str| {
        let wanted = wanted.to_ascii_uppercase();
        let limit = LIMITS.iter().find(|(name, _)| *name == wanted.trim_start_matches("RLIMIT_"));
        limit.map(|(_, resource)| *resource as u32).ok_or_else(|| {
            let names: Vec<&str> = LIMITS.iter().map(|(name, _)| *name).collect();
            format!("write ALL, NONE or a list of {}", names.join(", "))
        })
    };
    match value.lowercase()?.as_str() {
        "all" => Ok(None),
        "none" => Ok(Some(Vec::new())),
        _ => Ok(Some(value.list()?.map(find).collect::<Result<_, _>>()?)),
    }
}

impl<Own> Request<Own> {
    /// This process's variables, as far as `--export` lets them through.
    pub fn exported_variables(&self) -> Environment {
        self.export.select(std::env::vars_os().map(|(name, value)| (name.into(), value.into())))
    }

    pub fn describe_options(&self, environment: &mut Environment) {
        for (variable, value) in LAUNCHER_DEFAULTS {
            if environment.get(variable).is_none() {
                environment.set(variable, value);
            }
        }
        self.copy_options(DESCRIBED, environment);
        let order = self.spec.resources.distribution.as_ref().map(|order| &order.nodes);
        if let Some(NodeDistribution::Plane(size)) = order {
            environment.set("SLURM_DISTRIBUTION", "plane");
            environment.set("SLURM_DIST_PLANESIZE", size);
        }
    }

    fn copy_options(&self, options: &[(&str, &str)], environment: &mut Environment) {
        for (option, variable) in options {
            if let Some(value) = self.find(option).and_then(|given| given.value.clone()) {
                environment.set_bytes(*variable, value);
            }
        }
    }

    /// Adds what the commands inside a new job need to know of its options.
    pub fn hand_down(&self, environment: &mut Environment) {
        self.describe_options(environment);
        self.copy_options(HANDED_DOWN, environment);
    }

    pub fn process_context(&self, environment: &Environment) -> Result<ProcessContext, Failure> {
        let environment = environment.pack();
        check_bytes("environment", environment.len())?;
        // The mask can be read only by setting it.
        let mask = umask(Mode::empty());
        umask(mask);
        let limits = LIMITS
            .iter()
            .map(|&(_, limit)| ResourceLimit {
                resource: limit as u32,
                soft: getrlimit(limit).current,
            })
            .filter(|limit| {
                self.propagate.as_ref().is_none_or(|only| only.contains(&limit.resource))
            })
            .collect();
        let login_environment = self.login_environment;
        Ok(ProcessContext { environment, umask: mask.bits(), limits, login_environment })
    }
}

pub fn check_size(what: &str, words: &[Bytes]) -> Result<(), Failure> {
    check_bytes(what, words.iter().map(|word| word.len() + 1).sum())
}

fn check_bytes(what: &str, size: usize) -> Result<(), Failure> {
    if size > limits::ENVIRONMENT_BYTES {
        return Err(Failure::new(format!(
            "the {what} has {size} bytes, over the limit of {}; pass large data in a file",
            limits::ENVIRONMENT_BYTES
        )));
    }
    Ok(())
}
