//! Measuring each node's silence, on a clock that nobody sets.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use drover_model::{HEARTBEATS_MISSED, HEARTBEATS_PER_LEASE, NodeName};

use crate::engine::Engine;

/// Beyond a tenth of the lease, for clocks that run at different rates, freezing gets this long.
const FREEZING_TIME: Duration = Duration::from_secs(2);

pub struct Liveness {
    heard: HashMap<NodeName, Instant>,
    /// Silence from before this may be the controller's own, and does not count.
    listening_since: Instant,
    last_check: Instant,
}

impl Liveness {
    pub fn starting_now() -> Self {
        let now = Instant::now();
        Self { heard: HashMap::new(), listening_since: now, last_check: now }
    }

    pub fn hear(&mut self, node: &NodeName) {
        self.heard.insert(node.clone(), Instant::now());
    }
}

impl Engine {
    fn heartbeat_interval(&self) -> Duration {
        Duration::from_secs(self.cluster.settings().lease.into()) / HEARTBEATS_PER_LEASE
    }

    pub fn time_to_liveness_check(&self) -> Duration {
        self.heartbeat_interval().saturating_sub(self.liveness.last_check.elapsed())
    }

    /// Closes connections that have gone quiet, and gives up the nodes whose leases are over.
    pub fn check_liveness(&mut self) {
        let (interval, since_check) =
            (self.heartbeat_interval(), self.liveness.last_check.elapsed());
        if since_check < interval {
            return;
        } else if since_check > interval * HEARTBEATS_MISSED {
            // This process was stopped or starved, and has not been reading its sockets.
            self.liveness = Liveness::starting_now();
        }
        self.liveness.last_check = Instant::now();
        let (mut quiet, mut lost) = (Vec::new(), Vec::new());
        for (node, seconds) in self.cluster.leases() {
            let silence =
                self.liveness.heard.get(node).unwrap_or(&self.liveness.listening_since).elapsed();
            let lease = Duration::from_secs(seconds.into());
            quiet.extend(
                self.agents
                    .link_of(node)
                    .filter(|_| silence > lease / HEARTBEATS_PER_LEASE * HEARTBEATS_MISSED),
            );
            lost.extend((silence > lease + lease / 10 + FREEZING_TIME).then(|| node.clone()));
        }
        quiet.into_iter().for_each(|link| self.drop_agent(link));
        for node in lost {
            tracing::warn!(
                "node {node} has been silent for longer than its lease, and is given up"
            );
            self.cluster.node_lost(&node);
        }
    }
}
