//! The detail of steps' traffic: taking it from nodes, naming its peers, and handing it out.

use std::collections::HashMap;
use std::net::IpAddr;

use drover_core::Caller;
use drover_model::limits::TRAFFIC_DETAIL_BYTES;
use drover_model::{Job, NodeName, Refusal, RunId, StepId, TrafficDetail};
use drover_wire::agent::{Order, ToAgent};
use drover_wire::call::Reply;

use crate::calls::Session;
use crate::engine::Engine;
use crate::queries::PAGE_BYTES;
use crate::store_errors::unreadable;

impl Engine {
    /// A node speaks only for its own part of a step, and only until that part's result is stored.
    pub fn take_traffic(&mut self, node: &NodeName, mut detail: TrafficDetail) {
        let is_open = self.cluster.step(detail.step).is_some_and(|step| {
            step.parts.iter().any(|part| part.node == *node && part.result.is_none())
        });
        let is_sound = detail.node == *node && minicbor::len(&detail) <= TRAFFIC_DETAIL_BYTES;
        let Some(job) = self.cluster.attempt(detail.step.run).filter(|_| is_open && is_sound)
        else {
            return;
        };
        if !detail.peers.is_empty() {
            // Named now, because a node's addresses may have changed by the time anyone asks.
            let owners = self.address_owners(job);
            let own = self.cluster.step(detail.step).and_then(|step| step.network.as_ref());
            let table = own.or(job.run().and_then(|run| run.network.as_ref()));
            for peer in &mut detail.peers {
                let private = match peer.address {
                    IpAddr::V4(address) => table.and_then(|table| table.node_at(address)),
                    IpAddr::V6(_) => None,
                };
                peer.node = private.or(owners.get(&peer.address).copied().flatten()).cloned();
            }
        }
        self.turn.traffic.push(detail);
    }

    /// An address that several of the job's nodes have, as a container bridge's is, names none.
    fn address_owners<'a>(&self, job: &'a Job) -> HashMap<IpAddr, Option<&'a NodeName>> {
        let mut owners = HashMap::new();
        for name in job.nodes() {
            for &address in self.cluster.node(name).iter().flat_map(|node| &node.facts.addresses) {
                owners.entry(address).and_modify(|owner| *owner = None).or_insert(Some(name));
            }
        }
        owners
    }

    pub fn refresh_traffic(&mut self, session: Session, caller: Caller, run: RunId) {
        let job = self.find_attempt(run).and_then(|job| caller.may_control(&job).map(|()| job));
        let job = match job {
            Ok(job) => job,
            Err(refusal) => return session.finish(Reply::Refused(refusal)),
        };
        let nodes = job.nodes().filter(|_| !job.is_finished());
        let nodes: Vec<&NodeName> = nodes.collect();
        for agent in nodes.iter().filter_map(|node| self.agents.of(node)) {
            agent.send(ToAgent::Order { epoch: self.epoch, order: Order::ReportTraffic(run) });
        }
        // An agent answers in order, so its reports are here by the time its samples are.
        self.ask_nodes(session, nodes.into_iter().map(|node| (node.clone(), Vec::new())).collect());
    }

    pub fn traffic(
        &self,
        caller: Caller,
        run: RunId,
        after: Option<&(StepId, NodeName)>,
    ) -> Result<Reply, Refusal> {
        caller.may_control(&self.find_attempt(run)?)?;
        self.store.traffic(run, after, PAGE_BYTES).map(Reply::Traffic).map_err(unreadable)
    }
}
