//! A task's environment: what its user exported, and what the node adds.

use drover_model::environment::Environment;
use drover_model::{Bytes, IndexSet, StepId};

use super::protocol::{Assignment, container_mark};
use crate::checkpoint::sandbox;
use crate::pmi;
use crate::proctrack::Subreaper;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What all tasks of the part share, on top of `environment`. It lacks what [`of_task`] sets.
pub fn of_part(mut environment: Environment, assignment: &Assignment) -> Environment {
    let Assignment { launch, site, .. } = assignment;
    let context = &launch.payload.context;
    environment.unpack(&context.environment);
    environment.describe_step(
        &launch.job,
        &launch.step,
        launch.node_id as usize,
        &site.cluster_name,
    );
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_TASK_PID", Subreaper::MARK_VARIABLE] {
        environment.remove(name);
    }
    if launch.step.key.step != StepId::Batch {
        environment.set("SLURM_UMASK", format_args!("{:04o}", context.umask));
    }
    if !assignment.gpus.is_empty() {
        crate::gpu::VARIABLES.into_iter().for_each(|name| environment.remove(name));
    }
    describe_binding(&mut environment, assignment);
    pmi::variables::of_part(&mut environment, assignment);
    if environment.get("TMPDIR").is_none() {
        environment.set("TMPDIR", "/tmp");
    }
    environment.set_bytes("PWD", launch.step.spec.work_dir.clone());
    environment.set_bytes(drover_wire::SOCKET_VARIABLE, site.door.clone());
    let path = search_path(environment.get("PATH"), site.commands_dir.as_ref());
    environment.set_bytes("PATH", path);
    if let Some(submitters) = environment.get("PBS_O_PATH") {
        environment.set_bytes("PBS_O_PATH", search_path(Some(submitters), None));
    }
    if let Some(commands) = &site.commands_dir {
        crate::login_shell::arrange(&mut environment, &launch.payload.program, commands);
    }
    if assignment.cgroups.unified.is_none() {
        environment.set(Subreaper::MARK_VARIABLE, container_mark(&site.node_tag, launch.step.key));
    }
    environment
}

pub fn of_task(assignment: &Assignment, rank: u32, local: usize) -> Environment {
    let mut environment = Environment::default();
    environment.set("SLURM_PROCID", rank);
    environment.set("SLURM_LOCALID", local);
    assignment.gpus.get(local).inspect(|gpus| environment.extend(&gpus.variables));
    pmi::variables::of_task(&mut environment, assignment.launch.step.spec.mpi, rank);
    environment
}

/// `SLURM_CPU_BIND` is left alone: a nested `srun` would read it as its own option.
fn describe_binding(environment: &mut Environment, assignment: &Assignment) {
    let names = ["SLURM_CPU_BIND_TYPE", "SLURM_CPU_BIND_LIST", "SLURM_CPU_BIND_VERBOSE"];
    let step = &assignment.launch.step;
    if assignment.bindings.is_empty() || step.key.step == StepId::Batch {
        return names.into_iter().for_each(|name| environment.remove(name));
    }
    let masks: Vec<String> = assignment.bindings.iter().map(hexadecimal_mask).collect();
    let verbose = step.spec.cpu_bind.as_ref().is_some_and(|bind| bind.verbose);
    let values = ["mask_cpu:", &masks.join(","), if verbose { "verbose" } else { "quiet" }];
    for (name, value) in names.into_iter().zip(values) {
        // The kernel refuses to start a program with a variable over 128 KiB.
        if value.len() < 64 << 10 { environment.set(name, value) } else { environment.remove(name) }
    }
}

/// Bit `n` of the words stands for CPU `n`.
pub fn mask_words(cpus: &IndexSet) -> Vec<u64> {
    let mut words = vec![0; cpus.last().unwrap_or(0) as usize / 64 + 1];
    for cpu in cpus.iter() {
        words[cpu as usize / 64] |= 1 << (cpu % 64);
    }
    words
}

pub fn hexadecimal_mask(cpus: &IndexSet) -> String {
    let digits: String = mask_words(cpus).iter().rev().map(|word| format!("{word:016x}")).collect();
    format!("0x{:0>1}", digits.trim_start_matches('0'))
}

/// Drover's commands come first, so that a job never reaches another installation's `srun`.
///
/// A job that was submitted from a sandbox inherits the sandbox's commands. On the node that path
/// is in `/dev/shm`, where any user could put programs.
fn search_path(exported: Option<&[u8]>, commands: Option<&Bytes>) -> Bytes {
    let path = exported.unwrap_or(DEFAULT_PATH.as_bytes());
    let entries = path.split(|&byte| byte == b':');
    let mut entries: Vec<&[u8]> =
        entries.filter(|&entry| entry != sandbox::COMMANDS.as_bytes()).collect();
    if let Some(commands) = commands.map(|commands| &commands[..])
        && entries.first() != Some(&commands)
    {
        entries.insert(0, commands);
    }
    entries.join(&b':').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_commands_lead_the_search_path_once() {
        let path = |exported: Option<&str>| {
            search_path(exported.map(str::as_bytes), Some(&"/d/bin".into())).to_string()
        };
        assert_eq!(path(Some("/usr/bin")), "/d/bin:/usr/bin");
        assert_eq!(path(Some("/d/bin:/usr/bin")), "/d/bin:/usr/bin");
        assert_eq!(path(None), "/d/bin:/usr/local/bin:/usr/bin:/bin");
    }

    #[test]
    fn masks_reach_past_64_cpus() {
        assert_eq!(hexadecimal_mask(&[0, 1, 4].into_iter().collect()), "0x13");
        assert_eq!(hexadecimal_mask(&[0, 64].into_iter().collect()), "0x10000000000000001");
    }
}
