//! The facts from which `drover why` explains a job.

use drover_model::{Job, JobFilter, JobId, JobRef, NodeName, Outcome, Refusal, WaitReason};
use drover_wire::call::{Explanation, Reply};

use crate::engine::Engine;
use crate::queries::never_existed;
use crate::store_errors::unreadable;

/// How many of an array's records are explained, and how many jobs or steps each explanation names.
const EXPLAINED: usize = 20;

impl Engine {
    pub fn explain(&mut self, reference: &JobRef) -> Result<Reply, Refusal> {
        // What still waits or went wrong is what the user is asking about.
        let went_well =
            |job: &Job| job.ending().is_some_and(|ending| ending.outcome == Outcome::Completed);
        let filter = JobFilter::job(reference.clone());
        let mut jobs: Vec<Job> = self
            .cluster
            .list(&filter, JobId::default())
            .filter(|job| !went_well(job))
            .take(EXPLAINED)
            .collect();
        let mut successes = Vec::new();
        let sort = |job: Job| {
            if went_well(&job) {
                successes.extend((successes.len() < EXPLAINED).then_some(job));
            } else if self.cluster.job(job.id).is_none() {
                jobs.push(job);
            }
            jobs.len() < EXPLAINED
        };
        self.store.visit_named(reference, sort).map_err(unreadable)?;
        jobs.extend(successes);
        jobs.truncate(EXPLAINED);
        jobs.sort_by_key(|job| job.array.as_ref().and_then(|part| part.tasks.first()));
        if jobs.is_empty() {
            return Err(never_existed(reference));
        }
        jobs.into_iter()
            .map(|job| self.explanation(job))
            .collect::<Result<_, _>>()
            .map(Reply::Explanations)
            .map_err(unreadable)
    }

    fn explanation(&mut self, job: Job) -> Result<Explanation, drover_store::Error> {
        let mut steps = Vec::new();
        self.store.visit_steps(job.run_id(), None, |step| {
            steps.extend(
                step.ending
                    .as_ref()
                    .is_none_or(|ending| ending.outcome != Outcome::Completed)
                    .then_some(step),
            );
            steps.len() < EXPLAINED
        })?;
        let outlook = self.cluster.outlook(job.id);
        let (named, out) = match job.waiting().map(|waiting| &waiting.reason) {
            Some(WaitReason::Limit(reached)) => (&reached.jobs[..], &[][..]),
            Some(WaitReason::NodesUnavailable(nodes)) => (&[][..], &nodes[..]),
            _ => (&outlook.in_the_way[..], &[][..]),
        };
        let in_the_way = named.iter().filter_map(|&id| self.cluster.job(id)).cloned().collect();
        let outage = |name: &NodeName| {
            (name.clone(), self.cluster.node(name).and_then(|node| node.outage.clone()))
        };
        let outages = out.iter().take(EXPLAINED).map(outage).collect();
        Ok(Explanation {
            events: self.store.events(job.id)?,
            in_the_way,
            steps,
            outlook,
            outages,
            job,
        })
    }
}
