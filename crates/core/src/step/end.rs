//! Ending steps, and what their nodes report.

use drover_model::{
    AbortCause, Ending, Exit, JobState, NodeName, Outcome, PartProblem, PartResult, RunId, Step,
    StepId, StepKey, Timestamp,
};

use super::start::{is_whole_job, node_ends_run};
use crate::{Cluster, NodeCommand};

impl Cluster {
    /// Orders a step to end. One that is already ending keeps its reason.
    pub(crate) fn stop_step(&mut self, key: StepKey, why: Outcome) {
        if self.steps.get(key).is_none_or(|step| step.stopping.is_some()) {
            return;
        }
        let Some(mut step) = self.steps.take(key) else { return };
        for part in step.parts.iter().filter(|part| part.result.is_none()) {
            self.outbox.command(&part.node, NodeCommand::EndStep { step: key, why: why.clone() });
        }
        step.stopping = Some(why);
        self.steps.put(step);
    }

    /// The command that owns this step has gone away.
    pub fn abandon_step(&mut self, key: StepKey) {
        if self.steps.get(key).is_some_and(Step::has_client) {
            self.stop_step(key, Outcome::Abandoned);
        }
    }

    /// The order to end the run covers its steps.
    pub(crate) fn mark_steps_stopping(&mut self, run: RunId, job_outcome: &Outcome) {
        let why = if matches!(job_outcome, Outcome::Cancelled { .. }) {
            job_outcome.clone()
        } else {
            Outcome::JobEnded
        };
        let keys: Vec<StepKey> = self
            .steps
            .of_run(run)
            .filter(|step| step.stopping.is_none())
            .map(|step| step.key)
            .collect();
        for key in keys {
            if let Some(step) = self.steps.take(key) {
                self.steps.put(Step { stopping: Some(why.clone()), ..step });
            }
        }
    }

    pub fn step_ended(&mut self, node: &NodeName, key: StepKey, result: PartResult) {
        self.note_part_end(node, key, &result);
        self.record_part(node, key, result);
        self.outbox.command(node, NodeCommand::ForgetStep(key));
    }

    /// Whatever the node has not reported of the run, it never will.
    pub(crate) fn close_parts(
        &mut self,
        run: RunId,
        node: &NodeName,
        problem: Option<PartProblem>,
    ) {
        let is_open = |step: &&Step| open_part(step, node).is_some();
        for key in self.steps.of_run(run).filter(is_open).map(|step| step.key).collect::<Vec<_>>() {
            self.record_part(
                node,
                key,
                PartResult { problem: problem.clone(), ..PartResult::default() },
            );
        }
    }

    fn record_part(&mut self, node: &NodeName, key: StepKey, result: PartResult) {
        let Some(position) = self.steps.get(key).and_then(|step| open_part(step, node)) else {
            return;
        };
        let Some(mut step) = self.steps.take(key) else { return };
        // The other tasks would wait for ever for those that are not there.
        let fatal = match &result.problem {
            Some(PartProblem::Lost) => Some(Outcome::NodeFailed { node: node.clone() }),
            Some(PartProblem::LaunchFailed(problem)) => {
                Some(Outcome::LaunchFailed { node: node.clone(), problem: problem.clone() })
            }
            Some(PartProblem::OutOfMemory(_)) | None => result.abort.map(|_| Outcome::Failed),
        };
        // A job cannot do without its network on one node, so the others unload theirs too.
        let ends_job = fatal.clone().filter(|_| result.lacked_network && step.network.is_none());
        self.return_windows(key.into(), node);
        step.parts[position].result = Some(result);
        // From the back, since nodes tend to end in the order in which they were launched.
        if step.parts.iter().rev().all(|part| part.result.is_some()) {
            self.finish_step(step, node);
        } else {
            self.steps.put(step);
            if let Some(why) = fatal {
                self.stop_step(key, why);
            }
        }
        match ends_job {
            Some(Outcome::NodeFailed { .. }) => self.fail_on(key.run.job, node),
            Some(why) => self.end(key.run.job, why, Exit::Code(1), None),
            None => {}
        }
    }

    fn finish_step(&mut self, mut step: Step, last_node: &NodeName) {
        let id = step.key.run.job;
        let ended = results(&step)
            .map(|(_, result)| result.ended)
            .collect::<Option<Vec<_>>>()
            .and_then(|times| times.into_iter().max());
        let job = &self.jobs[id];
        // An order to stop that came after the tasks were done stopped nothing.
        if let (JobState::Completing { ending, .. }, Some(ended)) = (&job.state, ended)
            && ending.outcome == Outcome::TimedOut
            && job.limit_expires().is_some_and(|expires| ended < expires)
        {
            step.stopping.take_if(|why| *why == Outcome::JobEnded);
        }
        let ending = ending_of(&step, ended.unwrap_or(self.now).min(self.now).max(step.started));
        let ends_job = is_whole_job(job, step.key.step);
        // The order to stop may have reached the node in place of the launch, which alone says
        // that the run ends with the step.
        let told = (node_ends_run(job, &step) && step.stopping.is_none()).then_some(last_node);
        let is_numbered = matches!(step.key.step, StepId::Numbered(_));
        let is_kill = matches!(ending.outcome, Outcome::OutOfMemory { .. });
        if is_kill || (is_numbered && ending.exit != Exit::SUCCESS) {
            self.edit_run(id, |run| {
                run.derived_exit = if is_numbered {
                    run.derived_exit.worse(ending.exit)
                } else {
                    run.derived_exit
                };
                run.memory_kill =
                    run.memory_kill.take().or(is_kill.then(|| ending.outcome.clone()));
            });
        }
        self.note_step_end(step.key);
        step.ending = Some(ending.clone());
        self.steps.put(step);
        if ends_job {
            self.end_with_step(id, ending, ended, told);
        }
    }
}

/// The position of the node's part, if that has no result yet.
pub(super) fn open_part(step: &Step, node: &NodeName) -> Option<usize> {
    let position = step.parts.binary_search_by(|part| part.node.cmp(node)).ok()?;
    step.parts[position].result.is_none().then_some(position)
}

fn results(step: &Step) -> impl Iterator<Item = (&NodeName, &PartResult)> {
    step.parts.iter().filter_map(|part| Some((&part.node, part.result.as_ref()?)))
}

fn worst_exit<'a>(results: impl IntoIterator<Item = &'a PartResult>) -> Exit {
    let tasks = results.into_iter().flat_map(|result| &result.tasks);
    tasks.map(|task| task.exit).fold(Exit::SUCCESS, Exit::worse)
}

/// That of the rank which brought the step down, and not of those that were killed for it.
fn exit_of_abort(step: &Step) -> Option<Exit> {
    let aborts = results(step).filter_map(|(_, result)| result.abort);
    Some(match aborts.min_by_key(|abort| abort.at)?.cause {
        AbortCause::Exit(exit) => exit,
        AbortCause::PartEnded(node_id) => {
            worst_exit(step.parts.get(node_id as usize).and_then(|part| part.result.as_ref()))
        }
    })
}

fn ending_of(step: &Step, at: Timestamp) -> Ending {
    let aborted = exit_of_abort(step);
    let exit = aborted.unwrap_or_else(|| worst_exit(results(step).map(|(_, result)| result)));
    let problem = results(step).find_map(|(node, result)| {
        let node = node.clone();
        Some(match result.problem.clone()? {
            PartProblem::OutOfMemory(kill) => Outcome::OutOfMemory { node, kill },
            PartProblem::LaunchFailed(problem) => Outcome::LaunchFailed { node, problem },
            PartProblem::Lost => Outcome::NodeFailed { node },
        })
    });
    let stopping = step.stopping.clone().or(aborted.map(|_| Outcome::Failed));
    let outcome = problem.or(stopping).unwrap_or(Outcome::of_exit(exit));
    let never_ran = exit == Exit::SUCCESS
        && matches!(outcome, Outcome::LaunchFailed { .. } | Outcome::NodeFailed { .. });
    Ending { at, outcome, exit: if never_ran { Exit::Code(1) } else { exit } }
}
