//! A run's stored traffic, and who talked to whom.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use drover_model::{Channel, Flow, NodeName, RunId, TrafficDetail};
use drover_wire::call::{Reply, Request};

use crate::{Client, Error};

/// The far end of a node's traffic.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remote {
    Node(NodeName),
    Address(IpAddr),
    /// There was no room to count it by peer.
    Unsplit,
}

impl Remote {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Node(_) => "node",
            Self::Address(_) => "address",
            Self::Unsplit => "unsplit",
        }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => node.fmt(f),
            Self::Address(address) => address.fmt(f),
            Self::Unsplit => f.write_str("(unsplit)"),
        }
    }
}

impl Client {
    /// Of each step on each node where something was carried.
    pub fn traffic(&self, run: RunId) -> Result<Vec<TrafficDetail>, Error> {
        let mut details: Vec<TrafficDetail> = Vec::new();
        loop {
            let after = details.last().map(|last| (last.step.step, last.node.clone()));
            match self.call(Request::Traffic { run, after })? {
                Reply::Traffic(page) if page.is_empty() => return Ok(details),
                Reply::Traffic(page) => details.extend(page),
                _ => return Err(Error::UnexpectedReply),
            }
        }
    }
}

/// What each node sent to and received from each peer. It adds up to the parts' total.
pub fn traffic_matrix(parts: &[TrafficDetail]) -> BTreeMap<(&NodeName, Remote), Flow> {
    let mut matrix = BTreeMap::<_, Flow>::new();
    for part in parts {
        let mut add = |remote, flow: Flow| {
            if !flow.is_zero() {
                let cell = matrix.entry((&part.node, remote)).or_default();
                *cell = cell.plus(flow);
            }
        };
        let mut rest = part.totals.of(Channel::Network).unwrap_or_default();
        for peer in &part.peers {
            add(peer.node.clone().map_or(Remote::Address(peer.address), Remote::Node), peer.flow);
            rest = rest.minus(peer.flow);
        }
        add(Remote::Unsplit, rest);
    }
    matrix
}
