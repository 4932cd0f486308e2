//! A save, from its first order to what follows it.

use drover_model::{
    Activity, CheckpointError, Checkpoints, EventKind, Exit, Hold, Image, IndexSet, JobId,
    NodeName, Outcome, Phase, Progression, Requeue, Save, SaveCause, SaveMethod, SaveSequel,
    SaveVerdict, StepId, StepKey, Timestamp,
};

use super::keep_gravest;
use crate::{CheckpointCommand, Cluster};

/// The one before the latest is there to fall back on, should the latest prove damaged.
const IMAGES_KEPT: usize = 2;
/// Enough for each command that waits for a save to find its own.
const VERDICTS_KEPT: usize = 16;

impl Cluster {
    /// Returns the save's number.
    pub(super) fn begin_save(
        &mut self,
        id: JobId,
        cause: SaveCause,
        sequel: SaveSequel,
        step: Option<StepId>,
        deadline: Option<Timestamp>,
    ) -> u32 {
        let number = self.open_save(id, cause, sequel, step, deadline);
        self.order_phase(id);
        number
    }

    /// As `begin_save`, with no order given.
    pub(super) fn open_save(
        &mut self,
        id: JobId,
        cause: SaveCause,
        sequel: SaveSequel,
        step: Option<StepId>,
        deadline: Option<Timestamp>,
    ) -> u32 {
        let (job, started) = (&self.jobs[id], self.now);
        let (phase, tasks, directory) = match job.save_method() {
            Some(SaveMethod::Signal { batch_only, .. }) => {
                (Phase::Signal, self.tasks_to_ask(job.run_id(), step, batch_only), None)
            }
            _ => (Phase::Freeze, Vec::new(), self.settings.checkpoint_dir.as_ref()),
        };
        let directory = directory
            .zip(job.checkpoint_name())
            .map(|(parent, name)| [parent, &b"/"[..], name.as_bytes()].concat().into());
        let awaited = self.every_position(id);
        self.checkpoints.edit(id, |record| {
            record.directory = record.directory.take().or(directory);
            record.last_number = record.last_number.saturating_add(1);
            let progress =
                Progression { number: record.last_number, started, phase, awaited, error: None };
            let save = Save { progress, cause, sequel, step, deadline, tasks, image: None };
            record.activity = Some(Activity::Saving(Box::new(save)));
            record.last_number
        })
    }

    pub(super) fn every_position(&self, id: JobId) -> IndexSet {
        (0..self.jobs[id].allocation().len() as u32).collect()
    }

    /// Everyone has answered in the present phase.
    pub(super) fn advance_save(&mut self, id: JobId) {
        let Some(save) = self.checkpoints.get(id).and_then(Checkpoints::save) else { return };
        if let Some(error) = save.progress.error.clone() {
            return self.fail_save(id, error);
        }
        let (number, runs_on) = (save.progress.number, save.sequel == SaveSequel::Continue);
        let (phase, awaited) = match save.progress.phase {
            Phase::Freeze => (Phase::Dump, self.every_position(id)),
            Phase::Dump => {
                let image = self.picture(id, number, true);
                self.checkpoints.edit_save(id, |save| save.image = Some(image));
                if runs_on {
                    self.thaw(id, number);
                }
                (Phase::Flush, self.every_position(id))
            }
            Phase::Flush => (Phase::Seal, IndexSet::single(0)),
            _ => return self.complete_save(id),
        };
        self.checkpoints
            .edit_progress(id, |progress| (progress.phase, progress.awaited) = (phase, awaited));
        self.order_phase(id);
    }

    /// What the controller knows of the job as it stands.
    fn picture(&self, id: JobId, number: u32, with_processes: bool) -> Image {
        let job = &self.jobs[id];
        let mut image = Image {
            number,
            run: job.run_id(),
            taken: self.now,
            millis: 0,
            bytes: 0,
            allocation: job.allocation().to_vec(),
            names: Vec::new(),
            steps: Vec::new(),
            steps_started: 0,
            derived_exit: Exit::SUCCESS,
            step_requests: Vec::new(),
        };
        if let (true, Some(run), Some(record)) = (with_processes, job.run(), self.checkpoints(id)) {
            image.names = job.nodes().map(|node| job.inner_name(node).clone()).collect();
            image.steps = self.steps.of_run(image.run).cloned().collect();
            (image.steps_started, image.derived_exit) = (run.steps_started, run.derived_exit);
            image.step_requests.clone_from(&record.step_requests);
        }
        image
    }

    fn thaw(&mut self, id: JobId, number: u32) {
        let nodes: Vec<NodeName> = self.jobs[id].nodes().cloned().collect();
        nodes.iter().for_each(|node| self.order(id, node, number, CheckpointCommand::Continue));
    }

    /// The job runs on, and its earlier checkpoints stay whole.
    pub(super) fn fail_save(&mut self, id: JobId, mut error: CheckpointError) {
        let Some(save) = self.checkpoints.get(id).and_then(Checkpoints::save) else { return };
        let (mut gravest, number) = (save.progress.error.clone(), save.progress.number);
        keep_gravest(&mut gravest, Some(error.clone()));
        error = gravest.unwrap_or(error);
        if self.is_held_still(id) {
            self.thaw(id, number);
        }
        let (run, save) = (self.jobs[id].run_id(), self.close_save(id, Some(error.clone())));
        if let Some(cause @ (SaveCause::TimeLimit | SaveCause::Eviction)) =
            save.map(|save| save.cause)
        {
            self.plan_retry(id, cause, &error);
        }
        self.record(run, EventKind::SaveFailed { number, error });
        self.prune(id);
    }

    fn close_save(&mut self, id: JobId, error: Option<CheckpointError>) -> Option<Save> {
        let (run, ended) = (self.jobs[id].run_id(), self.now);
        self.jobs.rearm(id);
        self.checkpoints.edit(id, |record| {
            let Some(Activity::Saving(save)) = record.activity.take() else { return None };
            let (number, step, cause) = (save.progress.number, save.step, save.cause);
            record.verdicts.push(SaveVerdict { number, run, step, cause, ended, error });
            record.verdicts.drain(..record.verdicts.len().saturating_sub(VERDICTS_KEPT));
            record.period_start = ended;
            Some(*save)
        })
    }

    pub(super) fn complete_save(&mut self, id: JobId) {
        let Some(save) = self.close_save(id, None) else { return };
        let (run, number) = (self.jobs[id].run_id(), save.progress.number);
        let mut image = save.image.unwrap_or_else(|| self.picture(id, number, false));
        image.millis = self.now.millis_since(save.progress.started);
        let evicted = self.checkpoints.edit(id, |record| {
            record.images.push(image);
            record.images.drain(..record.images.len().saturating_sub(IMAGES_KEPT));
            let evicted = record.eviction.as_ref().map(|eviction| eviction.saved.clone());
            record.restarts += u32::from(save.sequel == SaveSequel::CarryOn && evicted.is_none());
            record.retry_at = None;
            evicted
        });
        self.follow_latest_image(id);
        self.record(run, EventKind::Saved { number });
        self.prune(id);
        if save.sequel == SaveSequel::CarryOn && evicted.is_none() {
            self.edit_run(id, |run| run.has_had_its_turn = true);
        }
        let hold = match (save.sequel, save.step) {
            (SaveSequel::Continue, _) => return,
            (SaveSequel::Vacate { by_uid }, Some(step)) => {
                return self.stop_step(StepKey { run, step }, Outcome::Cancelled { by_uid });
            }
            (SaveSequel::Vacate { .. }, None) => Some(Hold::User),
            (SaveSequel::Requeue { .. } | SaveSequel::CarryOn, _) => None,
            (SaveSequel::Move { to, away }, _) => {
                self.jobs.edit(id, |job| super::operate::redirect(job, to, away));
                None
            }
        };
        self.end(id, evicted.unwrap_or(Outcome::Requeued), Exit::SUCCESS, Some(Requeue { hold }));
    }

    /// Has some node remove every image that the record does not list.
    pub(super) fn prune(&mut self, id: JobId) {
        let Some(record) = self.checkpoints.get(id).filter(|record| record.directory.is_some())
        else {
            return;
        };
        let (number, keep) =
            (record.last_number, record.images.iter().map(|image| image.number).collect());
        let Some(node) = self.node_for_images(Some(id)) else {
            self.checkpoints.unpruned.insert(id);
            return;
        };
        self.order(id, &node, number, CheckpointCommand::Prune { keep });
        self.checkpoints.pruners.insert(id, node);
    }

    pub(crate) fn repeat_prunings(&mut self) {
        if self.checkpoints.unpruned.is_empty() || self.node_for_images(None).is_none() {
            return;
        }
        for id in std::mem::take(&mut self.checkpoints.unpruned) {
            // The image of a save under way is not listed yet, and its end prunes anyway.
            let is_at_rest = self.checkpoints.get(id).and_then(Checkpoints::save).is_none();
            if is_at_rest && self.job(id).is_some() {
                self.prune(id);
            }
        }
    }

    /// One of the job's own, if it has any that respond.
    pub(super) fn node_for_images(&self, id: Option<JobId>) -> Option<NodeName> {
        let own = id.into_iter().flat_map(|id| self.jobs[id].nodes());
        own.filter_map(|name| self.nodes.get(name))
            .chain(self.nodes.iter())
            .find(|node| node.responding && node.record.facts.checkpoint_obstacle.is_none())
            .map(|node| node.record.name.clone())
    }
}
