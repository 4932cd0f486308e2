//! What must hold after every step. Each message names the rule, and then the particulars.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::Cluster;
use drover_model::{
    Activity, Job, JobId, JobState, NetworkHolder, NetworkTable, NodeName, NodeShare, RunId,
    SaveMethod, StateCode, Step, StepId, StepKey,
};

use crate::mix::MEMORY_MB;
use crate::trace;
use crate::world::World;

fn holds(job: &Job, node: &NodeName) -> bool {
    match &job.state {
        JobState::Running(run) => {
            job.nodes().any(|own| own == node) && !run.failed_nodes.contains(node)
        }
        JobState::Completing { still_held, .. } => still_held.contains(node),
        JobState::Pending(_) | JobState::Finished { .. } => false,
    }
}

fn is_open(step: &Step, node: &NodeName) -> bool {
    step.parts.iter().any(|part| part.node == *node && part.result.is_none())
}

impl World {
    /// The store against the machines.
    pub fn check_machines(&self) {
        let mut running: Vec<RunId> = Vec::new();
        for (node, (machine, name)) in self.machines.iter().zip(&self.names).enumerate() {
            let is_given_up = |run| self.witness.given_up.contains_key(&(run, node));
            let is_held = |run| self.store.attempt(run).is_some_and(|job| holds(job, name));
            let is_open = |key| self.store.steps.get(&key).is_some_and(|step| is_open(step, name));
            for own in machine.busy() {
                let (step, run) = (own.step, own.step.run);
                let is_accounted_for = is_held(run) && is_open(step) || is_given_up(run);
                assert!(
                    is_accounted_for,
                    "CPUs were freed under a process: {} on {name}",
                    trace::step(step)
                );
                // With no supervisor nothing can freeze it, which the manual says.
                let is_stopped = own.is_killed || own.is_dead || machine.is_fenced(own, self.now);
                if !is_stopped && !self.witness.vouched_for.contains(&run) {
                    let twin = running.iter().find(|other| other.job == run.job && **other != run);
                    assert!(twin.is_none(), "two attempts of a job run at once: job {}", run.job);
                    running.push(run);
                }
            }
            for &holder @ NetworkHolder { run, step } in machine.tables.keys() {
                let is_leased =
                    step.map_or_else(|| is_held(run), |step| is_open(StepKey { run, step }));
                assert!(
                    is_leased || is_given_up(run),
                    "a window was freed under its table: {holder} on {name}"
                );
            }
            for &run in machine.sandboxes.keys() {
                assert!(
                    is_held(run) || is_given_up(run),
                    "a node was freed under a sandbox: {} on {name}",
                    trace::run(run)
                );
            }
        }
    }

    /// After each commit, a controller that started now would know all that this one does.
    pub fn check_that_all_is_stored(&self, cluster: &Cluster) {
        for job in cluster.jobs() {
            assert!(
                Some(job) == self.store.jobs.get(&job.id),
                "a change was not stored: job {}",
                job.id
            );
            let is_stored = cluster.checkpoints(job.id) == self.store.checkpoints.get(&job.id);
            assert!(is_stored, "a change was not stored: the checkpoints of job {}", job.id);
        }
        assert!(
            cluster.steps().eq(self.store.steps.values()),
            "a change was not stored: of a step"
        );
        for (name, stored) in &self.store.nodes {
            assert!(cluster.node(name) == Some(stored), "a change was not stored: {name}");
        }
    }

    /// The stored records against each other.
    pub fn check_records(&self, cluster: &Cluster) {
        self.check_jobs(cluster);
        self.check_shares(cluster);
        self.check_steps();
        self.check_windows(cluster);
        self.check_images();
    }

    fn check_jobs(&self, cluster: &Cluster) {
        let mut families: BTreeMap<JobId, (u32, u32)> = BTreeMap::new();
        for job in self.store.jobs.values() {
            let (tasks, started) = families.entry(job.family()).or_default();
            *tasks += job.array.as_ref().map_or(1, |part| part.tasks.len());
            if job.is_finished() {
                continue;
            }
            *started += u32::from(job.run().is_some());
            let throttle = job.array.as_ref().and_then(|part| part.throttle).unwrap_or(u32::MAX);
            assert!(*started <= throttle, "an array passed its throttle: {}", job.family());
            assert!(cluster.job(job.id).is_some(), "an unfinished job was forgotten: {}", job.id);
            let has_script = self.store.payloads.contains(&job.family());
            assert!(has_script, "an unfinished job lost its script: {}", job.id);
            let is_cancelled = self.witness.cancelled.contains(&job.family());
            assert!(
                !is_cancelled || job.ending().is_some(),
                "a cancelled job lives on: {}",
                job.id
            );
        }
        let stored = families.iter().map(|(id, (tasks, _))| (id, tasks));
        assert!(
            stored.eq(&self.witness.accepted),
            "a job or task was lost or made up: {families:?}"
        );
    }

    /// No CPU or memory has two owners, and the core counts just what the records say.
    fn check_shares(&self, cluster: &Cluster) {
        for status in cluster.node_statuses() {
            let name = &status.node.name;
            let (mut owned, mut busy, mut memory_mb) = (BTreeSet::new(), BTreeSet::new(), 0);
            for job in self.store.jobs.values().filter(|job| holds(job, name)) {
                let Some(share) = job.share_on(name) else { continue };
                let is_apart = self.witness.lenders.contains(&job.run_id())
                    || share.cpus.iter().all(|cpu| owned.insert(cpu));
                assert!(is_apart, "a CPU was given twice: on {name}");
                busy.extend(share.cpus.iter().filter(|_| job.code() != StateCode::Suspended));
                memory_mb += share.memory_mb;
            }
            assert!(memory_mb <= MEMORY_MB, "memory was given twice: on {name}");
            let counted = (status.allocated_cpus as usize, status.allocated_memory_mb);
            assert!(counted == (busy.len(), memory_mb), "a node's count has drifted: on {name}");
        }
    }

    fn check_steps(&self) {
        let mut busy = BTreeSet::new();
        for step in self.store.steps.values() {
            let (key, job) = (step.key, self.store.attempt(step.key.run));
            let ranks: BTreeSet<u32> =
                step.parts.iter().flat_map(|part| part.ranks.iter()).collect();
            assert!(ranks.into_iter().eq(0..step.task_count()), "a step's ranks have gaps: {key}");
            for part in step.parts.iter().filter(|part| part.result.is_none()) {
                let node = &part.node;
                assert!(
                    job.is_some_and(|job| holds(job, node)),
                    "a step is outside its job: {key} on {node}"
                );
                let shares = key.step == StepId::Batch || step.spec.overlap;
                let is_apart =
                    shares || part.cpus.iter().all(|cpu| busy.insert((key.run, &**node, cpu)));
                assert!(is_apart, "two steps share a CPU: {key} on {node}");
            }
        }
    }

    /// No table shares a window or a key with another, and the core's ledger says just what they do.
    fn check_windows(&self, cluster: &Cluster) {
        let (mut windows, mut keys) = (BTreeMap::new(), BTreeMap::new());
        let mut enter = |holder: NetworkHolder,
                         table: &NetworkTable,
                         holds: &dyn Fn(&NodeName) -> bool| {
            for member in table.members.iter().filter(|member| holds(&member.node)) {
                assert!(
                    *keys.entry(table.key).or_insert(holder) == holder,
                    "a key was leased twice: to {holder}"
                );
                for window in &member.windows {
                    let place =
                        (self.place_of(&member.node), window.adapter.name.clone(), window.number);
                    let is_free = window.number < self.settings.network.windows
                        && windows.insert(place, holder).is_none();
                    assert!(is_free, "a window was leased twice: to {holder} on {}", member.node);
                }
            }
        };
        for job in self.store.jobs.values().filter(|job| !job.is_finished()) {
            let Some(run) = job.run() else { continue };
            let asked = job.spec.resources.network.as_ref().and_then(|network| network.private());
            assert!(
                run.network.is_some() == asked.is_some(),
                "a job runs on the wrong network: {}",
                job.id
            );
            run.network
                .iter()
                .for_each(|table| enter(job.run_id().into(), table, &|node| holds(job, node)));
        }
        for step in self.store.steps.values() {
            step.network
                .iter()
                .for_each(|table| enter(step.key.into(), table, &|node| is_open(step, node)));
        }
        let mut ledger = BTreeMap::new();
        for status in cluster.switch_statuses() {
            let node = self.place_of(&status.node);
            ledger.extend(
                status
                    .leases
                    .into_iter()
                    .map(|own| ((node, own.window.adapter.name, own.window.number), own.holder)),
            );
        }
        assert!(ledger == windows, "the ledger of windows has drifted: {ledger:?} for {windows:?}");
    }

    /// Each checkpoint on record can be restored.
    pub fn check_images(&self) {
        for (id, record) in self.store.checkpoints.iter().filter(|(_, own)| !own.is_orphan()) {
            let job = &self.store.jobs[id];
            let is_running = job.code() == StateCode::Running;
            assert!(
                record.activity.is_none() || is_running,
                "a job that does not run is being saved or restored: {id}"
            );
            assert!(
                job.resumption.is_some() != record.images.is_empty(),
                "a job disagrees with its checkpoints: {id}"
            );
            for image in
                record.images.iter().filter(|_| job.save_method() == Some(SaveMethod::Transparent))
            {
                let (number, on_disk) = (image.number, self.images.get(&(*id, image.number)));
                let on_disk = on_disk.filter(|own| own.is_sealed);
                for NodeShare { node, .. } in &image.allocation {
                    let part = on_disk.and_then(|own| own.parts.get(&self.place_of(node)));
                    let Some(part) = part.filter(|part| part.is_flushed) else {
                        panic!(
                            "a checkpoint is not on the disk: {number} of job {id}, from {node}"
                        );
                    };
                    assert!(
                        part.is_consistent,
                        "a job ran while it was dumped: {number} of job {id}"
                    );
                    let mut steps = image.steps.iter().filter(|step| is_open(step, node));
                    let has_all = steps.all(|step| part.steps.contains(&step.key.step));
                    assert!(
                        has_all,
                        "a checkpoint lacks a step: {number} of job {id}, from {node}"
                    );
                }
            }
            if let (Some(Activity::Restoring(_)), Some(image)) =
                (&record.activity, record.images.last())
            {
                let suits = |(old, new): (&NodeShare, &NodeShare)| {
                    old.tasks == new.tasks && old.cpus.len() <= new.cpus.len()
                };
                let is_alike = image.allocation.len() == job.allocation().len()
                    && image.allocation.iter().zip(job.allocation()).all(suits);
                assert!(is_alike, "a job is restored in another shape: {id}");
            }
        }
    }
}
