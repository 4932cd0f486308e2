//! The checkpoint coordinator: a state machine beside each job's, with a stored record of its own.
//!
//! A job has at most one save or restore under way, and only while it runs. A save is complete
//! only when every node has answered every phase without an error; only then may the job be ended
//! for it, or an earlier image be removed. A restore is the start of a new attempt, which exists
//! only once the nodes of the one before are clear or fenced.

mod admit;
mod alarms;
mod application;
mod evict;
mod neighbours;
mod operate;
mod orphans;
mod restore;
mod save;
mod table;

pub(crate) use restore::with_present_names;
pub(crate) use table::CheckpointTable;

use drover_model::{
    Activity, Bytes, CheckpointError, Checkpoints, Fault, JobId, JobState, NodeName, Outcome,
    PartProblem, PartResult, Phase, Progression, RunId, SaveMethod, SaveSequel, StepId, StepKey,
};

use crate::{CheckpointCommand, Cluster, NodeCommand};

impl Cluster {
    pub fn checkpoints(&self, id: JobId) -> Option<&Checkpoints> {
        self.checkpoints.get(id)
    }

    /// A node's answer in a phase. One that is not awaited, such as the answer to an earlier save,
    /// changes nothing.
    pub fn checkpoint_answered(
        &mut self,
        node: &NodeName,
        run: RunId,
        (number, phase): (u32, Phase),
        result: Result<u64, CheckpointError>,
    ) {
        let id = run.job;
        let is_current = self.attempt(run).is_some()
            && self.progress(id).is_some_and(|now| (now.number, now.phase) == (number, phase));
        let Some(position) = is_current.then(|| self.awaited_position(id, node)).flatten() else {
            return;
        };
        let (bytes, error) = match result {
            Ok(bytes) => (bytes, None),
            Err(error) => (0, Some(CheckpointError { node: Some(node.clone()), ..error })),
        };
        if phase == Phase::Signal {
            return error.into_iter().for_each(|error| self.fail_save(id, error));
        }
        self.checkpoints.edit_progress(id, |progress| {
            progress.awaited.remove(position);
            keep_gravest(&mut progress.error, error);
        });
        self.checkpoints.edit_save(id, |save| {
            save.image.iter_mut().for_each(|image| image.bytes = image.bytes.saturating_add(bytes))
        });
        if self.progress(id).is_some_and(|progress| progress.awaited.is_empty()) {
            match phase {
                Phase::Restore | Phase::Resume => self.advance_restore(id),
                _ => self.advance_save(id),
            }
        }
    }

    /// Whether the job's processes stand still for a save or a restore, or are about to.
    pub fn is_held_still(&self, id: JobId) -> bool {
        match self.checkpoints.get(id).and_then(|record| record.activity.as_ref()) {
            None => false,
            Some(Activity::Restoring(_)) => true,
            Some(Activity::Saving(save)) => match save.progress.phase {
                Phase::Freeze | Phase::Dump => true,
                Phase::Signal => false,
                _ => save.sequel != SaveSequel::Continue,
            },
        }
    }

    pub(crate) fn progress(&self, id: JobId) -> Option<&Progression> {
        self.checkpoints.get(id)?.activity.as_ref().map(Activity::progress)
    }

    fn awaited_position(&self, id: JobId, node: &NodeName) -> Option<u32> {
        let position = self.jobs[id].position_of(node)? as u32;
        self.progress(id)?.awaited.contains(position).then_some(position)
    }

    /// Gives the phase's order to each node of which an answer is awaited.
    fn order_phase(&mut self, id: JobId) {
        let nodes: Vec<NodeName> = self.jobs[id].nodes().cloned().collect();
        let others = self.outputs_to_spare(id);
        nodes.iter().for_each(|node| self.order_phase_of(id, node, &others));
    }

    fn order_phase_of(&mut self, id: JobId, node: &NodeName, others_outputs: &[Bytes]) {
        let (Some(record), Some(&Progression { number, phase, .. }), Some(_)) =
            (self.checkpoints.get(id), self.progress(id), self.awaited_position(id, node))
        else {
            return;
        };
        let job = || Box::new(self.jobs[id].clone());
        let command = match phase {
            Phase::Freeze => Some(CheckpointCommand::Freeze(job())),
            Phase::Dump => Some(CheckpointCommand::Dump),
            Phase::Flush => Some(CheckpointCommand::Flush),
            Phase::Seal => record
                .save()
                .and_then(|save| save.image.clone())
                .map(|image| CheckpointCommand::Seal(Box::new(image))),
            Phase::Signal => self.signal_command(id, node),
            Phase::Restore => record.images.last().map(|image| CheckpointCommand::Restore {
                job: job(),
                saved: image.run,
                others_outputs: others_outputs.to_vec(),
            }),
            Phase::Resume => Some(CheckpointCommand::Resume),
        };
        command.into_iter().for_each(|command| self.order(id, node, number, command));
    }

    fn order(&mut self, id: JobId, node: &NodeName, number: u32, command: CheckpointCommand) {
        let directory = self.checkpoints.get(id).and_then(|record| record.directory.clone());
        let (run, directory) = (self.jobs[id].run_id(), directory.unwrap_or_default());
        self.outbox.command(node, NodeCommand::Checkpoint { run, number, directory, command });
    }

    /// For a node of a running job that has connected again.
    pub(crate) fn repeat_checkpoint_orders(&mut self, id: JobId, node: &NodeName) {
        let Some(number) = self.checkpoints.get(id).map(|record| record.last_number) else {
            return;
        };
        let is_transparent = self.jobs[id].save_method() == Some(SaveMethod::Transparent);
        if is_transparent && number > 0 && !self.is_held_still(id) {
            self.order(id, node, number, CheckpointCommand::Continue);
        }
        self.order_phase_of(id, node, &self.outputs_to_spare(id));
    }

    /// The running job is about to end, whatever it was doing.
    pub(crate) fn interrupt_checkpointing(&mut self, id: JobId, outcome: &Outcome) {
        if self.is_being_evicted(id) {
            self.checkpoints.edit(id, |record| record.eviction = None);
        }
        let error = match outcome {
            Outcome::NodeFailed { node } => CheckpointError {
                node: Some(node.clone()),
                ..Fault::NodeLost.because("the node failed")
            },
            _ => Fault::Interrupted.because("the job ended before the save was complete"),
        };
        match self.checkpoints.get(id).and_then(|record| record.activity.as_ref()) {
            Some(Activity::Saving(_)) => self.fail_save(id, error),
            // It ran to its end before the last node could say that it had resumed.
            Some(Activity::Restoring(Progression { phase: Phase::Resume, .. }))
                if matches!(outcome, Outcome::Completed | Outcome::Failed) =>
            {
                self.finish_restore(id)
            }
            Some(Activity::Restoring(_)) => {
                self.checkpoints.edit(id, |record| record.activity = None)
            }
            None => {}
        }
    }

    /// A node has reported the end of its part of a step, which is yet to be recorded.
    pub(crate) fn note_part_end(&mut self, node: &NodeName, key: StepKey, result: &PartResult) {
        let id = key.run.job;
        if self.checkpoints.get(id).is_none() {
            return;
        }
        let is_open = self.steps.get(key).is_some_and(|step| {
            step.parts.iter().any(|part| part.node == *node && part.result.is_none())
        });
        if !is_open || !matches!(self.jobs[id].state, JobState::Running(_)) {
            return;
        }
        let at_node = |error| CheckpointError { node: Some(node.clone()), ..error };
        match (&result.problem, self.progress(id).map(|progress| progress.phase)) {
            // A script that carried on without the step would turn lost work into a result.
            (Some(PartProblem::Lost), _) => self.fail_on(id, node),
            (Some(PartProblem::LaunchFailed(problem)), Some(Phase::Resume)) => {
                self.fail_restore(id, at_node(Fault::Tool.because(problem)))
            }
            (_, Some(Phase::Dump)) if self.awaited_position(id, node).is_none() => {
                let error = Fault::Interrupted.because(format!("step {key} ended during the save"));
                self.checkpoints.edit_progress(id, |progress| {
                    keep_gravest(&mut progress.error, Some(at_node(error)))
                });
            }
            _ => self.note_tasks_exit(node, key, result),
        }
    }

    pub(crate) fn note_step_end(&mut self, key: StepKey) {
        let is_its = |(scope, _): &(Option<StepId>, u32)| *scope == Some(key.step);
        let id = key.run.job;
        if self.checkpoints.get(id).is_some_and(|record| record.disabled.iter().any(is_its)) {
            self.checkpoints.edit(id, |record| record.disabled.retain(|entry| !is_its(entry)));
        }
    }
}

fn keep_gravest(kept: &mut Option<CheckpointError>, new: Option<CheckpointError>) {
    let fault = |error: &Option<CheckpointError>| error.as_ref().map(|error| error.fault);
    if fault(&new) > fault(kept) {
        *kept = new;
    }
}
