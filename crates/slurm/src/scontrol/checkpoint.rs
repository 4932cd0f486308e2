//! `scontrol checkpoint`: saving and restarting a job, and a task's report that it has saved.

use std::io::Write;

use drover_client::Client;
use drover_model::{
    Activity, Bytes, CheckpointOperation, Escaped, JobRef, Refusal, RefusalKind, SaveSequel, StepId,
};
use drover_wire::checkpoint::CheckpointStatus;

use super::{Session, assignment, keyword, usage};
use crate::failure::Failure;
use crate::options::Value;
use crate::output::Stdout;
use crate::report;
use crate::values::{Invalid, duration};

const FORM: &str =
    "checkpoint able|disable|enable|create|vacate|restart|requeue|error|complete JOB[.STEP]";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Able,
    Disable,
    Enable,
    Create,
    Vacate,
    Restart,
    Requeue,
    Error,
    Complete,
}

const VERBS: &[(&str, usize, Verb)] = &[
    ("able", 1, Verb::Able),
    ("disable", 1, Verb::Disable),
    ("enable", 2, Verb::Enable),
    ("create", 2, Verb::Create),
    ("vacate", 1, Verb::Vacate),
    ("restart", 3, Verb::Restart),
    ("requeue", 3, Verb::Requeue),
    ("error", 2, Verb::Error),
    ("complete", 2, Verb::Complete),
];

#[derive(Default)]
struct Arguments {
    target: Option<(JobRef, Option<StepId>)>,
    max_wait: Option<u32>,
    same_nodes: bool,
    number: Option<u32>,
    error_code: Option<u32>,
    error_text: Option<String>,
}

impl Arguments {
    fn take(&mut self, verb: Verb, word: &[u8]) -> Result<(), Invalid> {
        let (key, value) = assignment(word);
        let saves = matches!(verb, Verb::Create | Verb::Vacate | Verb::Requeue);
        let reports = verb == Verb::Complete;
        match (&key.to_ascii_lowercase()[..], value) {
            (b"maxwait", Some(value)) if saves => {
                self.max_wait = Some(duration::seconds_or_units(value.text()?)?.try_into()?)
            }
            (b"sticktonodes", None) if verb == Verb::Restart => self.same_nodes = true,
            (b"number", Some(value)) if reports => self.number = Some(value.number()?),
            (b"errorcode", Some(value)) if reports => self.error_code = Some(value.number()?),
            (b"errormsg", Some(value)) if reports => {
                self.error_text = Some(String::from_utf8_lossy(value.0).into_owned())
            }
            (b"imagedir", _) => return Err("images go to the cluster's checkpoint_dir".into()),
            ([b'0'..=b'9', ..], None) if self.target.is_none() => {
                self.target = Some(target(Value(key).text()?)?)
            }
            _ => {
                return Err("after the job, create, vacate and requeue take MaxWait=SECONDS, \
                            restart takes StickToNodes, and complete takes Number=N, ErrorCode=N \
                            and ErrorMsg=TEXT"
                    .into());
            }
        }
        Ok(())
    }
}

fn target(text: &str) -> Result<(JobRef, Option<StepId>), Invalid> {
    let Some((job, step)) = text.split_once('.') else { return Ok((text.parse()?, None)) };
    let step = match step.eq_ignore_ascii_case("batch") {
        true => StepId::Batch,
        false => StepId::Numbered(crate::values::number(step)?),
    };
    Ok((job.parse()?, Some(step)))
}

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

pub fn run(session: &mut Session, out: &mut Stdout, words: &[Bytes]) -> Result<(), Failure> {
    let (name, words) = words.split_first().ok_or_else(|| usage(FORM))?;
    let verb = keyword(name, VERBS).ok_or_else(|| {
        Failure::new(format!("invalid checkpoint operation: {name}; write `scontrol {FORM}`"))
    })?;
    let mut arguments = Arguments::default();
    for word in words {
        let invalid = |why| Failure::new(format!("invalid argument {word}: {why}"));
        arguments.take(verb, word).map_err(invalid)?;
    }
    let own = || Some((variable::<JobRef>("SLURM_JOB_ID")?, None));
    let (job, step) = arguments.target.take().or_else(own).ok_or_else(|| usage(FORM))?;
    let client = session.client()?;
    let operate = |operation| client.operate_checkpoints(&job, step, &operation).map(drop);
    let save = |sequel| client.begin_save(&job, step, sequel, arguments.max_wait);
    let await_running = |id, attempt| {
        client.await_running(id, attempt, |text| {
            if !session.quiet {
                report::warning(text)
            }
        })
    };
    match verb {
        Verb::Able => able(session, out, client.checkpoint_status(job.clone(), step)?)?,
        Verb::Error => last_error(out, &client.checkpoint_status(job.clone(), step)?, step)?,
        Verb::Disable => operate(CheckpointOperation::Disable).map_err(refused)?,
        Verb::Enable => operate(CheckpointOperation::Enable).map_err(refused)?,
        Verb::Create => _ = client.await_save(save(SaveSequel::Continue).map_err(refused)?)?,
        Verb::Vacate => {
            let saving = save(SaveSequel::Vacate { by_uid: 0 }).map_err(refused)?;
            let attempt = client.await_save(saving)?;
            if step.is_none_or(|step| step == StepId::Batch) {
                client.await_vacated(saving.job, attempt)?;
            }
        }
        Verb::Requeue => {
            let saving = save(SaveSequel::Requeue { by_uid: 0 }).map_err(refused)?;
            await_running(saving.job, client.await_save(saving)?.saturating_add(1))?;
        }
        Verb::Restart => {
            let same_nodes = arguments.same_nodes;
            operate(CheckpointOperation::Restart { same_nodes }).map_err(refused)?;
            await_running(client.checkpoint_status(job.clone(), None)?.job.id, 0)?;
        }
        Verb::Complete => complete(client, job.clone(), step, &arguments).map_err(refused)?,
    }
    Ok(())
}

/// Slurm's phrase for `Busy` is about nodes, which would mislead here.
fn refused(error: drover_client::Error) -> Failure {
    match error {
        drover_client::Error::Refused(Refusal { kind: RefusalKind::Busy, detail }) => {
            Failure::new(detail)
        }
        error => error.into(),
    }
}

fn able(session: &Session, out: &mut Stdout, status: CheckpointStatus) -> Result<(), Failure> {
    match (&status.record.activity, status.obstacle) {
        (Some(Activity::Saving(save)), _) => {
            let (context, mut began) = (session.context()?, String::new());
            context.clock.write(&mut began, save.progress.started, context.now);
            writeln!(out, "Saving Number={} StartTime={began}", save.progress.number)?;
        }
        (_, None) => writeln!(out, "Yes")?,
        (_, Some(obstacle)) => {
            writeln!(out, "No")?;
            return Err(Failure::new(obstacle.detail));
        }
    }
    Ok(())
}

fn last_error(
    out: &mut Stdout,
    CheckpointStatus { record, .. }: &CheckpointStatus,
    step: Option<StepId>,
) -> Result<(), Failure> {
    let mut verdicts = record.verdicts.iter();
    let last = verdicts.rfind(|last| step.is_none() || last.step.is_none() || last.step == step);
    let (what, number, error) = match (&record.restore_error, last) {
        (Some(error), _) => {
            ("Restore", record.images.last().map(|image| image.number), Some(error))
        }
        (None, last) => {
            ("Save", last.map(|last| last.number), last.and_then(|last| last.error.as_ref()))
        }
    };
    let code = error.map_or(0, |error| error.fault.code());
    let node = error.and_then(|error| error.node.as_deref()).unwrap_or("(null)");
    let cause = Escaped(error.map_or("(null)", |error| &error.cause).as_bytes());
    let number = number.unwrap_or(0);
    Ok(writeln!(
        out,
        "Operation={what} Number={number} ErrorCode={code} Node={node} ErrorMsg={cause}"
    )?)
}

/// A task speaks for itself alone, even if it names its job.
fn complete(
    client: &Client,
    job: JobRef,
    mut step: Option<StepId>,
    arguments: &Arguments,
) -> Result<(), drover_client::Error> {
    let is_own = match &job.tasks {
        None => variable("SLURM_JOB_ID") == Some(job.id.0),
        Some(tasks) => {
            variable("SLURM_ARRAY_JOB_ID") == Some(job.id.0)
                && variable("SLURM_ARRAY_TASK_ID") == tasks.only()
        }
    };
    let own_step = variable("SLURM_STEP_ID").filter(|_| is_own).map(StepId::Numbered);
    step = step.or(own_step);
    let rank = variable("SLURM_PROCID").filter(|_| own_step.is_some() && step == own_step);
    let error = match (arguments.error_code, arguments.error_text.clone()) {
        (Some(0), _) | (None, None) => None,
        (code, text) => {
            Some((code.unwrap_or(1), text.unwrap_or_else(|| "the task gave no cause".to_owned())))
        }
    };
    let operation = CheckpointOperation::Complete { number: arguments.number, rank, error };
    client.operate_checkpoints(&job, step, &operation).map(drop)
}
