//! Checking a request for GPUs, and working out the tasks and nodes that it implies.

use drover_model::limits::{CPUS_PER_NODE, GPU_KINDS_PER_NODE, TASKS_PER_NODE};
use drover_model::{Escaped, Job, Memory, NodeCount, Refusal, RefusalKind, Resources, SaveMethod};

use super::gpus::{asked, asked_per_node};
use crate::Cluster;

fn invalid<T>(detail: impl Into<String>) -> Result<T, Refusal> {
    Err(RefusalKind::InvalidGpus.because(detail))
}

impl Cluster {
    pub(crate) fn admit_gpus(&self, job: &mut Job) -> Result<(), Refusal> {
        let request = &job.spec.resources;
        if !request.gpus.wants_any() {
            return match request.gpus.cpus_per_gpu.is_some()
                || matches!(request.memory, Some(Memory::PerGpu(_)))
            {
                true => invalid("--cpus-per-gpu and --mem-per-gpu need GPUs; add --gres=gpu:1"),
                false => Ok(()),
            };
        }
        if job.save_method() == Some(SaveMethod::Transparent) {
            return Err(RefusalKind::InvalidRequest.because(
                "CRIU cannot save a job that uses GPUs; drop --checkpoint, or have the program \
                 save itself, with --checkpoint-signal",
            ));
        }
        let gpus = || self.nodes.iter().flat_map(|node| &node.gpu_kinds);
        if gpus().next().is_none() {
            return invalid("no node of this cluster has a GPU; ask for none");
        }
        let is_unknown = |&kind: &&String| gpus().all(|gpus| gpus.kind.as_ref() != Some(kind));
        if let Some(kind) = request.gpus.counts().flat_map(|gpus| &gpus.kind).find(is_unknown) {
            let known: std::collections::BTreeSet<&str> =
                gpus().filter_map(|gpus| gpus.kind.as_deref()).collect();
            let advice = match Vec::from_iter(known).join(", ") {
                known if known.is_empty() => "name no type".to_owned(),
                known => format!("choose from {known}, or name no type"),
            };
            let kind = Escaped(kind.as_bytes());
            return invalid(format!("no node has a GPU of the type {kind}; {advice}"));
        }
        settle_gpus(&mut job.spec.make_mut().resources)
    }
}

/// Fills in the counts of tasks and nodes that follow from those of GPUs. Safe to repeat.
pub fn settle_gpus(request: &mut Resources) -> Result<(), Refusal> {
    check(request)?;
    let gpus = &request.gpus;
    let (total, per_node) = (asked(&gpus.total), asked_per_node(request));
    let tasks_for = |count: u32| match (asked(&gpus.per_task), gpus.tasks_per_gpu) {
        (Some(each), _) if count < each => {
            invalid(format!("{count} GPUs are too few for one task's {each}; ask for more"))
        }
        (Some(each), _) => Ok(Some(count / each)),
        (None, sharers) => Ok(sharers.map(|sharers| count.saturating_mul(sharers))),
    };
    if let Some(total) = total {
        if let Some(each) = asked(&gpus.per_task).filter(|&each| !total.is_multiple_of(each)) {
            return invalid(format!("{total} GPUs do not divide into tasks of {each}; change one"));
        }
        match (request.tasks, tasks_for(total)?) {
            (Some(given), Some(tasks)) if given != tasks => {
                return invalid(format!(
                    "{total} GPUs make {tasks} such tasks, not {given}; drop --ntasks or --gpus"
                ));
            }
            (given, implied) => request.tasks = given.or(implied),
        }
    }
    if let Some((total, per_node)) = total.zip(per_node) {
        let nodes = total / per_node;
        if !total.is_multiple_of(per_node)
            || request.nodes.is_some_and(|count| !(count.min..=count.max).contains(&nodes))
            || request.tasks.is_some_and(|tasks| tasks < nodes)
        {
            return invalid(format!(
                "{total} GPUs at {per_node} a node do not match the job's nodes; drop --gpus"
            ));
        }
        request.nodes = Some(NodeCount::exactly(nodes));
    }
    if let Some((per_node, tasks)) = per_node.zip(per_node.map(tasks_for).transpose()?.flatten()) {
        match (request.tasks, request.tasks_per_node) {
            (None, None) => request.tasks_per_node = Some(tasks),
            (None, Some(given)) if given > tasks => {
                return invalid(format!(
                    "{per_node} GPUs a node serve {tasks} such tasks, not {given}; ask for more GPUs"
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

fn check(request: &Resources) -> Result<(), Refusal> {
    let gpus = &request.gpus;
    let mut kinds = gpus.counts().flat_map(|gpus| &gpus.kind);
    let first_kind = kinds.next();
    let is_counted = gpus.counts().any(|gpus| gpus.count > 0);
    if gpus.cpus_per_gpu.is_some_and(|cpus| !(1..=CPUS_PER_NODE).contains(&cpus)) {
        invalid(format!("--cpus-per-gpu must be from 1 to {CPUS_PER_NODE}"))
    } else if gpus.tasks_per_gpu.is_some_and(|tasks| !(1..=TASKS_PER_NODE).contains(&tasks)) {
        invalid(format!("--ntasks-per-gpu must be from 1 to {TASKS_PER_NODE}"))
    } else if gpus.per_node.len() > GPU_KINDS_PER_NODE {
        invalid(format!("a node has at most {GPU_KINDS_PER_NODE} types of GPU; name fewer"))
    } else if gpus.per_node.len() > 1 && gpus.counts().count() > gpus.per_node.len() {
        invalid("several types of GPU can be asked for only by node; use --gres alone")
    } else if gpus.per_node.len() <= 1 && kinds.any(|kind| Some(kind) != first_kind) {
        invalid("the options name different types of GPU; name one")
    } else if gpus.tasks_per_gpu.is_some() && gpus.per_task.is_some() {
        invalid("--ntasks-per-gpu and --gpus-per-task exclude each other; drop one")
    } else if gpus.tasks_per_gpu.is_some() && !is_counted && request.tasks.is_none() {
        invalid("--ntasks-per-gpu needs a number of tasks or GPUs; add --ntasks or --gpus")
    } else if gpus.per_socket.is_some() && request.min_sockets_per_node.is_none() {
        invalid("--gpus-per-socket needs a number of sockets; add --sockets-per-node")
    } else {
        Ok(())
    }
}
