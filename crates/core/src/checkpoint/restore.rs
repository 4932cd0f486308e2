//! An attempt that starts from a checkpoint.

use std::collections::BTreeSet;

use drover_model::{
    Activity, CheckpointError, EventKind, Exit, Hold, Image, IndexSet, Job, JobId,
    NodeDistribution, NodeName, Outcome, Phase, Progression, RequestToken, Requeue, Resumption,
    SaveMethod, Shared, Step, StepId, StepKey, StepPart, StepSpec, TimeLimit, Timestamp,
};

use crate::Cluster;

/// How many requests of steps that have ended are remembered: their `srun` may not have heard.
const ENDED_STEP_REQUESTS: usize = 64;

impl Cluster {
    /// Makes the job's next start depend on its latest image, or on none.
    pub(super) fn follow_latest_image(&mut self, id: JobId) {
        let image = self.checkpoints.get(id).and_then(|record| record.images.last());
        self.jobs.edit(id, |job| {
            let earlier = job.resumption.as_deref().cloned().unwrap_or_default();
            job.resumption = image.map(|image| {
                let has_processes = !image.names.is_empty();
                let layout = if has_processes { image.allocation.clone() } else { Vec::new() };
                Shared::new(Resumption { layout, names: image.names.clone(), ..earlier })
            });
        });
    }

    /// The finished attempt is about to be followed by another.
    pub(crate) fn prepare_next_attempt(&mut self, id: JobId) {
        if self.checkpoints.get(id).is_none() {
            // A job that is called back from the history may have outlived its images.
            if self.jobs[id].resumption.is_some() {
                self.follow_latest_image(id);
            }
            return;
        }
        // Whoever requeues a job that has done its work wants it done again.
        let starts_over =
            self.jobs[id].ending().is_some_and(|ending| ending.outcome == Outcome::Completed);
        self.checkpoints.edit(id, |record| {
            record.disabled.clear();
            (record.limit_tried, record.retry_at) = (None, None);
            if starts_over {
                record.images.clear();
                record.restarts = 0;
            }
        });
        self.jobs.edit(id, |job| {
            let saved = job.resumption.iter_mut();
            saved.for_each(|saved| saved.make_mut().outlasts_cancelling = false);
        });
        if starts_over {
            self.follow_latest_image(id);
            self.prune(id);
        }
    }

    /// How many attempts have been made since the job was last saved.
    pub(crate) fn attempts_since_saved(&self, job: &Job) -> u32 {
        let image = self.checkpoints.get(job.id).and_then(|record| record.images.last());
        job.attempt.saturating_sub(image.map_or(0, |image| image.run.attempt))
    }

    /// The job has just been given nodes. Returns whether its steps come from an image.
    pub(crate) fn start_from_checkpoint(&mut self, id: JobId) -> bool {
        let (Some(method), now) = (self.jobs[id].save_method(), self.now) else { return false };
        self.jobs.edit(id, |job| {
            if let Some(resumption) = job.resumption.as_mut().map(Shared::make_mut) {
                (resumption.only, resumption.avoid) = (Vec::new(), Vec::new());
            }
        });
        let awaited = self.every_position(id);
        let image = self.checkpoints.edit(id, |record| {
            (record.period_start, record.restore_error) = (now, None);
            record.step_requests.clear();
            let image = record.images.last().filter(|_| method == SaveMethod::Transparent)?;
            record.step_requests.clone_from(&image.step_requests);
            let (number, phase) = (image.number, Phase::Restore);
            let progress = Progression { number, started: now, phase, awaited, error: None };
            record.activity = Some(Activity::Restoring(progress));
            Some(image.clone())
        });
        let Some(image) = image else { return false };
        self.edit_run(id, |run| {
            (run.steps_started, run.derived_exit) = (image.steps_started, image.derived_exit);
            let members = run.network.iter_mut().flat_map(|table| &mut table.make_mut().members);
            members
                .zip(&image.names)
                .for_each(|(member, name)| member.host_name = name.to_string());
        });
        for step in &image.steps {
            self.steps.put(carried_over(step, &image, &self.jobs[id], now));
        }
        self.order_phase(id);
        true
    }

    /// Every node has answered in the present phase.
    pub(super) fn advance_restore(&mut self, id: JobId) {
        match self.progress(id).map(|progress| (progress.phase, progress.error.clone())) {
            Some((_, Some(error))) => self.fail_restore(id, error),
            Some((Phase::Restore, None)) => {
                let awaited = self.every_position(id);
                self.checkpoints.edit_progress(id, |progress| {
                    (progress.phase, progress.awaited) = (Phase::Resume, awaited)
                });
                let run = self.jobs[id].run_id();
                for node in self.jobs[id].nodes().cloned().collect::<Vec<_>>() {
                    self.repeat_step_orders(run, &node, &BTreeSet::new());
                }
                self.order_phase(id);
            }
            _ => self.finish_restore(id),
        }
    }

    pub(super) fn finish_restore(&mut self, id: JobId) {
        let (run, now) = (self.jobs[id].run_id(), self.now);
        let finished = self.checkpoints.edit(id, |record| {
            record.period_start = now;
            Some((record.activity.take()?.progress().started, record.images.last()?.clone()))
        });
        let Some((started, image)) = finished else { return };
        // Were this charged to the limit, a job with a short one might never get to work.
        self.edit_run(id, |run| {
            run.suspended_millis = run.suspended_millis.max(now.millis_since(started))
        });
        self.record(run, EventKind::Restored { number: image.number });
        for Step { key, stopping, .. } in image.steps {
            stopping.into_iter().for_each(|why| self.stop_step(StepKey { run, ..key }, why));
        }
    }

    /// The job is never started over: it is held, unless it was only a daemon that failed it.
    pub(super) fn fail_restore(&mut self, id: JobId, error: CheckpointError) {
        let Some(number) = self.progress(id).map(|progress| progress.number) else { return };
        let job = &self.jobs[id];
        let Some(node) = error.node.as_ref().or(job.nodes().next()).cloned() else { return };
        self.record(job.run_id(), EventKind::RestoreFailed { number, error: error.clone() });
        if error.fault == drover_model::Fault::Interrupted {
            return self.fail_on(id, &node);
        }
        let problem = format!("cannot restore checkpoint {number}: {}", error.cause);
        self.checkpoints
            .edit(id, |record| (record.activity, record.restore_error) = (None, Some(error)));
        let requeue = Requeue { hold: Some(Hold::Requeue) };
        self.end(id, Outcome::LaunchFailed { node, problem }, Exit::Code(1), Some(requeue));
    }

    /// Returns whether the job's record keeps the request, in place of an ordinary receipt, which
    /// would outlive a rollback and not outlive a long wait.
    pub fn note_step_request(&mut self, request: RequestToken, key: StepKey) -> bool {
        let job = self.attempt(key.run);
        if job.and_then(Job::save_method) != Some(SaveMethod::Transparent) {
            return false;
        }
        let is_running = |step| self.steps.get(StepKey { step, ..key }).is_some();
        self.checkpoints.edit(key.run.job, |record| {
            let requests = &mut record.step_requests;
            requests.push((request, key.step));
            let old = requests.len().saturating_sub(ENDED_STEP_REQUESTS);
            requests.extract_if(..old, |(_, step)| !is_running(*step)).for_each(drop);
        });
        true
    }

    /// The step that this request has started already.
    pub fn step_of_request(&self, job: &Job, request: RequestToken) -> Option<StepId> {
        let requests = &self.checkpoints.get(job.id)?.step_requests;
        requests.iter().find(|(known, _)| *known == request).map(|&(_, step)| step)
    }
}

/// The saved step on the job's new nodes and CPUs, with what is left of its time.
fn carried_over(step: &Step, image: &Image, job: &Job, now: Timestamp) -> Step {
    let part = |part: &StepPart| {
        let position =
            image.allocation.binary_search_by(|share| share.node.cmp(&part.node)).ok()?;
        let (old, new) = (&image.allocation[position], job.allocation().get(position)?);
        let pairs = old.cpus.iter().zip(new.cpus.iter());
        let cpus: IndexSet =
            pairs.filter(|(old, _)| part.cpus.contains(*old)).map(|(_, new)| new).collect();
        Some(StepPart { node: new.node.clone(), cpus, ..part.clone() })
    };
    let mut carried = Step {
        key: StepKey { run: job.run_id(), ..step.key },
        started: now,
        parts: step.parts.iter().filter_map(part).collect(),
        stopping: None,
        ..step.clone()
    };
    if let TimeLimit::Seconds(limit) = step.spec.time_limit {
        let left = limit.saturating_sub(image.taken.seconds_since(step.started));
        carried.spec.make_mut().time_limit = TimeLimit::Seconds(left.max(1));
    }
    carried
}

/// A restored job's `srun` names nodes as the job first knew them. None if this one need not be
/// changed.
pub(crate) fn with_present_names(job: &Job, spec: &StepSpec) -> Option<StepSpec> {
    let known = &job.resumption.as_ref()?.names;
    let mut spec = spec.clone();
    let resources = &mut spec.resources;
    let hosts = match resources.distribution.as_mut().map(|distribution| &mut distribution.nodes) {
        Some(NodeDistribution::Arbitrary(hosts)) => hosts.as_mut_slice(),
        _ => &mut [],
    };
    let present = |name: &NodeName| job.allocation().get(known.binary_search(name).ok()?);
    // Any other name shows that the caller is outside, and means the nodes as they are.
    for name in
        resources.required_nodes.iter_mut().chain(&mut resources.excluded_nodes).chain(hosts)
    {
        *name = present(name)?.node.clone();
    }
    Some(spec)
}
