//! Measuring each node's silence, on a clock that nobody sets.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use drover_core::Cluster;
use drover_model::{HEARTBEATS_MISSED, HEARTBEATS_PER_LEASE, NodeName};

/// Beyond a tenth of the lease, for clocks that run at different rates, freezing gets this long.
const FREEZING_TIME: Duration = Duration::from_secs(2);

pub struct Silence {
    heard: HashMap<NodeName, Instant>,
    /// Silence from before this may be the controller's own, and does not count.
    listening_since: Instant,
    last_check: Instant,
}

#[derive(Default)]
pub struct Overdue {
    /// Their connections are to be closed, if they have any.
    pub quiet: Vec<NodeName>,
    /// Their leases must be over, and they are to be given up after that.
    pub lost: Vec<NodeName>,
}

fn heartbeat_interval(cluster: &Cluster) -> Duration {
    Duration::from_secs(cluster.settings().lease.into()) / HEARTBEATS_PER_LEASE
}

impl Silence {
    pub fn starting_at(now: Instant) -> Self {
        Self { heard: HashMap::new(), listening_since: now, last_check: now }
    }

    pub fn hear(&mut self, node: &NodeName, now: Instant) {
        self.heard.insert(node.clone(), now);
    }

    pub fn of(&self, node: &NodeName, now: Instant) -> Duration {
        now - *self.heard.get(node).unwrap_or(&self.listening_since)
    }

    pub fn time_to_check(&self, cluster: &Cluster, now: Instant) -> Duration {
        heartbeat_interval(cluster).saturating_sub(now - self.last_check)
    }

    /// Finds nothing until it is time to check.
    pub fn check(&mut self, cluster: &Cluster, now: Instant) -> Overdue {
        let (interval, since_check) = (heartbeat_interval(cluster), now - self.last_check);
        let mut overdue = Overdue::default();
        if since_check < interval {
            return overdue;
        } else if since_check > interval * HEARTBEATS_MISSED {
            // This process was stopped or starved, and has not been reading its sockets.
            *self = Self::starting_at(now);
        }
        self.last_check = now;
        for (node, seconds) in cluster.leases() {
            let silence = self.of(node, now);
            let lease = Duration::from_secs(seconds.into());
            if silence > lease / HEARTBEATS_PER_LEASE * HEARTBEATS_MISSED {
                overdue.quiet.push(node.clone());
            }
            if silence > lease + lease / 10 + FREEZING_TIME {
                overdue.lost.push(node.clone());
            }
        }
        overdue
    }
}
