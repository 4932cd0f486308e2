//! `tm_attach`. The node checks the process again before it takes it in; the checks here are for
//! the sake of the right error.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use drover_client::{Client, own_task, parse_pbs_id};
use drover_model::{Bytes, JobFilter, JobRef, StateCode, StepSample, TaskId, TaskSpec};
use drover_wire::call::{Reply, Request};
use drover_wire::task::Outline;

use crate::connection::{client, find, own_job};
use crate::failure::{Failure, Result};

const LOOK_AGAIN: Duration = Duration::from_millis(50);

pub fn attach(job: Option<Bytes>, pid: u32, named_host: Option<Bytes>) -> Result<TaskId> {
    let client = client()?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let job = match job.filter(|id| !id.is_empty()) {
        Some(id) => str::from_utf8(&id).ok().and_then(parse_pbs_id).ok_or(Failure::NotFound)?,
        None => own_job().map_or_else(|| only_job_on(&client, &host), Ok)?,
    };
    let (tasks, outline) = client.tasks_of(job.clone())?;
    let is_inside = own_job() == Some(job);
    let slot = slot_on(&outline, &host, named_host, is_inside).ok_or(Failure::NotFound)?;
    if outline.is_sandboxed {
        return Err(Failure::NotImplemented);
    }
    let process = std::fs::metadata(format!("/proc/{pid}")).map_err(|_| Failure::NoProcess)?;
    if process.uid() != outline.owner_uid {
        return Err(Failure::Owner);
    }
    let is_taken = |sample: &StepSample| {
        let mut same = sample.processes.iter().filter(|process| process.pid == pid);
        same.any(|process| process.task.is_some() || sample.step.run.job != outline.job)
    };
    if samples(&client, None, &host)?.iter().any(is_taken) {
        return Err(Failure::Session);
    }
    let parent = own_task().filter(|_| is_inside).unwrap_or(TaskId::NONE);
    let spec = TaskSpec { slot, parent, is_relayed: false, attached_pid: Some(pid) };
    let (step, _) = tasks.start(spec, Vec::new(), Vec::new())?;
    let task = TaskId::of_step(step.step);
    // The caller may go on to start processes, which must be born inside.
    loop {
        let samples = samples(&client, Some(outline.job.into()), &host)?;
        if samples.iter().any(|sample| sample.step == step && is_taken(sample)) {
            return Ok(task);
        }
        match find(&tasks, task)?.exit {
            Some(exit) if exit.status() == 0 => return Ok(task),
            Some(_) => return Err(Failure::System),
            None => std::thread::sleep(LOOK_AGAIN),
        }
    }
}

/// Several nodes may share this machine, so a process of the job is believed about its own.
fn slot_on(outline: &Outline, host: &str, named: Option<Bytes>, is_inside: bool) -> Option<u32> {
    let is_this_machine =
        |name: &Bytes| ["", "localhost", host].iter().any(|own| own.as_bytes() == &name[..]);
    let named = named.filter(|name| !is_this_machine(name));
    let here = (0..).zip(outline.slots()).filter(|(_, group)| {
        group.host == host && named.as_ref().is_none_or(|name| group.node.as_bytes() == &name[..])
    });
    let here: Vec<u32> = here.map(|(slot, _)| slot).collect();
    let own = std::env::var("PBS_VNODENUM").ok().and_then(|slot| slot.parse().ok());
    own.filter(|own| is_inside && here.contains(own)).or(here.first().copied())
}

fn only_job_on(client: &Client, host: &str) -> Result<JobRef> {
    let nodes = client.cluster()?.nodes.into_iter().map(|status| status.node);
    let filter = JobFilter {
        uids: vec![rustix::process::getuid().as_raw()],
        states: vec![StateCode::Running],
        nodes: nodes.filter(|node| node.facts.host == host).map(|node| node.name).collect(),
        ..JobFilter::default()
    };
    match &client.jobs(filter)?[..] {
        [job] => Ok(job.reference()),
        _ => Err(Failure::NotFound),
    }
}

fn samples(client: &Client, job: Option<JobRef>, host: &str) -> Result<Vec<StepSample>> {
    match client.call(Request::Sample { job, host: Some(host.to_owned()) })? {
        Reply::Samples { samples, .. } => Ok(samples),
        _ => Err(Failure::System),
    }
}
