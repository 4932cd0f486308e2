//! The lines of a replay. An attempt is written `JOB/ATTEMPT`, and its step `JOB/ATTEMPT.STEP`.

use drover_model::{Job, JobState, PartResult, RunId, StepKey, hostlist};
use drover_wire::agent::{FromAgent, Order, Report, ToAgent};
use drover_wire::checkpoint::CheckpointTask;

/// Is given each line as it happens, so that a seed which hangs has a trace too.
pub type Tracer = Box<dyn Fn(&str)>;

/// Evaluates nothing unless the seed is being traced.
macro_rules! trace {
    ($world:expr, $who:expr, $($text:tt)*) => {
        if $world.trace.is_some() {
            let (seconds, millis) = ($world.now / 1000, $world.now % 1000);
            let line = format!("{seconds:>5}.{millis:03} {:<10} {}\n", $who, format_args!($($text)*));
            $world.trace.iter().for_each(|write| write(line.as_str()));
        }
    };
}
pub(crate) use trace;

pub fn run(run: RunId) -> String {
    format!("{}/{}", run.job, run.attempt)
}

pub fn step(key: StepKey) -> String {
    format!("{}.{}", run(key.run), key.step)
}

pub fn result(result: &PartResult) -> String {
    let exit =
        result.tasks.first().map_or("no tasks".to_owned(), |task| format!("{:?}", task.exit));
    result.problem.as_ref().map_or(exit, |problem| format!("{problem:?}"))
}

pub fn job(job: &Job) -> String {
    let state = match &job.state {
        JobState::Pending(waiting) => format!("pending, hold {:?}", waiting.hold),
        JobState::Running(_) => {
            let nodes: Vec<_> = job.nodes().cloned().collect();
            format!("{} on {}", job.code().name().to_lowercase(), hostlist::compress(&nodes))
        }
        JobState::Completing { ending, still_held, requeue, .. } => {
            let nodes = hostlist::compress(still_held);
            format!("completing on {nodes}, {:?}, {requeue:?}", ending.outcome)
        }
        JobState::Finished { ending, .. } => {
            format!("finished, {:?}, {:?}", ending.outcome, ending.exit)
        }
    };
    format!("job {} is {state}", run(job.run_id()))
}

pub fn from_agent(message: &FromAgent) -> String {
    match message {
        FromAgent::Hello(hello) => {
            let runs = hello.runs.iter().map(|&own| run(own));
            let known: Vec<_> = runs.chain(hello.steps.iter().map(|&own| step(own))).collect();
            format!("Hello, boot {}, knows [{}]", hello.facts.boot_id, known.join(" "))
        }
        FromAgent::Report(Report::StepEnded { step: key, result: own }) => {
            format!("StepEnded {}, {}", step(*key), result(own))
        }
        FromAgent::Report(Report::RunCleared(own)) => format!("RunCleared {}", run(*own)),
        FromAgent::Report(Report::Checkpoint(report)) => {
            let fault = report.error.as_ref().map(|error| error.fault);
            format!("{:?} {} of {}, fault {fault:?}", report.phase, report.number, run(report.run))
        }
        FromAgent::Heartbeat(heartbeat) => format!("{heartbeat:?}"),
        other => format!("{other:?}"),
    }
}

pub fn to_agent(message: &ToAgent) -> String {
    match message {
        ToAgent::Welcome(welcome) => format!("Welcome, epoch {}", welcome.epoch),
        ToAgent::Order { epoch, order: own } => format!("{} (epoch {epoch})", order(own)),
        other => format!("{other:?}"),
    }
}

fn order(order: &Order) -> String {
    match order {
        Order::Launch(launch) => format!("Launch {}", step(launch.step.key)),
        Order::Signal { run: own, signal, target } => {
            format!("Signal {signal} to {target:?} of {}", run(*own))
        }
        Order::EndStep { step: key, why } => format!("EndStep {}, {why:?}", step(*key)),
        Order::EndRun { run: own, why, .. } => format!("EndRun {}, {why:?}", run(*own)),
        Order::SetSuspended { run: own, suspended } => {
            format!("SetSuspended {} {suspended}", run(*own))
        }
        Order::Notify { run: own, text } => format!("Notify {}, {text}", run(*own)),
        Order::ForgetStep(key) => format!("ForgetStep {}", step(*key)),
        Order::ForgetRun(own) => format!("ForgetRun {}", run(*own)),
        Order::Checkpoint(order) => {
            let task = match &order.task {
                CheckpointTask::Freeze(_) => "Freeze".to_owned(),
                CheckpointTask::Seal { .. } => "Seal".to_owned(),
                CheckpointTask::Restore { .. } => "Restore".to_owned(),
                brief => format!("{brief:?}"),
            };
            format!("{task} {} of {}", order.number, run(order.run))
        }
        brief => format!("{brief:?}"),
    }
}
