//! Leases, which make it safe to give a silent node up.
//!
//! A node cannot tell a cut link from a dead controller, so it runs requeueable jobs only while it
//! holds a lease, and freezes them when that runs out. The caller measures silence, on a clock that
//! nobody sets, and calls [`Cluster::node_lost`] only after the node's lease must have ended. The
//! node's record always bounds the lease that it holds, so a restarted controller knows how long
//! that is.

use drover_model::{
    EventKind, Heartbeat, Hold, JobId, JobState, NodeName, Outage, OutageKind, Requeue, Timestamp,
};

use crate::{Cluster, NodeCommand};

/// The leases granted on the node's present connection, which may still be on their way to it.
#[derive(Default)]
pub(super) struct Grants {
    last_seconds: Option<u32>,
    /// The length of a lease that was longer than the one before, and its end on the node's clock.
    /// Until then, a heartbeat that tells of a shorter one may have crossed it.
    raised: (u32, u64),
}

impl Grants {
    /// Returns the longest lease that the node may hold once this grant is sent.
    fn add(&mut self, Heartbeat { clock, holds, .. }: Heartbeat, seconds: u32) -> u32 {
        let (longest, until) = if clock < self.raised.1 { self.raised } else { (0, 0) };
        if self.last_seconds.replace(seconds).or(holds).is_some_and(|last| last < seconds) {
            let ends = clock.saturating_add(u64::from(seconds) * 1000);
            self.raised = (longest.max(seconds), until.max(ends));
        }
        longest.max(seconds)
    }
}

impl Cluster {
    pub fn heartbeat(&mut self, name: &NodeName, heartbeat: Heartbeat) {
        let (Heartbeat { clock, holds, lapsed_millis }, seconds) = (heartbeat, self.settings.lease);
        let longest =
            self.nodes.get_mut(name).map_or(0, |node| node.grants.add(heartbeat, seconds));
        self.nodes.edit(name, &self.settings, |node| {
            node.lease = holds.or(node.lease).map(|held| held.max(longest))
        });
        self.outbox.command(name, NodeCommand::GrantLease { clock, seconds });
        let Some(node) = self.nodes.get_mut(name) else { return };
        let is_first = !std::mem::replace(&mut node.has_reported, true);
        if is_first || lapsed_millis > 0 {
            let since = self.now.minus_millis(lapsed_millis);
            for id in self.nodes.tenants_of(name) {
                self.credit_pause(id, name, since);
                self.jobs.rearm(id);
                self.checkpoints.unsettle(id);
            }
            self.scheduler.rouse();
        }
    }

    /// Several nodes, or one node twice, may report the same pause. It counts once.
    fn credit_pause(&mut self, id: JobId, node: &NodeName, since: Timestamp) {
        let JobState::Running(run) = &self.jobs[id].state else { return };
        let (now, until) = (self.now, run.suspended_since.unwrap_or(self.now));
        let millis = until.millis_since(since.max(run.frozen_until.unwrap_or(run.started)));
        if run.freezes_without_lease && millis > 0 {
            self.edit_run(id, |run| {
                (run.suspended_millis, run.frozen_until) =
                    (run.suspended_millis + millis, Some(now))
            });
            self.record(self.jobs[id].run_id(), EventKind::Paused { node: node.clone(), millis });
        }
    }

    /// For a controller that is stopping on purpose.
    pub fn lift_leases(&mut self) {
        let connected: Vec<NodeName> = self
            .nodes
            .iter()
            .filter(|node| node.responding)
            .map(|node| node.record.name.clone())
            .collect();
        for name in connected {
            self.nodes.edit(&name, &self.settings, |node| node.lease = None);
            self.outbox.command(&name, NodeCommand::LiftLease);
        }
    }

    /// Each node that has not been given up, with the seconds of silence that would allow it.
    pub fn leases(&self) -> impl Iterator<Item = (&NodeName, u32)> {
        let matters = |node: &&super::NodeState| {
            node.record.outage.is_none() || !node.tenants.is_empty() || node.responding
        };
        self.nodes.iter().filter(matters).map(|node| {
            (&node.record.name, node.record.lease.unwrap_or(0).max(self.settings.lease))
        })
    }

    /// The node has been silent for longer than its lease.
    pub fn node_lost(&mut self, name: &NodeName) {
        let had_lease = self.node(name).is_some_and(|node| node.lease.is_some());
        let outage = Outage {
            kind: OutageKind::Down,
            reason: "Not responding".into(),
            since: self.now,
            by: None,
            ends_on_return: true,
        };
        self.nodes.edit(name, &self.settings, |node| _ = node.outage.get_or_insert(outage));
        for id in self.nodes.tenants_of(name) {
            self.fail_on(id, name);
            self.jobs.edit(id, |job| {
                // It may still be running there, so only a person may start it again.
                if let JobState::Completing { run, requeue: Some(requeue), .. } = &mut job.state
                    && !(had_lease && run.freezes_without_lease)
                {
                    *requeue = Requeue { hold: requeue.hold.or(Some(Hold::Requeue)) };
                }
            });
        }
        self.lose_node(name);
    }

    /// Whether the job carried on without a node on which nothing proves that it has stopped.
    pub(crate) fn may_run_on_failed_node(&self, id: JobId) -> bool {
        let Some(run) = self.jobs[id].run() else { return false };
        run.failed_nodes.iter().filter_map(|name| self.nodes.get(name)).any(|node| {
            let is_clear = node.responding && node.stale_runs.iter().all(|stale| stale.job != id);
            !(is_clear || node.record.lease.is_some() && run.freezes_without_lease)
        })
    }

    pub(crate) fn awaits_news_of(&self, id: JobId) -> bool {
        let is_away = |name: &NodeName| {
            self.nodes
                .get(name)
                .is_some_and(|node| node.tenants.contains_key(&id) && !node.has_reported)
        };
        self.jobs[id].nodes().any(is_away)
    }
}
