//! Jobs that save themselves: who is asked, and how they answer.

use drover_model::{
    CheckpointError, Checkpoints, Fault, IndexSet, JobId, NodeName, PartResult, Refusal,
    RefusalKind, RunId, SAVED_EXIT, SaveCause, SaveMethod, SaveSequel, Step, StepId, StepKey,
};

use super::keep_gravest;
use crate::job::refuse;
use crate::{CheckpointCommand, Cluster};

fn running_ranks(step: &Step) -> IndexSet {
    let parts = step.parts.iter().filter(|part| part.result.is_none());
    parts.flat_map(|part| part.ranks.iter()).collect()
}

impl Cluster {
    /// The one step, or the job's numbered steps, or its script if it has none.
    pub(super) fn tasks_to_ask(
        &self,
        run: RunId,
        only: Option<StepId>,
        batch_only: bool,
    ) -> Vec<(StepId, IndexSet)> {
        let is_working =
            |step: &Step| matches!(step.key.step, StepId::Numbered(_)) && step.stopping.is_none();
        let no_step = batch_only || !self.steps.of_run(run).any(is_working);
        let only = only.or(no_step.then_some(StepId::Batch));
        self.steps
            .of_run(run)
            .filter(|step| only.map_or_else(|| is_working(step), |only| step.key.step == only))
            .map(|step| (step.key.step, running_ranks(step)))
            .collect()
    }

    /// For the steps that have tasks on the node which have yet to report.
    pub(super) fn signal_command(&self, id: JobId, node: &NodeName) -> Option<CheckpointCommand> {
        let job = &self.jobs[id];
        let SaveMethod::Signal { signal, .. } = job.save_method()? else { return None };
        let is_here = |(step, ranks): &&(StepId, IndexSet)| {
            let step = self.steps.get(StepKey { run: job.run_id(), step: *step });
            let mut parts = step.into_iter().flat_map(|step| &step.parts);
            parts.any(|part| {
                part.node == *node && part.ranks.iter().any(|rank| ranks.contains(rank))
            })
        };
        let tasks = &self.checkpoints.get(id)?.save()?.tasks;
        let steps: Vec<StepId> = tasks.iter().filter(is_here).map(|&(step, _)| step).collect();
        (!steps.is_empty()).then_some(CheckpointCommand::Signal { signal, steps })
    }

    /// `scontrol checkpoint complete`. The script, and anyone outside, answers for everyone.
    pub(super) fn report_saved(
        &mut self,
        id: JobId,
        (step, rank): (Option<StepId>, Option<u32>),
        number: Option<u32>,
        error: Option<(u32, String)>,
    ) -> Result<(), Refusal> {
        let job = &self.jobs[id];
        let refuse = |what: String| refuse(RefusalKind::InvalidRequest, job, what);
        if job.save_method() == Some(SaveMethod::Transparent) {
            return refuse("is saved by CRIU, and has nothing to report".to_owned());
        }
        let Some(save) = self.checkpoints.get(id).and_then(Checkpoints::save) else {
            return refuse("has no save under way; report only after the signal".to_owned());
        };
        let current = save.progress.number;
        if let Some(number) = number.filter(|&number| number != current) {
            return refuse(format!(
                "is at save {current}, so a report of save {number} is refused"
            ));
        }
        let speaks_for =
            |asked: StepId| step.is_none_or(|own| own == asked || own == StepId::Batch);
        let rank = rank.filter(|_| step.is_some_and(|step| step != StepId::Batch));
        let was_asked =
            |(asked, _): &(StepId, IndexSet)| speaks_for(*asked) || *asked == StepId::Batch;
        if !save.tasks.iter().any(was_asked) {
            return refuse(format!("did not ask that step to take part in save {current}"));
        }
        let parts = step.and_then(|step| self.steps.get(StepKey { run: job.run_id(), step }));
        let mut parts = parts.into_iter().flat_map(|step| &step.parts);
        let node = parts.find(|part| part.ranks.contains(rank.unwrap_or(0))).map(|part| &part.node);
        let error = error.map(|(code, text)| CheckpointError {
            node: node.cloned(),
            ..Fault::Application(code).because(text)
        });
        self.checkpoints.edit_save(id, |save| {
            for (_, ranks) in save.tasks.iter_mut().filter(|(asked, _)| speaks_for(*asked)) {
                match rank {
                    Some(rank) => _ = ranks.remove(rank),
                    None => *ranks = IndexSet::default(),
                }
            }
            keep_gravest(&mut save.progress.error, error);
        });
        self.advance_if_all_reported(id);
        Ok(())
    }

    /// Tasks that exit with [`SAVED_EXIT`] have saved, and can go on only in a new attempt.
    pub(super) fn note_tasks_exit(&mut self, node: &NodeName, key: StepKey, result: &PartResult) {
        let id = key.run.job;
        if self.jobs[id].save_method() == Some(SaveMethod::Transparent) {
            return;
        }
        let has_saved =
            !result.tasks.is_empty() && result.tasks.iter().all(|task| task.exit == SAVED_EXIT);
        let is_script = key.step == StepId::Batch;
        if self.progress(id).is_none() && is_script && has_saved {
            self.open_save(id, SaveCause::Exited, SaveSequel::Continue, None, None);
        }
        let Some(save) = self.checkpoints.get(id).and_then(Checkpoints::save) else { return };
        let asked = save.tasks.iter().find(|(step, _)| *step == key.step).map(|(_, ranks)| ranks);
        let speaks_for_all = is_script && has_saved;
        if asked.is_none() && !speaks_for_all {
            return;
        }
        let is_awaited = |rank| asked.is_some_and(|ranks| ranks.contains(rank));
        let unsaved =
            result.tasks.iter().find(|task| task.exit != SAVED_EXIT && is_awaited(task.rank));
        let cause = match unsaved {
            Some(task) => Some(format!(
                "task {} of step {key} ended with status {} before it had reported",
                task.rank,
                task.exit.status()
            )),
            None => result.tasks.is_empty().then(|| format!("step {key} did not start")),
        };
        let error = cause.map(|cause| CheckpointError {
            node: Some(node.clone()),
            ..Fault::Interrupted.because(cause)
        });
        let expects_more =
            save.sequel == SaveSequel::Continue && (save.step.is_none() || is_script);
        let is_queued_again = has_saved && expects_more && self.may_restart(id);
        let parts = self.steps.get(key).into_iter().flat_map(|step| &step.parts);
        let gone: IndexSet =
            parts.filter(|part| part.node == *node).flat_map(|part| part.ranks.iter()).collect();
        self.checkpoints.edit_save(id, |save| {
            save.tasks.retain(|_| !speaks_for_all);
            for (_, ranks) in save.tasks.iter_mut().filter(|(step, _)| *step == key.step) {
                *ranks = ranks.difference(&gone);
            }
            keep_gravest(&mut save.progress.error, error);
            if is_queued_again {
                (save.sequel, save.step) = (SaveSequel::CarryOn, None);
            }
        });
        self.advance_if_all_reported(id);
    }

    fn advance_if_all_reported(&mut self, id: JobId) {
        let save = self.checkpoints.get(id).and_then(Checkpoints::save);
        if save.is_some_and(|save| save.tasks.iter().all(|(_, ranks)| ranks.is_empty())) {
            self.advance_save(id);
        }
    }
}
