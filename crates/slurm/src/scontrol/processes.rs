//! `listpids` and `pidinfo`: the processes in steps' containers.

use std::io::Write;

use drover_model::{Bytes, JobFilter, RefusalKind};
use serde_json::json;

use super::{Session, usage};
use crate::failure::Failure;
use crate::options::Value;
use crate::output::{Stdout, json};
use crate::sampling;
use crate::selection::{Target, this_host};

/// On this machine, or on the node named.
pub fn list(session: &mut Session, out: &mut Stdout, words: &[Bytes]) -> Result<(), Failure> {
    if words.len() > 2 {
        return Err(usage("listpids [JOB[.STEP]|* [NODE]]"));
    }
    let id = words.first().filter(|word| &word[..] != b"*");
    let target: Option<Target> =
        id.map(|id| Value(id).text()?.parse()).transpose().map_err(Failure::new)?;
    let (job, step) = target.map(|target| (target.job, target.step)).unzip();
    let node = words.get(1);
    let mut samples =
        match sampling::samples(session.client()?, job, node.is_none().then(this_host)) {
            Err(error) if error.refusal_kind() == Some(RefusalKind::UnknownJob) => Vec::new(),
            samples => samples?,
        };
    samples.retain(|sample| {
        step.flatten().is_none_or(|step| step == sample.step.step)
            && node.is_none_or(|node| sample.node.as_bytes() == &node[..])
    });
    samples.sort_by(|left, right| (left.step, &left.node).cmp(&(right.step, &right.node)));
    let rows = samples
        .iter()
        .flat_map(|sample| sample.processes.iter().map(move |process| (sample, process)));
    if session.json {
        let objects = rows.map(|(sample, process)| {
            json!({
                "global_task_id": process.task.map(|task| task.rank),
                "job_id": sample.step.run.job.0,
                "local_task_id": process.task.map(|task| task.local),
                "pid": process.pid,
                "step_id": sample.step.step.to_string(),
                "node": &*sample.node,
            })
        });
        json::write_document(out, "listpids", objects, &session.context()?)?;
    } else {
        writeln!(out, "PID      JOBID    STEPID   LOCALID GLOBALID")?;
        for (sample, process) in rows {
            let [local, rank] = process.task.map_or(["-".into(), "-".into()], |task| {
                [task.local, task.rank].map(|id| id.to_string())
            });
            let (job, step) = (sample.step.run.job.0, sample.step.step.to_string());
            writeln!(out, "{:<8} {job:<8} {step:<8} {local:<7} {rank:<8}", process.pid)?;
        }
    }
    match id {
        Some(id) if samples.is_empty() => {
            let place = node.map_or_else(this_host, Bytes::to_string);
            Err(Failure::new(format!("There are no steps for job {id} on node {place}.")))
        }
        _ => Ok(()),
    }
}

/// Slurm gives a job with no limit this long.
const YEAR_SECONDS: u64 = 365 * 86_400;

pub fn owner(session: &mut Session, out: &mut Stdout, words: &[Bytes]) -> Result<(), Failure> {
    let [pid] = words else { return Err(usage("pidinfo PID")) };
    let pid: u32 =
        Value(pid).number().map_err(|why| Failure::new(format!("Invalid pid {pid}: {why}")))?;
    let not_found = || {
        Failure::new(format!(
            "Failed to locate job for requested pid {pid}: it is in no step that you may see"
        ))
    };
    let client = session.client()?;
    let samples = sampling::samples(client, None, Some(this_host()))?;
    let sample =
        samples.iter().find(|sample| sample.processes.iter().any(|process| process.pid == pid));
    let id = sample.ok_or_else(not_found)?.step.run.job;
    let job = client
        .jobs(JobFilter::job(id))?
        .into_iter()
        .find(|job| job.id == id)
        .ok_or_else(not_found)?;
    let context = session.context()?;
    let started = job.run().map_or(context.now, |run| run.started);
    let end = job.limit_expires().unwrap_or(started.plus_seconds(YEAR_SECONDS));
    writeln!(out, "Slurm JobId={id} ends at {}", context.date_of(end))?;
    Ok(writeln!(out, "Job remaining time is {} seconds", end.seconds_since(context.now))?)
}
