//! Getting a step started, in a job that exists or in one of its own.

use drover_client::{Client, Error, Session};
use drover_model::{Job, JobRef, Payload, RefusalKind, Step, StepKey, StepSpec};
use drover_wire::call::{self, Reply, StepRequest, Submission};

use super::options::Request;
use crate::failure::Failure;
use crate::request::queue::{self, Granted, Stopped, Waiting};
use crate::signals::Signals;

const HOLDERS_NAMED: usize = 4;

pub struct Started {
    /// Follows the step, or the job if the step has it to itself.
    pub session: Session,
    pub job: Box<Job>,
    pub step: Box<Step>,
    pub owns_job: bool,
    /// Keeps a job that `--bcast` made, until it is given back.
    pub allocation: Option<Session>,
}

pub fn in_new_job(
    request: &Request,
    client: &Client,
    signals: &Signals,
    submission: Submission,
) -> Result<Started, Failure> {
    let Granted { mut waiting, mut job, mut step, .. } =
        request.allocate(client, submission, signals, |_| {})?;
    loop {
        if let Some(step) = step {
            return Ok(Started {
                session: waiting.session,
                job,
                step,
                owns_job: true,
                allocation: None,
            });
        } else if job.is_finished() {
            return Err(queue::never_started(&job));
        }
        match waiting.next_reply().map_err(|why| why.into_failure(queue::CANNOT_ALLOCATE))? {
            Reply::Job(changed) => job = changed,
            Reply::Step(started) => step = Some(started),
            _ => return Err(Error::UnexpectedReply.into()),
        }
    }
}

pub fn in_job(
    request: &Request,
    client: &Client,
    signals: &Signals,
    (id, spec, payload): (&JobRef, StepSpec, Payload),
) -> Result<Started, Failure> {
    let failed = |stopped: Stopped| {
        let kind = if let Stopped::Failed(error) = &stopped { error.refusal_kind() } else { None };
        let is_gone = matches!(kind, Some(RefusalKind::UnknownJob | RefusalKind::JobFinished));
        let action = if is_gone { "confirm allocation" } else { "create step" };
        let mut failure = stopped.into_failure(format!("Unable to {action} for job {id}"));
        if is_gone && !request.is_typed("--jobid") {
            failure.lines.push("unset SLURM_JOB_ID and SLURM_JOBID to run in a new job".to_owned());
        }
        failure
    };
    let immediate = request.gives_up_at_once();
    let call = StepRequest { job: id.clone(), spec, payload, immediate };
    let mut waiting =
        Waiting::open(client, call::Request::StartStep(Box::new(call)), request, signals)
            .map_err(|error| failed(Stopped::Failed(error)))?;
    let (mut job, mut step, mut waited) = (None, None, false);
    loop {
        match waiting.next_reply().map_err(failed)? {
            Reply::StepWaiting { holders } => {
                if !std::mem::replace(&mut waited, true) {
                    request.inform(format!(
                        "Job {id} step creation temporarily disabled, retrying ({})",
                        obstacle(&holders)
                    ));
                }
            }
            Reply::StepAwaitsWindow => {
                if !std::mem::replace(&mut waited, true) {
                    request.inform(format!(
                        "Job {id} step creation temporarily disabled, retrying (no window is \
                         free for its network; `drover switch` shows who holds them)"
                    ));
                }
            }
            Reply::StepStarted(key) => {
                waiting.admitted();
                if waited {
                    request.inform(format!("Step created for StepId={key}"));
                }
            }
            Reply::Job(changed) => job = Some(changed),
            Reply::Step(changed) => step = Some(changed),
            _ => return Err(Error::UnexpectedReply.into()),
        }
        match (job, step) {
            (Some(job), Some(step)) => {
                return Ok(Started {
                    session: waiting.session,
                    job,
                    step,
                    owns_job: false,
                    allocation: None,
                });
            }
            partial => (job, step) = partial,
        }
    }
}

fn obstacle(holders: &[StepKey]) -> String {
    let names: Vec<String> = holders.iter().take(HOLDERS_NAMED).map(StepKey::to_string).collect();
    let names = names.join(", ");
    let holders = match holders.len() {
        0 => return "the job is not running yet, or is suspended".to_owned(),
        1 => format!("step {names} holds"),
        2..=HOLDERS_NAMED => format!("steps {names} hold"),
        count => format!("steps {names} and {} more hold", count - HOLDERS_NAMED),
    };
    format!("Requested nodes are busy: {holders} what it needs; --overlap would share it")
}
