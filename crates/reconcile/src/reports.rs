//! What the controller is told, and when.
//!
//! It frees a node's CPUs and windows on these reports, so each waits until the container is empty,
//! the sandbox is gone and the table is unloaded.

use drover_model::{Fault, NetworkHolder, Outcome, PartResult, Phase, RunId, StepKey};
use drover_wire::agent::Report;
use drover_wire::checkpoint::CheckpointReport;

use crate::{Directive, Host, StepRecord};

/// The step has no process left here, or never had one.
pub fn finish_step(host: &mut impl Host, step: StepKey, mut result: PartResult) {
    host.complete_result(step, &mut result);
    if matches!(host.steps().get(&step), Some(StepRecord::Running { ends_run: true, .. })) {
        for (_, id) in host.running_steps(step.run).into_iter().filter(|&(other, _)| other != step)
        {
            host.tell(id, Directive::End(Outcome::JobEnded));
        }
        host.record_ending(step.run, Outcome::JobEnded);
    }
    host.record_result(step, result);
    host.unload(step.into());
    report_if_ended(host, step);
    report_if_cleared(host, step.run);
}

/// The holder's table is gone from the node.
pub fn unloaded(host: &mut impl Host, holder: NetworkHolder) {
    if let Some(step) = holder.step {
        report_if_ended(host, StepKey { run: holder.run, step });
    }
    report_if_cleared(host, holder.run);
}

/// After a welcome: everything that the controller has not said to forget.
pub fn repeat_reports(host: &mut impl Host) {
    for step in host.steps().keys().copied().collect::<Vec<_>>() {
        report_if_ended(host, step);
    }
    for run in host.runs() {
        report_if_cleared(host, run);
    }
}

pub fn report_if_ended(host: &mut impl Host, step: StepKey) {
    if let Some(StepRecord::Ended(result)) = host.steps().get(&step)
        && !host.has_table(step.into())
    {
        host.report(Report::StepEnded { step, result: result.clone() });
    }
}

pub fn report_if_cleared(host: &mut impl Host, run: RunId) {
    if host.ending(run).is_none() || !host.running_steps(run).is_empty() || !host.close_sandbox(run)
    {
        return;
    }
    // With those of steps that an earlier agent died too soon to start.
    let tables = host.tables_of(run);
    tables.iter().for_each(|&holder| host.unload(holder));
    if tables.is_empty() && host.finish_scripts(run) {
        host.report(Report::RunCleared(run));
    }
}

/// The step was to be asked to save itself, and nothing in it would hear that.
pub fn report_unheard(host: &mut impl Host, step: StepKey, number: u32) {
    let error = Some(Fault::Unsupported.because(format!(
        "no process of step {step} handles the checkpoint signal, so none was sent; have the program install a handler"
    )));
    let report = CheckpointReport { run: step.run, number, phase: Phase::Signal, bytes: 0, error };
    host.report(Report::Checkpoint(report));
}
