//! The commands that act on jobs: hold, release, requeue, suspend and the like.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Instant;

use drover_client::{Error, Patience};
use drover_model::{
    Bytes, Job, JobAction, JobFilter, JobRef, JobState, RefusalKind, StateCode, hostlist,
};
use drover_wire::call::{Reply, Request};

use super::{Session, abbreviates, assignment, usage};
use crate::failure::{Failure, wording};
use crate::options::Value;
use crate::output::{self, DurationStyle, Stdout, duration};
use crate::records::state;
use crate::report;
use crate::selection::Target;

fn invalid_id(id: impl std::fmt::Display) -> Failure {
    output::bare_failure(format_args!("Invalid job id specified for job {id}"))
}

/// Jobs, with no steps, from a word such as `7,8_[1-3]` or `JobId=7`.
pub fn ids(word: &[u8]) -> Result<Vec<JobRef>, Failure> {
    let list = match assignment(word) {
        (key, Some(list)) if abbreviates(key, "jobid", 3) => list,
        _ => Value(word),
    };
    let targets = list.text().and_then(Target::list).unwrap_or_default();
    if targets.is_empty() || targets.iter().any(|target| target.step.is_some()) {
        return Err(invalid_id(list.bytes()));
    }
    Ok(targets.into_iter().map(|target| target.job).collect())
}

fn all_ids(words: &[Bytes]) -> Result<Vec<JobRef>, Failure> {
    if words.is_empty() {
        return Err(usage("COMMAND JOB[,JOB...]"));
    }
    Ok(words.iter().map(|word| ids(word)).collect::<Result<Vec<_>, _>>()?.concat())
}

fn one_id(word: &[u8]) -> Result<JobRef, Failure> {
    let [job] = <[JobRef; 1]>::try_from(ids(word)?).map_err(|_| Failure::new("name one job"))?;
    Ok(job)
}

/// Reports each job that the action was refused for. A name that matches no job is an error.
pub fn act(session: &Session, filter: JobFilter, action: JobAction) -> Result<(), Failure> {
    let client = session.client()?;
    let request = Request::Act { filter: Box::new(filter.clone()), action: action.clone() };
    let Reply::Acted { changed, refused } = client.call(request)? else {
        return Err(Error::UnexpectedReply.into());
    };
    if let Some(name) = filter.names.first().filter(|_| changed == 0) {
        // The controller gives its reasons only for jobs that are named by id.
        let named = client.jobs(JobFilter { states: state::ACTIVE.to_vec(), ..filter.clone() })?;
        if named.is_empty() {
            return Err(invalid_id(name));
        }
        let jobs = named.iter().map(Job::reference).collect();
        return act(session, JobFilter { jobs, ..JobFilter::default() }, action);
    }
    if session.verbose {
        report::note(format_args!("{changed} job records changed"));
    }
    let mut outcome = Ok(());
    for (job, refusal) in refused {
        let phrase = if refusal.kind == RefusalKind::JobFinished {
            "Job has already finished"
        } else {
            wording(refusal.kind)
        };
        outcome = Err(output::bare_failure(format_args!("{phrase} for job {job}")));
        report::error(refusal.detail);
    }
    outcome
}

pub fn act_on_ids(session: &Session, words: &[Bytes], action: JobAction) -> Result<(), Failure> {
    act(session, JobFilter { jobs: all_ids(words)?, ..JobFilter::default() }, action)
}

/// A word that does not start with a digit is a job's name, with or without `Name=` before it.
pub fn act_on_ids_or_names(
    session: &Session,
    words: &[Bytes],
    action: JobAction,
) -> Result<(), Failure> {
    let (mut names, mut ids) = (Vec::new(), Vec::new());
    for word in words {
        match assignment(word) {
            (key, Some(_)) if abbreviates(key, "jobid", 3) => ids.push(word.clone()),
            (key, Some(name)) if abbreviates(key, "name", 4) || abbreviates(key, "jobname", 4) => {
                names.push(name.bytes())
            }
            _ if word.first().is_none_or(u8::is_ascii_digit) => ids.push(word.clone()),
            _ => names.push(word.clone()),
        }
    }
    let by_id = if ids.is_empty() && !names.is_empty() {
        Ok(())
    } else {
        act_on_ids(session, &ids, action.clone())
    };
    if names.is_empty() {
        return by_id;
    }
    by_id.and(act(session, JobFilter { names, ..JobFilter::default() }, action))
}

pub fn requeue(session: &Session, words: &[Bytes], hold: bool) -> Result<(), Failure> {
    match words {
        [option, ..] if abbreviates(assignment(option).0, "state", 5) => {
            Err(Failure::new(format!(
                "{option} is not supported: there is no SPECIAL_EXIT state; use requeuehold alone"
            )))
        }
        [option, words @ ..] if abbreviates(option, "incomplete", 3) => {
            let filter = JobFilter { jobs: all_ids(words)?, ..JobFilter::default() };
            let mut jobs = session.client()?.jobs(filter)?;
            jobs.retain(|job| !matches!(job.code(), StateCode::Completed | StateCode::Pending));
            let jobs: Vec<JobRef> = jobs.iter().map(Job::reference).collect();
            if jobs.is_empty() {
                return Ok(());
            }
            act(session, JobFilter { jobs, ..JobFilter::default() }, JobAction::Requeue { hold })
        }
        _ => act_on_ids(session, words, JobAction::Requeue { hold }),
    }
}

/// The jobs end up in the order given.
pub fn top(session: &Session, words: &[Bytes]) -> Result<(), Failure> {
    all_ids(words)?
        .into_iter()
        .rev()
        .try_for_each(|job| act(session, JobFilter::job(job), JobAction::Top))
}

pub fn notify(session: &Session, words: &[Bytes]) -> Result<(), Failure> {
    let [job, text @ ..] = words else { return Err(usage("notify JOB TEXT")) };
    let text = text.iter().map(|word| &word[..]).collect::<Vec<_>>().join(&b' ');
    let text =
        Value(&text).label().map_err(Failure::new)?.ok_or_else(|| usage("notify JOB TEXT"))?;
    act_on_ids(session, std::slice::from_ref(job), JobAction::Notify(text))
}

/// Asks again and again, since following a job would make this command its owner.
pub fn wait(session: &Session, words: &[Bytes]) -> Result<(), Failure> {
    let [word] = words else { return Err(usage("wait_job JOB")) };
    let (reference, since) = (one_id(word)?, Instant::now());
    loop {
        let jobs = session.client()?.jobs(JobFilter::job(reference.clone()))?;
        let job = jobs
            .iter()
            .min_by_key(|job| job.id != reference.id)
            .ok_or_else(|| invalid_id(&reference))?;
        match job.state {
            JobState::Pending(_) => {
                std::thread::sleep(Patience::Endless.pause(since).unwrap_or_default())
            }
            JobState::Running(_) if session.quiet => return Ok(()),
            JobState::Running(_) => {
                report::note(format_args!("Nodes are ready for job {reference}"));
                return Ok(());
            }
            _ => return Err(Failure::new(format!("Job {reference} no longer running"))),
        }
    }
}

pub fn write_script(
    session: &mut Session,
    out: &mut Stdout,
    words: &[Bytes],
) -> Result<(), Failure> {
    let (job, path) = match words {
        [what, job, path @ ..] if abbreviates(what, "batch_script", 5) && path.len() < 2 => {
            (one_id(job)?, path.first())
        }
        [what, ..] if abbreviates(what, "config", 6) => {
            return Err(Failure::new(
                "write config is not supported: save the output of `scontrol show config`",
            ));
        }
        _ => return Err(usage("write batch_script JOB [FILE|-]")),
    };
    let reply = session.client()?.call(Request::Script(job.clone()));
    let Reply::Script(script) =
        reply.map_err(|error| Failure::from(error).during("job script retrieval failed"))?
    else {
        return Err(Error::UnexpectedReply.into());
    };
    let path = path.cloned().unwrap_or_else(|| format!("slurm-{job}.sh").into());
    if &path[..] == b"-" {
        return Ok(out.write_all(&script)?);
    }
    // Scripts often hold secrets, and an administrator may be saving another user's.
    let file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path.as_path());
    file.and_then(|mut file| file.write_all(&script))
        .map_err(|error| Failure::new(format!("cannot write {path}: {error}")))?;
    session.inform(out, format_args!("batch script for job {job} written to {path}"))
}

pub fn completing(session: &mut Session, out: &mut Stdout, _: &[Bytes]) -> Result<(), Failure> {
    let filter = JobFilter { states: vec![StateCode::Completing], ..JobFilter::default() };
    let context = session.context()?;
    for job in session.client()?.jobs(filter)? {
        if let JobState::Completing { ending, still_held, .. } = &job.state {
            let ended = output::Value::Time(ending.at).to_text(&context);
            let since = duration(context.now.seconds_since(ending.at), DurationStyle::Full);
            let nodes = hostlist::compress(still_held);
            writeln!(
                out,
                "JobId={} EndTime={ended} CompletingTime={since} Nodes(COMPLETING)={nodes}",
                job.id
            )?;
        }
    }
    Ok(())
}
