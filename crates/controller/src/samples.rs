//! Asking nodes about running steps, for `sstat` and `scontrol listpids`.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::Caller;
use drover_model::{Job, JobFilter, JobId, JobRef, NodeName, Refusal, StepSample, Timestamp};
use drover_wire::agent::ToAgent;
use drover_wire::call::Reply;

use crate::calls::Session;
use crate::engine::Engine;

const PATIENCE_SECONDS: u64 = 5;

/// By token, and so by deadline.
#[derive(Default)]
pub struct Samplings {
    open: BTreeMap<u64, Sampling>,
    last_token: u64,
}

struct Sampling {
    session: Session,
    awaited: BTreeSet<NodeName>,
    silent: Vec<NodeName>,
    samples: Vec<StepSample>,
    deadline: Timestamp,
}

impl Sampling {
    fn finish(mut self) {
        self.silent.extend(self.awaited);
        self.samples.sort_by(|left, right| (left.step, &left.node).cmp(&(right.step, &right.node)));
        self.session.finish(Reply::Samples { samples: self.samples, silent: self.silent });
    }
}

impl Samplings {
    pub fn add(&mut self, token: u64, node: &NodeName, samples: Vec<StepSample>) {
        let Some(mut sampling) = self.open.remove(&token) else { return };
        if sampling.awaited.remove(node) {
            sampling.samples.extend(samples);
        }
        self.keep(token, sampling);
    }

    fn keep(&mut self, token: u64, sampling: Sampling) {
        if sampling.awaited.is_empty() {
            sampling.finish();
        } else {
            self.open.insert(token, sampling);
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.open.values().next().map(|sampling| sampling.deadline)
    }

    pub fn finish_due(&mut self, now: Timestamp) {
        while let Some(first) = self.open.first_entry().filter(|first| first.get().deadline <= now)
        {
            first.remove().finish();
        }
    }
}

impl Engine {
    pub fn sample(
        &mut self,
        session: Session,
        caller: Caller,
        job: Option<JobRef>,
        host: Option<&str>,
    ) {
        match self.jobs_to_sample(caller, job, host) {
            Ok(jobs_by_node) => self.ask_nodes(session, jobs_by_node),
            Err(refusal) => session.finish(Reply::Refused(refusal)),
        }
    }

    pub fn ask_nodes(&mut self, session: Session, jobs_by_node: BTreeMap<NodeName, Vec<JobId>>) {
        self.samplings.last_token += 1;
        let (token, deadline) =
            (self.samplings.last_token, self.now.plus_seconds(PATIENCE_SECONDS));
        let mut sampling = Sampling {
            session,
            awaited: BTreeSet::new(),
            silent: Vec::new(),
            samples: Vec::new(),
            deadline,
        };
        for (node, jobs) in jobs_by_node {
            match self.agents.of(&node) {
                Some(agent) => {
                    agent.send(ToAgent::Sample { token, jobs });
                    sampling.awaited.insert(node);
                }
                None => sampling.silent.push(node),
            }
        }
        self.samplings.keep(token, sampling);
    }

    fn jobs_to_sample(
        &self,
        caller: Caller,
        job: Option<JobRef>,
        host: Option<&str>,
    ) -> Result<BTreeMap<NodeName, Vec<JobId>>, Refusal> {
        if let Some(reference) = &job {
            caller.may_control(self.cluster.resolve(reference)?)?;
        }
        let filter = JobFilter { jobs: job.into_iter().collect(), ..JobFilter::default() };
        let is_wanted = |job: &Job| !job.is_finished() && caller.may_control(job).is_ok();
        let is_here = |node: &&NodeName| {
            host.is_none_or(|host| {
                // On a private network the host's name is the node's.
                ***node == *host
                    || self
                        .cluster
                        .node(node)
                        .is_some_and(|node| is_same_host(&node.facts.host, host))
            })
        };
        let mut jobs_by_node: BTreeMap<NodeName, Vec<JobId>> = BTreeMap::new();
        for job in self.cluster.list(&filter, JobId::default()).filter(is_wanted) {
            for node in job.nodes().filter(is_here) {
                jobs_by_node.entry(node.clone()).or_default().push(job.id);
            }
        }
        Ok(jobs_by_node)
    }
}

/// Either name may carry its domain.
fn is_same_host(left: &str, right: &str) -> bool {
    left.split('.').next() == right.split('.').next()
}
