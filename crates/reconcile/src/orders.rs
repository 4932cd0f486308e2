//! The controller's orders. Each is safe to repeat: the ledger says what has been done already.

use drover_model::{
    Fault, Outcome, PartProblem, PartResult, Phase, RunId, SignalTarget, StepId, StepKey,
};
use drover_wire::agent::{Launch, Order, Report};
use drover_wire::checkpoint::{CheckpointOrder, CheckpointReport, CheckpointTask};

use crate::{Directive, Host, LeaseEnd, finish_step, report_if_cleared, report_unheard, steps_of};

/// `Located` and `ReportTraffic` change nothing, and are left to the caller.
pub fn obey(host: &mut impl Host, order: Order) {
    match order {
        Order::Launch(launch) => self::launch(host, launch),
        Order::Signal { run, signal, target } => {
            let is_target = |step: StepId| match target {
                SignalTarget::Steps => matches!(step, StepId::Numbered(_)),
                SignalTarget::Script => step == StepId::Batch,
                SignalTarget::Everything => true,
                SignalTarget::Step(wanted) => step == wanted,
            };
            let tasks_only = target == SignalTarget::Script;
            for (_, id) in
                host.running_steps(run).into_iter().filter(|(key, _)| is_target(key.step))
            {
                host.tell(id, Directive::Signal { signal, tasks_only });
            }
        }
        Order::EndStep { step, why } => match host.holder_of(step) {
            Some(id) => host.tell(id, Directive::End(why)),
            None if host.steps().contains_key(&step) => {}
            None => finish_step(host, step, PartResult::default()),
        },
        Order::EndRun { run, why, .. } => {
            end_run(host, run, why);
            report_if_cleared(host, run);
        }
        Order::SetSuspended { run, suspended } => {
            for (_, id) in host.running_steps(run) {
                host.tell(id, Directive::SetSuspended(suspended));
            }
        }
        Order::Notify { run, text } => {
            if let Some(&(_, id)) = host.running_steps(run).first() {
                host.tell(id, Directive::Notify(text));
            }
        }
        Order::GrantLease { clock, seconds } => {
            take_lease(host, LeaseEnd::after(clock, seconds), Some(seconds))
        }
        Order::LiftLease => take_lease(host, LeaseEnd::LIFTED, None),
        Order::Checkpoint(order) => checkpoint(host, *order),
        Order::ForgetStep(step) if !host.is_running(step) => host.forget_step(step, false),
        Order::ForgetRun(run) if host.running_steps(run).is_empty() => host.forget_run(run),
        Order::ForgetStep(_)
        | Order::ForgetRun(_)
        | Order::Located { .. }
        | Order::ReportTraffic(_) => {}
    }
}

fn launch(host: &mut impl Host, launch: Box<Launch>) {
    let (step, ends_run) = (launch.step.key, launch.ends_run);
    if host.steps().contains_key(&step) {
        return;
    }
    if host.ending(step.run).is_some() {
        return finish_step(host, step, PartResult::default());
    }
    if let Err(error) = host.start(launch) {
        let problem = PartProblem::LaunchFailed(format!("the node cannot start the step: {error}"));
        if ends_run {
            end_run(host, step.run, Outcome::JobEnded);
        }
        finish_step(host, step, PartResult { problem: Some(problem), ..PartResult::default() });
    }
}

fn end_run(host: &mut impl Host, run: RunId, why: Outcome) {
    end_steps(host, run, &why);
    host.record_ending(run, why);
}

pub(crate) fn end_steps(host: &mut impl Host, run: RunId, why: &Outcome) {
    // Given a grace time, a run that is to be rolled back would delete files that its image holds.
    let is_rolled_back =
        matches!(why, Outcome::Requeued | Outcome::Preempted { .. } | Outcome::NodeFailed { .. });
    host.end_sandbox(run, is_rolled_back);
    let holders = steps_of(host.steps(), run).filter_map(|(step, _)| host.holder_of(step));
    for id in holders.collect::<Vec<_>>() {
        host.tell(id, Directive::End(why.clone()));
    }
}

fn take_lease(host: &mut impl Host, end: LeaseEnd, seconds: Option<u32>) {
    for id in host.steps().values().filter_map(|record| record.supervisor()).collect::<Vec<_>>() {
        host.tell(id, Directive::Lease(end));
    }
    host.hold_lease(end, seconds);
}

fn checkpoint(host: &mut impl Host, order: CheckpointOrder) {
    let (run, number) = (order.run, order.number);
    let is_ending = host.ending(run).is_some();
    let (phase, cause) = match &order.task {
        CheckpointTask::Freeze(_) if is_ending || host.is_in_prolog(run) => {
            (Phase::Freeze, "the job is starting or ending on this node")
        }
        CheckpointTask::Dump if is_ending => (Phase::Dump, "the job is ending"),
        CheckpointTask::Restore { .. } if is_ending => (Phase::Restore, "the job is ending"),
        CheckpointTask::Signal { signal, steps } => {
            let ask = |&step| ask_to_save(host, StepKey { run, step }, number, *signal);
            return steps.iter().for_each(ask);
        }
        _ => return host.checkpoint(order),
    };
    let error = Some(Fault::Interrupted.because(cause));
    host.report(Report::Checkpoint(CheckpointReport { run, number, phase, bytes: 0, error }));
}

/// Its tasks report to the controller themselves, through the door.
fn ask_to_save(host: &mut impl Host, step: StepKey, number: u32, signal: u8) {
    match host.steps().get(&step).map(|record| record.supervisor()) {
        Some(Some(id)) => host.tell(id, Directive::AskToSave { number, signal }),
        // Its result, which says whether it saved, is on its way.
        Some(None) => {}
        None => report_unheard(host, step, number),
    }
}
