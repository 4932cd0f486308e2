//! Acting on nodes that have fallen silent.

use std::time::{Duration, Instant};

use drover_dispatch::{Overdue, Silence};
use drover_model::NodeName;

use crate::engine::Engine;

pub struct Liveness(Silence);

impl Liveness {
    pub fn starting_now() -> Self {
        Self(Silence::starting_at(Instant::now()))
    }

    pub fn hear(&mut self, node: &NodeName) {
        self.0.hear(node, Instant::now());
    }
}

impl Engine {
    pub fn time_to_liveness_check(&self) -> Duration {
        self.liveness.0.time_to_check(&self.cluster, Instant::now())
    }

    pub fn is_silent_beyond_lease(&self, node: &NodeName) -> bool {
        let lease = Duration::from_secs(self.cluster.settings().lease.into());
        self.liveness.0.of(node, Instant::now()) > lease
    }

    /// Closes connections that have gone quiet, and gives up the nodes whose leases are over.
    pub fn check_liveness(&mut self) {
        let Overdue { quiet, lost } = self.liveness.0.check(&self.cluster, Instant::now());
        for node in quiet {
            if let Some(link) = self.agents.link_of(&node) {
                self.drop_agent(link);
            }
        }
        for node in lost {
            tracing::warn!(
                "node {node} has been silent for longer than its lease, and is given up"
            );
            self.cluster.node_lost(&node);
        }
    }
}
