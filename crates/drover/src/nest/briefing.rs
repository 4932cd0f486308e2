//! What a keeper must know to join. It holds a token, so it never goes on a command line.

use std::collections::BTreeMap;

use drover_model::{NodeName, hostlist};
use serde::{Deserialize, Serialize};

/// Carries it where a launcher offers no standard input.
pub const VARIABLE: &str = "DROVER_NEST_BRIEFING";

/// What the outer job has on one node. None is all that the agent finds itself allowed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Share {
    pub cpus: Option<u32>,
    pub memory_mb: Option<u64>,
}

impl Share {
    /// Whether other jobs may have the rest of the node.
    pub fn is_a_jobs(self) -> bool {
        self.cpus.is_some()
    }
}

/// The nodes, in the outer system's order.
pub type Grants = Vec<(NodeName, Share)>;

#[derive(Serialize, Deserialize)]
pub struct Briefing {
    pub token: String,
    /// By hostlist, which keeps thousands of like nodes to a few bytes.
    shares: Vec<(String, Share)>,
}

impl Briefing {
    pub fn new(token: String, grants: &Grants) -> Self {
        let mut alike: BTreeMap<Share, Vec<&NodeName>> = BTreeMap::new();
        for (node, share) in grants {
            alike.entry(*share).or_default().push(node);
        }
        let shares = alike.into_iter().map(|(share, nodes)| (hostlist::compress(nodes), share));
        Self { token, shares: shares.collect() }
    }

    pub fn share_of(&self, node: &NodeName) -> Option<Share> {
        let lists = |list| hostlist::expand(list).is_ok_and(|nodes| nodes.contains(node));
        self.shares.iter().find(|(list, _)| lists(list)).map(|&(_, share)| share)
    }
}
