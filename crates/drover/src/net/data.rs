//! Gathering what is known of a job's traffic, and adding it up.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::bail;
pub use drover_client::Remote;
use drover_client::{Client, JobWithSteps, traffic_matrix};
use drover_model::{
    Channel, Flow, Job, JobFilter, JobRef, NodeName, StepId, StepKey, Timestamp, Traffic,
    TrafficDetail, TrafficPoint, hostlist,
};
use drover_wire::call::{History, Reply, Request};

use crate::output::note;

pub struct JobTraffic {
    pub job: Job,
    pub step: Option<StepId>,
    pub started: Timestamp,
    pub until: Timestamp,
    /// Each step on each of its nodes. One that was not measured has no totals.
    pub parts: Vec<TrafficDetail>,
}

fn find(client: &Client, reference: &JobRef) -> anyhow::Result<JobWithSteps> {
    let history = History { from: None, until: None, all_attempts: false };
    let mut found = client.list(JobFilter::job(reference.clone()), Some(history), true)?;
    match (found.pop(), found.is_empty()) {
        (None, _) => bail!("there has never been a job {reference}; check the id with sacct"),
        (Some(entry), true) => Ok(entry),
        (Some(entry), false) => {
            let example = found.first().unwrap_or(&entry).job.reference();
            bail!("{reference} is several tasks of an array; name one, such as {example}")
        }
    }
}

impl JobTraffic {
    pub fn fetch(client: &Client, job: &JobRef, step: Option<StepId>) -> anyhow::Result<Self> {
        let JobWithSteps { job: record, mut steps } = find(client, job)?;
        let Some(started) = record.run().map(|run| run.started) else {
            let again = if record.attempt > 0 { " again" } else { "" };
            bail!(
                "job {job} has not started{again}, so it has no traffic to show; see `drover why {job}`"
            );
        };
        let run = record.run_id();
        if let Reply::Samples { silent, .. } = client.call(Request::RefreshTraffic(run))?
            && !silent.is_empty()
        {
            let silent = hostlist::compress(&silent);
            note(format_args!("no answer from {silent}, whose latest traffic is left out"));
        }
        if !record.is_finished() {
            // A step that has ended since was not reported, and one that has begun since is left out.
            let known: HashSet<StepKey> = steps.iter().map(|step| step.key).collect();
            steps = find(client, job)?.steps;
            steps.retain(|step| known.contains(&step.key));
        }
        let place = |detail: TrafficDetail| ((detail.step, detail.node.clone()), detail);
        let mut details: HashMap<(StepKey, NodeName), _> =
            client.traffic(run)?.into_iter().map(place).collect();
        steps.retain(|one| step.is_none_or(|wanted| wanted == one.key.step));
        let (started, ending) = match steps.first().filter(|_| step.is_some()) {
            Some(step) => (step.started, step.ending.as_ref()),
            None => (started, record.ending()),
        };
        let until = ending.map_or_else(|| std::time::SystemTime::now().into(), |ending| ending.at);
        let mut parts = Vec::new();
        for step in steps {
            for part in step.parts {
                let totals = part.result.map(|result| result.traffic).unwrap_or_default();
                let stored = details.remove(&(step.key, part.node.clone()));
                parts.push(stored.unwrap_or(TrafficDetail {
                    step: step.key,
                    node: part.node,
                    totals,
                    series: Vec::new(),
                    peers: Vec::new(),
                    failures: Vec::new(),
                }));
            }
        }
        Ok(Self { job: record, step, started, until, parts })
    }

    pub fn name(&self) -> String {
        let job = self.job.reference();
        self.step.map_or_else(|| job.to_string(), |step| format!("{job}.{step}"))
    }

    /// None where steps may have counted the same bytes, or nothing was measured.
    pub fn total(&self, channel: Channel) -> Option<Flow> {
        let parts = self.parts.iter().map(|part| &part.totals);
        Traffic::sum(parts, channel).filter(|_| !channel.is_node_wide())
    }

    pub fn series(&self, wanted: Channel) -> impl Iterator<Item = (&NodeName, &[TrafficPoint])> {
        self.parts.iter().flat_map(move |part| {
            let series = part.series.iter().filter(move |(channel, _)| *channel == wanted);
            series.map(|(_, points)| (&part.node, &points[..]))
        })
    }

    /// What each node sent to and received from each peer. It adds up to the job's total.
    pub fn matrix(&self) -> BTreeMap<(&NodeName, Remote), Flow> {
        traffic_matrix(&self.parts)
    }

    /// The nodes on which some step's own traffic was not counted.
    pub fn unmeasured(&self) -> Vec<&NodeName> {
        let parts = self.parts.iter().filter(|part| part.totals.of(Channel::Network).is_none());
        let mut nodes: Vec<_> = parts.map(|part| &part.node).collect();
        nodes.sort();
        nodes.dedup();
        nodes
    }

    /// Each reason, with the nodes that gave it.
    pub fn failures(&self) -> BTreeMap<&str, Vec<&NodeName>> {
        let mut failures = BTreeMap::<&str, Vec<_>>::new();
        for part in &self.parts {
            for failure in &part.failures {
                failures.entry(failure).or_default().push(&part.node);
            }
        }
        for nodes in failures.values_mut() {
            nodes.sort();
            nodes.dedup();
        }
        failures
    }
}
