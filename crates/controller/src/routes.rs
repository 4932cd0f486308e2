//! The way to a step's nodes, for its streams and for the exchange between them.

use drover_core::Caller;
use drover_model::{NodeName, OutageKind, PartProblem, Refusal, StepKey, StepPart};
use drover_wire::call::Reply;
use drover_wire::stream::{NodeRoute, PartState, Route};

use crate::engine::Engine;

impl Engine {
    /// One node of a step, for another node of the same step.
    pub fn locate(&self, asker: &NodeName, key: StepKey, node_id: u32) -> Option<NodeRoute> {
        let step =
            self.find_step(key).ok().filter(|step| step.nodes().any(|node| node == asker))?;
        Some(self.route_to(step.parts.into_iter().nth(node_id as usize)?))
    }

    fn route_to(&self, part: StepPart) -> NodeRoute {
        let address = self.agents.address_of(&part.node);
        // A drained node is never marked down, and its agent may only be restarting.
        let is_gone = address.is_none()
            && self.cluster.node(&part.node).is_none_or(|node| {
                let is_down = node.outage.as_ref().is_some_and(|out| out.kind == OutageKind::Down);
                is_down || self.is_silent_beyond_lease(&part.node)
            });
        let state = match part.result {
            None => PartState::Running,
            Some(result) if result.problem == Some(PartProblem::Lost) || is_gone => PartState::Lost,
            Some(_) => PartState::Ended,
        };
        NodeRoute { node: part.node, address, part: state }
    }

    pub fn route(&self, caller: Caller, key: StepKey) -> Result<Reply, Refusal> {
        caller.may_control(&self.find_attempt(key.run)?)?;
        let route = |part| self.route_to(part);
        Ok(Reply::Route(Route {
            step: key,
            secret: self.step_secret(key),
            nodes: self.find_step(key)?.parts.into_iter().map(route).collect(),
        }))
    }
}
