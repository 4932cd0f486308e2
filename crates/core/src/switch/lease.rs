//! Judging requests for a network, and giving tables to jobs and steps.

use std::collections::BTreeSet;

use drover_model::{
    AdapterChoice, Escaped, Job, JobSpec, NetworkHolder, NetworkRequest, NetworkTable, NodeName,
    PrivateNetwork, Refusal, RefusalKind, Shared, StepPart, StepSpec, SwitchStatus, TableEntry,
    Window,
};

use super::{Rails, choices, wanted};
use crate::Cluster;
use crate::node::NodeState;
use crate::schedule::Offer;

/// What stands between a step and its start.
pub enum StepNetwork {
    /// It runs on its job's, private or not.
    Shared,
    Own(Shared<NetworkTable>),
    NoWindow,
}

impl Cluster {
    pub(crate) fn rebuild_ledger(&mut self) {
        for job in self.jobs.iter() {
            if let Some(table) = job.run().and_then(|run| run.network.as_ref()) {
                let still_held = |node: &NodeName| self.nodes.is_held_by(node, job.id);
                self.ledger.claim(job.run_id().into(), table, still_held);
            }
        }
        for step in self.steps.iter() {
            if let Some(table) = &step.network {
                let open = step.parts.iter().filter(|part| part.result.is_none());
                let open: BTreeSet<&NodeName> = open.map(|part| &part.node).collect();
                self.ledger.claim(step.key.into(), table, |node| open.contains(node));
            }
        }
    }

    /// What the node has to give now.
    pub(crate) fn offer<'a>(&self, node: &'a NodeState) -> Offer<'a> {
        let mut offer = node.offer();
        for (free, adapter) in offer.free.windows.iter_mut().zip(offer.adapters) {
            *free = self.ledger.free_windows(offer.name, adapter);
        }
        offer
    }

    /// If any of the job's partitions is private by default, the job is, wherever it starts.
    pub(crate) fn default_network(&self, spec: &JobSpec) -> Option<NetworkRequest> {
        let partitions = spec.partitions.iter().filter_map(|name| self.partition(name).ok());
        let mut defaults = partitions.filter_map(|partition| partition.network.as_ref());
        defaults.find(|network| network.private().is_some()).cloned()
    }

    /// Refuses a request that fewer than `needed` of these nodes could ever meet.
    pub(crate) fn check_network<'a>(
        &self,
        request: &PrivateNetwork,
        nodes: impl Iterator<Item = &'a NodeState>,
        needed: usize,
    ) -> Result<(), Refusal> {
        let all = || self.nodes.iter().flat_map(|node| node.adapters.iter().flatten());
        let rails = match &request.adapters {
            AdapterChoice::All | AdapterChoice::LeastUsed => Rails::All,
            AdapterChoice::Named(names) => {
                let known: BTreeSet<&str> = all().map(|own| &*own.interface.name).collect();
                let is_known =
                    |name: &String| known.iter().any(|own| own.eq_ignore_ascii_case(name));
                if let Some(name) = names.iter().find(|name| !is_known(name)) {
                    let valid: Vec<&str> =
                        [NetworkRequest::WORDS].into_iter().chain(known).collect();
                    return Err(RefusalKind::InvalidRequest.because(format!(
                        "--network knows no word or adapter {}; choose from {}",
                        Escaped(name.as_bytes()),
                        Escaped(valid.join(", ").as_bytes())
                    )));
                }
                Rails::Named(names.clone())
            }
        };
        let (able, unable): (Vec<_>, Vec<_>) = nodes.partition(|node| {
            node.adapters.as_ref().is_ok_and(|adapters| rails.among(adapters).is_some())
        });
        let Some(node) = unable.first().filter(|_| able.len() < needed) else { return Ok(()) };
        let why = node.adapters.as_ref().err().map_or("it lacks such an adapter", String::as_str);
        Err(RefusalKind::ImpossibleRequest.because(format!(
            "node {} cannot give a private network: {}. --network=ip runs on the host's network",
            node.record.name,
            Escaped(why.as_bytes())
        )))
    }

    /// None if the windows are not free. The holder must claim the table before the next is made.
    pub(crate) fn make_table(
        &mut self,
        request: &PrivateNetwork,
        nodes: &[&NodeName],
    ) -> Option<Shared<NetworkTable>> {
        if nodes.len() > NetworkTable::MOST_MEMBERS as usize {
            return None;
        }
        let offer = |name: &&NodeName| Some(self.offer(self.nodes.get(name)?));
        let offers = nodes.iter().map(offer).collect::<Option<Vec<_>>>()?;
        let members = choices(request, &offers).iter().find_map(|rails| {
            offers.iter().map(|node| self.member(node, rails)).collect::<Option<Vec<_>>>()
        })?;
        let PrivateNetwork { bulk_transfer, rate, .. } = *request;
        Some(Shared::new(NetworkTable {
            key: self.ledger.next_key()?,
            members,
            bulk_transfer,
            rate,
        }))
    }

    fn member(&self, node: &Offer<'_>, rails: &Rails) -> Option<TableEntry> {
        let window = |place: usize| {
            let adapter = &node.adapters[place];
            let number = self.ledger.next_window(node.name, adapter)?;
            Some(Window { adapter: adapter.interface.clone(), number })
        };
        Some(TableEntry {
            node: node.name.clone(),
            host_name: node.name.to_string(),
            port: node.facts.network.own_port.unwrap_or(self.settings.network.port),
            windows: rails.among(node.adapters)?.into_iter().map(window).collect::<Option<_>>()?,
        })
    }

    /// Refuses a step that asks for other than its job's private network.
    pub(crate) fn check_step_network(job: &Job, spec: &StepSpec) -> Result<(), Refusal> {
        let (Some(asked), Some(given)) = (&spec.resources.network, wanted(&job.spec.resources))
        else {
            return Ok(());
        };
        let is_met = asked.private().is_some_and(|asked| {
            asked.adapters == given.adapters
                && (given.bulk_transfer || !asked.bulk_transfer)
                && asked.rate.is_none_or(|rate| given.rate == Some(rate))
        });
        if is_met {
            return Ok(());
        }
        Err(RefusalKind::InvalidRequest.because(format!(
            "the steps of job {} share its network, {}; leave out --network={asked}",
            job.id,
            NetworkRequest::Private(given.clone())
        )))
    }

    pub(crate) fn network_for_step(
        &mut self,
        job: drover_model::JobId,
        spec: &StepSpec,
        parts: &[StepPart],
    ) -> Result<StepNetwork, Refusal> {
        let has_own = |_: &&PrivateNetwork| wanted(&self.jobs[job].spec.resources).is_none();
        let Some(request) = wanted(&spec.resources).filter(has_own) else {
            return Ok(StepNetwork::Shared);
        };
        let nodes: Vec<&NodeName> = parts.iter().map(|part| &part.node).collect();
        let states = nodes.iter().filter_map(|name| self.nodes.get(name));
        self.check_network(request, states, nodes.len())?;
        Ok(self.make_table(request, &nodes).map_or(StepNetwork::NoWindow, StepNetwork::Own))
    }

    /// The node has unloaded the holder's table, or has been fenced.
    pub(crate) fn return_windows(&mut self, holder: NetworkHolder, node: &NodeName) {
        if self.ledger.release(holder, node) {
            self.outbox.frees_windows = true;
            self.scheduler.rouse();
        }
    }

    pub fn switch_statuses(&self) -> impl Iterator<Item = SwitchStatus> {
        self.nodes.iter().map(|node| SwitchStatus {
            node: node.record.name.clone(),
            port: node.record.facts.network.own_port.unwrap_or(self.settings.network.port),
            obstacle: node.adapters.clone().err(),
            adapters: node.adapters.clone().unwrap_or_default(),
            leases: self.ledger.leases_on(&node.record.name).to_vec(),
        })
    }
}
