//! The engine's side of its connections to agents.

use std::collections::HashMap;

use drover_dispatch::{Undelivered, take_report};
use drover_model::{CredentialId, Member, NodeLoad, NodeName, Refusal, RefusalKind, Role, StepKey};
use drover_wire::Address;
use drover_wire::agent::{FromAgent, Hello, Order, ToAgent, Welcome};
use drover_wire::stream::StepSecret;
use tokio::sync::mpsc::UnboundedSender;

use crate::calls::{Session, SessionKey};
use crate::engine::Engine;

/// One connection. 0 stands for the controller's own door.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LinkId(pub u64);

#[derive(Default)]
pub struct Agents {
    by_link: HashMap<LinkId, Agent>,
    by_node: HashMap<NodeName, LinkId>,
    undelivered: Undelivered,
}

pub struct Agent {
    pub node: NodeName,
    /// None for a login node or a standby, which is in `by_link` alone.
    pub address: Option<Address>,
    /// None for an agent on this machine, behind a Unix socket.
    member: Option<Member>,
    pub load: Option<NodeLoad>,
    /// Boxed, since a channel keeps room for dozens of messages, and there is one for every node.
    outgoing: UnboundedSender<Box<ToAgent>>,
}

impl Agent {
    pub fn send(&self, message: ToAgent) {
        // A connection that has closed is reported by its own input.
        let _ = self.outgoing.send(Box::new(message));
    }
}

impl Agents {
    pub fn of(&self, node: &NodeName) -> Option<&Agent> {
        self.by_link.get(self.by_node.get(node)?)
    }

    pub fn link_of(&self, node: &NodeName) -> Option<LinkId> {
        self.by_node.get(node).copied()
    }

    pub fn send(&mut self, node: &NodeName, message: ToAgent) {
        match (self.of(node), message) {
            (Some(agent), message) => agent.send(message),
            (None, ToAgent::Order { order, .. }) => self.undelivered.keep(node, order),
            (None, _) => {}
        }
    }

    pub fn tell_all(&self, message: &ToAgent) {
        self.by_link.values().for_each(|agent| agent.send(message.clone()));
    }

    pub fn remote_compute_node(&self, link: LinkId) -> Option<&NodeName> {
        let identity = &self.by_link.get(&link)?.member.as_ref()?.identity;
        (identity.role == Role::Compute).then_some(&identity.name)
    }

    pub fn links_by_credential(&self) -> HashMap<CredentialId, LinkId> {
        let links = self.by_link.iter();
        links.filter_map(|(&link, agent)| Some((agent.member.as_ref()?.credential, link))).collect()
    }

    pub fn address_of(&self, node: &NodeName) -> Option<Address> {
        self.of(node).and_then(|agent| agent.address.clone())
    }

    pub fn links(&self) -> Vec<LinkId> {
        self.by_link.keys().copied().collect()
    }
}

impl Engine {
    pub fn agent_hello(
        &mut self,
        link: LinkId,
        hello: Hello,
        member: Option<Member>,
        outgoing: UnboundedSender<Box<ToAgent>>,
    ) {
        let agent =
            Agent { node: hello.node, address: Some(hello.address), member, load: None, outgoing };
        if let Err(refusal) = self.check_standing(&agent) {
            return agent.send(ToAgent::Rejected(refusal));
        }
        if self.paused_until.is_some() {
            return agent.send(ToAgent::Rejected(
                RefusalKind::Unreachable.because("it cannot write to its store"),
            ));
        }
        // A restarted agent can be here before the end of its old connection is noticed.
        if let Some(old) = self.agents.link_of(&agent.node) {
            self.drop_agent(old);
        }
        if let Err(refusal) =
            self.cluster.node_connected(&agent.node, hello.facts, &hello.runs, &hello.steps)
        {
            return agent.send(ToAgent::Rejected(refusal));
        }
        self.greet(&agent);
        self.liveness.hear(&agent.node);
        for order in self.agents.undelivered.take(&agent.node) {
            agent.send(ToAgent::Order { epoch: self.epoch, order });
        }
        self.agents.by_node.insert(agent.node.clone(), link);
        self.agents.by_link.insert(link, agent);
    }

    pub fn login_hello(
        &mut self,
        link: LinkId,
        member: Member,
        outgoing: UnboundedSender<Box<ToAgent>>,
    ) {
        let node = member.identity.name.clone();
        let agent = Agent { node, address: None, member: Some(member), load: None, outgoing };
        if let Err(refusal) = self.check_standing(&agent) {
            return agent.send(ToAgent::Rejected(refusal));
        }
        let is_same_host =
            |(&link, other): (&LinkId, &Agent)| (other.member == agent.member).then_some(link);
        if let Some(old) = self.agents.by_link.iter().find_map(is_same_host) {
            self.drop_agent(old);
        }
        self.greet(&agent);
        self.agents.by_link.insert(link, agent);
    }

    fn check_standing(&self, agent: &Agent) -> Result<(), Refusal> {
        let Some((members, member)) = self.members.as_ref().zip(agent.member.as_ref()) else {
            return Ok(());
        };
        // Only a holder of the authority's key can make a controller's certificate.
        if member.identity.role == Role::Controller {
            return Ok(());
        }
        members.in_good_standing(member).map(drop)
    }

    fn greet(&self, agent: &Agent) {
        agent.send(ToAgent::Welcome(self.welcome(agent)));
        if let Some(members) = &self.members {
            agent.send(ToAgent::Revoked(members.revoked.clone()));
        }
        self.list_controllers().into_iter().for_each(|list| agent.send(list));
    }

    /// None unless they share a database from hosts of their own.
    pub fn list_controllers(&self) -> Option<ToAgent> {
        let endpoints = &self.roll.borrow().endpoints;
        (!endpoints.is_empty()).then(|| ToAgent::Controllers(endpoints.clone()))
    }

    pub fn welcome_all(&self) {
        for agent in self.agents.by_link.values() {
            agent.send(ToAgent::Welcome(self.welcome(agent)));
        }
    }

    fn welcome(&self, agent: &Agent) -> Welcome {
        let settings = self.cluster.settings();
        Welcome {
            epoch: self.epoch,
            cluster_name: settings.cluster_name.clone(),
            kill_wait: settings.kill_wait,
            unkillable_wait: settings.unkillable_wait,
            lease: settings.lease,
            scripts: settings.scripts.clone(),
            traffic: settings.traffic.clone(),
            gpus: self.cluster.gpus_of(&agent.node).to_vec(),
        }
    }

    pub fn agent_message(&mut self, link: LinkId, message: FromAgent) {
        let Some(agent) = self.agents.by_link.get_mut(&link) else { return };
        let node = &agent.node;
        match message {
            FromAgent::Report(report) => {
                if let Some(traffic) = take_report(&mut self.cluster, node, report) {
                    let node = node.clone();
                    self.take_traffic(&node, *traffic);
                }
            }
            FromAgent::Heartbeat(heartbeat) => {
                self.liveness.hear(node);
                self.cluster.heartbeat(node, heartbeat);
                self.feed.touch(node);
            }
            FromAgent::Call { session, user, call } => {
                let session = Session::through_agent(
                    SessionKey { link, session },
                    agent.outgoing.downgrade(),
                );
                self.call(session, user, *call);
            }
            FromAgent::HungUp { session } => self.hang_ups.push(SessionKey { link, session }),
            FromAgent::Sampled { token, mut samples } => {
                let tenants = self.cluster.jobs_on(node);
                samples.retain(|sample| {
                    sample.node == *node && tenants.contains(&sample.step.run.job)
                });
                self.samplings.add(token, node, samples);
            }
            FromAgent::Locate { step, node_id } => {
                if let Some(agent) = self.agents.by_link.get(&link)
                    && let Some(route) = self.locate(&agent.node, step, node_id)
                {
                    let order = Order::Located { step, node_id, route };
                    agent.send(ToAgent::Order { epoch: self.epoch, order });
                }
            }
            FromAgent::Load(load) => agent.load = Some(load),
            FromAgent::Hello(_)
            | FromAgent::Login
            | FromAgent::Renew(_)
            | FromAgent::Seek { .. } => self.drop_agent(link),
        }
    }

    /// Closes the connection, if it is still open.
    pub fn drop_agent(&mut self, link: LinkId) {
        let Some(agent) = self.agents.by_link.remove(&link) else { return };
        if agent.address.is_some() {
            self.agents.by_node.remove(&agent.node);
            self.cluster.node_disconnected(&agent.node);
            self.feed.touch(&agent.node);
        }
        self.waiting_steps.retain(|key| key.link != link);
        self.watchers.retain(|key| key.link != link);
        self.lose_followers(link);
    }

    pub fn is_linked(&self, key: SessionKey) -> bool {
        key.link == LinkId(0) || self.agents.by_link.contains_key(&key.link)
    }

    pub fn step_secret(&self, step: StepKey) -> StepSecret {
        let name = format!("{step} attempt {}", step.run.attempt);
        StepSecret(blake3::keyed_hash(&self.secret, name.as_bytes()).into())
    }
}
