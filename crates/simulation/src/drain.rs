//! Once the faults stop, every job ends, every node takes work, and nothing is left behind.

use drover_model::{
    CHECKPOINT_KEPT_SECONDS, Exclusive, Job, JobAction, JobKind, JobSpec, NodeChange, NodeCount,
    Outcome, Resources, StateCode, WaitReason,
};

use crate::calls::Request;
use crate::trace::{self, trace};
use crate::world::{Event, World};

/// How many leases the jobs may take to end, one after another if need be.
const PATIENCE: u64 = 500;
const PROBE_UID: u32 = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Storm,
    Draining,
    /// One last job needs all of every node.
    Probing,
    /// The clock has been put forward past every time for which anything is kept.
    Forgetting,
    Over,
}

impl World {
    pub fn calm(&mut self) {
        trace!(self, "world", "the faults stop");
        self.stage = Stage::Draining;
        // Whatever waits for a time that the clock has already shown need not wait for hours.
        self.leaders_clock.error = self.most_error;
        self.leader.iter_mut().for_each(|leader| leader.fate = None);
        self.start_controller();
        for node in 0..self.mix.nodes {
            self.agents[node].iter_mut().for_each(|agent| agent.is_doomed = false);
            self.machines[node].spool_is_full_until = 0;
            self.mend(node);
            self.boot(node);
            self.start_agent(node);
        }
        self.after(self.mix.lease / 4, Event::Tend);
    }

    /// Does what is for people to do, and moves on when the stage is complete.
    pub fn tend(&mut self) {
        self.after(self.mix.lease / 4, Event::Tend);
        self.remove_obstacles();
        if let Some(leftover) = self.leftover() {
            let has_time = self.now < self.mix.storm_ends + PATIENCE * self.mix.lease;
            return assert!(has_time, "{leftover}");
        }
        self.stage = match self.stage {
            Stage::Storm | Stage::Draining => {
                let nodes = Some(NodeCount::exactly(self.mix.nodes as u32));
                let resources =
                    Resources { nodes, exclusive: Some(Exclusive::Node), ..Resources::default() };
                let spec = Box::new(JobSpec { resources, ..JobSpec::default() });
                self.call(Request::Submit { uid: PROBE_UID, spec, array: None });
                Stage::Probing
            }
            Stage::Probing => {
                let probe = self.store.jobs.values().find(|job| job.owner.uid == PROBE_UID);
                let outcome = probe.and_then(|job| job.ending()).map(|ending| &ending.outcome);
                let has_run = matches!(outcome, Some(Outcome::Completed | Outcome::Failed));
                assert!(has_run, "the cluster cannot run a job on every node: {outcome:?}");
                self.leaders_clock.error += 2000 * CHECKPOINT_KEPT_SECONDS as i64;
                Stage::Forgetting
            }
            Stage::Forgetting | Stage::Over => Stage::Over,
        };
        trace!(self, "world", "{:?}", self.stage);
    }

    fn remove_obstacles(&mut self) {
        let mut requests = Vec::new();
        for (name, node) in &self.store.nodes {
            if node.outage.as_ref().is_some_and(|outage| outage.by.is_some()) {
                requests.push(Request::ChangeNode(self.place_of(name), NodeChange::Resume));
            }
        }
        for job in self.store.jobs.values() {
            let is_preempted =
                job.run().is_some_and(|run| run.preemption.is_some_and(|own| own.is_carried_out));
            requests.push(match job.code() {
                StateCode::Pending if job.waiting().is_some_and(|own| own.hold.is_some()) => {
                    Request::Act(job.reference(), JobAction::Release)
                }
                // Its owner sent it away from the only nodes that its present request fits.
                StateCode::Pending if self.has_nowhere_to_go(job) => {
                    Request::Act(job.reference(), JobAction::Cancel)
                }
                StateCode::Suspended if !is_preempted => {
                    Request::Act(job.reference(), JobAction::Resume)
                }
                StateCode::Running if job.spec.kind == JobKind::Attended => {
                    Request::Release(job.id)
                }
                _ => continue,
            });
        }
        requests.into_iter().for_each(|request| self.call(request));
    }

    fn has_nowhere_to_go(&self, job: &Job) -> bool {
        let is_steered =
            job.resumption.as_ref().is_some_and(|own| own.avoid.len() + own.only.len() > 0);
        is_steered && self.reason_of(job) == Some(WaitReason::BadConstraints)
    }

    fn reason_of(&self, job: &Job) -> Option<WaitReason> {
        let job = self.leader.as_ref()?.cluster.with_reason(job.clone());
        job.waiting().map(|waiting| waiting.reason.clone())
    }

    fn leftover(&self) -> Option<String> {
        let awake = self.leader.as_ref().filter(|leader| leader.asleep_until < self.now);
        let Some(cluster) = awake.map(|leader| &leader.cluster) else {
            return Some("no controller leads: none".to_owned());
        };
        let unfinished = self.store.jobs.values().filter(|job| !job.is_finished());
        // One that has nodes is the likelier cause.
        if let Some(job) =
            unfinished.min_by_key(|job| (job.ending().is_none(), job.run().is_none()))
        {
            let rule = format!("a job stays {}", job.code().name());
            let is_last = self.now >= self.mix.storm_ends + PATIENCE * self.mix.lease;
            return Some(if is_last {
                let (reason, resources) = (self.reason_of(job), &job.spec.resources);
                format!("{rule}: {}, {reason:?}, {resources:?}", trace::job(job))
            } else {
                rule
            });
        }
        for (node, status) in cluster.node_statuses().enumerate() {
            let (machine, name) = (&self.machines[node], &status.node.name);
            let is_awake = self.agents[node]
                .as_ref()
                .is_some_and(|own| own.is_welcome && own.asleep_until < self.now);
            let troubles = [
                (
                    !status.responding || !is_awake || status.node.outage.is_some(),
                    "stays out of service",
                ),
                (status.allocated_cpus > 0 || status.allocated_memory_mb > 0, "stays allocated"),
                (!machine.supervisors.is_empty(), "keeps a process"),
                (!machine.tables.is_empty(), "keeps a table"),
                (!machine.sandboxes.is_empty(), "keeps a sandbox"),
                (
                    !machine.ledger.runs.is_empty() || !machine.ledger.steps.is_empty(),
                    "keeps a ledger entry",
                ),
            ];
            if let Some((_, trouble)) = troubles.into_iter().find(|(is_so, _)| *is_so) {
                return Some(format!("a node {trouble}: {name}"));
            }
        }
        let has_image =
            self.images.values().flat_map(|image| image.parts.values()).any(|part| !part.is_stray);
        let troubles = [
            (self.store.nodes.len() < self.mix.nodes, "a node never joined: none"),
            (
                self.stage == Stage::Forgetting && cluster.jobs().next().is_some(),
                "the core keeps a job: for ever",
            ),
            (
                self.stage == Stage::Forgetting && !self.store.payloads.is_empty(),
                "the store keeps a script: for ever",
            ),
            (
                self.stage == Stage::Forgetting && !self.store.checkpoints.is_empty(),
                "the store keeps a checkpoint: for ever",
            ),
            (self.stage == Stage::Forgetting && has_image, "an image stays on the disk: for ever"),
        ];
        troubles.into_iter().find(|(is_so, _)| *is_so).map(|(_, trouble)| trouble.to_owned())
    }
}
