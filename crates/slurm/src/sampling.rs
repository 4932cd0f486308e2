//! Asking nodes about running steps.

use std::collections::HashMap;

use drover_client::{Client, Error};
use drover_model::{JobRef, StepKey, StepSample, hostlist};
use drover_wire::call::{Reply, Request};

use crate::records::usage::StepUsage;
use crate::report;

/// Of one job or of all, on one machine or on all. Nodes that do not answer are named on stderr.
pub fn samples(
    client: &Client,
    job: Option<JobRef>,
    host: Option<String>,
) -> Result<Vec<StepSample>, Error> {
    let Reply::Samples { samples, silent } = client.call(Request::Sample { job, host })? else {
        return Err(Error::UnexpectedReply);
    };
    if !silent.is_empty() {
        report::warning(format_args!(
            "no answer from {}, whose tasks are left out",
            hostlist::compress(&silent)
        ));
    }
    Ok(samples)
}

/// What each running step of a job has used so far.
pub fn usage_by_step(client: &Client, job: JobRef) -> Result<HashMap<StepKey, StepUsage>, Error> {
    let mut usage: HashMap<StepKey, StepUsage> = HashMap::new();
    for sample in samples(client, Some(job), None)? {
        usage.entry(sample.step).or_default().add_sample(&sample);
    }
    Ok(usage)
}
