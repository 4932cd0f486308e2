//! What jobs have used so far: their steps' records, and their nodes' word on what still runs.

use std::collections::{BTreeMap, HashMap};

use drover_model::{JobId, JobRef, NodeName, StepKey, Usage};
use drover_wire::call::{Reply, Request};

use crate::Failure;
use crate::server::{HISTORY, Server};

/// CPU time is summed over steps. The memory is the most that one step had, over all its nodes.
pub fn of_each_job(
    server: &Server,
    job: &JobRef,
    may_run: bool,
) -> Result<HashMap<JobId, Usage>, Failure> {
    let mut steps: BTreeMap<StepKey, BTreeMap<NodeName, Usage>> = BTreeMap::new();
    // Another user's job is not sampled, and is shown without it.
    let sample = || server.client.call(Request::Sample { job: Some(job.clone()), host: None });
    if let Some(Ok(Reply::Samples { samples, .. })) = may_run.then(sample) {
        for sample in samples {
            steps.entry(sample.step).or_default().insert(sample.node, sample.usage);
        }
    }
    let entries =
        server.client.list(drover_model::JobFilter::job(job.clone()), Some(HISTORY), true)?;
    for step in entries.into_iter().flat_map(|entry| entry.steps) {
        let ended = step.parts.into_iter().filter_map(|part| Some((part.node, part.result?.usage)));
        ended.for_each(|(node, usage)| _ = steps.entry(step.key).or_default().insert(node, usage));
    }
    let mut used: HashMap<JobId, Usage> = HashMap::new();
    for (key, parts) in steps {
        let sum =
            |amount: fn(&Usage) -> u64| parts.values().map(amount).fold(0, u64::saturating_add);
        let job = used.entry(key.run.job).or_default();
        job.user_micros = job.user_micros.saturating_add(sum(|part| part.user_micros));
        job.system_micros = job.system_micros.saturating_add(sum(|part| part.system_micros));
        job.peak_memory_bytes = job.peak_memory_bytes.max(sum(|part| part.peak_memory_bytes));
    }
    Ok(used)
}
