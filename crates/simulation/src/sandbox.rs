//! Wardens and the shared directory of images, in place of CRIU and the file system.

use std::collections::BTreeMap;

use drover_model::{CheckpointError, Exit, Fault, JobId, Phase, RunId, StepId};
use drover_wire::agent::Report;
use drover_wire::checkpoint::{CheckpointOrder, CheckpointReport, CheckpointTask};

use crate::agent_turn::Chore;
use crate::machine::SIGKILL;
use crate::world::World;

#[derive(Default)]
pub struct Sandbox {
    pub is_held: bool,
    /// The numbers of the last save that was begun, and of the last that is over.
    latest: u32,
    continued: u32,
}

/// By job and number.
pub type Images = BTreeMap<(JobId, u32), Image>;

#[derive(Default)]
pub struct Image {
    /// By node.
    pub parts: BTreeMap<usize, Part>,
    pub is_sealed: bool,
}

pub struct Part {
    pub steps: Vec<StepId>,
    /// Whether the job stood still on every node when this was dumped.
    pub is_consistent: bool,
    pub is_flushed: bool,
    /// Its node had been given up, so no later order need remove it.
    pub is_stray: bool,
}

pub fn answer(order: &CheckpointOrder, phase: Phase, fault: Option<Fault>) -> Report {
    let error: Option<CheckpointError> = fault.map(|fault| fault.because("it went wrong"));
    Report::Checkpoint(CheckpointReport {
        run: order.run,
        number: order.number,
        phase,
        bytes: 0,
        error,
    })
}

impl World {
    pub fn open_sandbox(&mut self, node: usize, run: RunId, awaits_restore: bool) {
        let sandbox = Sandbox { is_held: awaits_restore, ..Sandbox::default() };
        self.machines[node].sandboxes.insert(run, sandbox);
    }

    /// One that stands still is not thawed to be ended.
    pub fn end_sandbox(&mut self, node: usize, run: RunId, at_once: bool) {
        let machine = &self.machines[node];
        if at_once || machine.is_held(run) {
            let inside = machine.supervisors.iter().filter(|(_, own)| own.step.run == run);
            for id in inside.map(|(&id, _)| id).collect::<Vec<_>>() {
                self.hasten_exit(node, id, Exit::Signal(SIGKILL));
            }
        }
    }

    /// The warden obeys at once, and its answer takes time.
    pub fn ask_warden(&mut self, node: usize, order: CheckpointOrder) -> Option<Chore> {
        let (run, number) = (order.run, order.number);
        // Restores are rare, and at the common rate hardly a seed would see one fail.
        let chances = if matches!(order.task, CheckpointTask::Restore { .. }) { 8 } else { 1 };
        let mishap =
            (0..chances).any(|_| self.goes_wrong(self.mix.failed_work)).then_some(Fault::Tool);
        let (phase, is_in_time) = match (&order.task, self.machines[node].sandboxes.get_mut(&run)) {
            (CheckpointTask::Freeze(_), Some(own)) if number > own.continued => {
                (own.is_held, own.latest) = (true, own.latest.max(number));
                (Phase::Freeze, true)
            }
            (CheckpointTask::Freeze(_), sandbox) => (Phase::Freeze, sandbox.is_none()),
            (CheckpointTask::Dump, sandbox) => {
                let is_frozen =
                    sandbox.is_none_or(|own| own.latest == number && number > own.continued);
                if is_frozen && mishap.is_none() {
                    self.dump(node, run, number);
                }
                (Phase::Dump, is_frozen)
            }
            (CheckpointTask::Continue, Some(own)) => {
                own.is_held &= number < own.latest || own.latest <= own.continued;
                own.continued = own.continued.max(number);
                return None;
            }
            (CheckpointTask::Restore { .. }, _) => {
                let is_whole =
                    self.images.get(&(run.job, number)).is_some_and(|image| image.is_sealed);
                let fault = mishap.or((!is_whole).then_some(Fault::Damaged));
                return Some(Chore::Answer(answer(&order, Phase::Restore, fault)));
            }
            (CheckpointTask::Resume, sandbox) => {
                (Phase::Resume, sandbox.map(|own| own.is_held = false).is_some())
            }
            (CheckpointTask::Continue | CheckpointTask::Signal { .. }, _) => return None,
            (
                CheckpointTask::Flush | CheckpointTask::Seal { .. } | CheckpointTask::Prune { .. },
                _,
            ) => {
                return Some(Chore::Storage(order));
            }
        };
        let fault = mishap.or((!is_in_time).then_some(Fault::Interrupted));
        Some(Chore::Answer(answer(&order, phase, fault)))
    }

    fn dump(&mut self, node: usize, run: RunId, number: u32) {
        let is_consistent = self
            .machines
            .iter()
            .all(|machine| machine.is_held(run) || machine.busy().all(|own| own.step.run != run));
        let inside = self.machines[node].supervisors.values();
        let inside = inside.filter(|own| own.step.run == run && own.result.is_none());
        let steps = inside.map(|own| own.step.step).collect();
        let is_stray = self.witness.given_up.contains_key(&(run, node));
        let part = Part { steps, is_consistent, is_flushed: false, is_stray };
        self.images.entry((run.job, number)).or_default().parts.entry(node).or_insert(part);
    }

    pub fn use_storage(&mut self, node: usize, order: &CheckpointOrder) -> Option<Report> {
        let (job, number) = (order.run.job, order.number);
        if let CheckpointTask::Prune { keep } = &order.task {
            self.images
                .retain(|(own, image), _| *own != job || *image > number || keep.contains(image));
            self.check_images();
            return order.is_last_prune().then_some(Report::ImagesRemoved(job));
        }
        let is_working = !self.goes_wrong(self.mix.failed_work);
        let image = self.images.get_mut(&(job, number)).filter(|_| is_working);
        let (phase, done) = match order.task {
            CheckpointTask::Flush => (
                Phase::Flush,
                image
                    .and_then(|image| image.parts.get_mut(&node))
                    .map(|part| part.is_flushed = true),
            ),
            _ => (Phase::Seal, image.map(|image| image.is_sealed = true)),
        };
        Some(answer(order, phase, done.is_none().then_some(Fault::Storage)))
    }
}
