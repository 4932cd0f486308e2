//! Finding the commands of the system that runs the enclosing job.
//!
//! `PATH` does not settle it: `drover env` in a login script puts Drover's `srun` before the site's.

use std::env::{split_paths, var, var_os};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use drover_model::{Job, JobFilter, JobRef};
use drover_wire::SOCKET_VARIABLE;

use crate::timeout::call_within;

const ANSWER_TIME: Duration = Duration::from_secs(10);

/// `job` is the enclosing job's id, as Slurm writes it.
pub fn command(name: &str, job: &str) -> Result<PathBuf> {
    let wants_drover = is_drovers(job);
    let is_drover = |program: &Path| program.canonicalize().ok().map(|to| to.ends_with("drover"));
    let path = var_os("PATH").unwrap_or_default();
    let mut programs = split_paths(&path).map(|directory| directory.join(name));
    programs.find(|program| is_drover(program) == Some(wants_drover)).with_context(|| {
        format!(
            "the {name} of the system that runs this job is not on PATH; add it, or use --hosts"
        )
    })
}

/// What one of those commands prints.
pub fn ask(name: &str, job: &str, arguments: &[&str]) -> Option<String> {
    let ran = Command::new(command(name, job).ok()?).args(arguments).stdin(Stdio::null()).output();
    Some(String::from_utf8_lossy(&ran.ok()?.stdout).into_owned())
}

fn is_drovers(job: &str) -> bool {
    let (Some(door), Ok(job)) = (var_os(SOCKET_VARIABLE), job.parse::<JobRef>()) else {
        return false;
    };
    let found = call_within(door.as_ref(), ANSWER_TIME, |client| client.jobs(JobFilter::job(job)));
    // Two systems may each have a job of this number, but hardly from the same second.
    let started = var("SLURM_JOB_START_TIME").ok();
    let is_this = |job: &Job| {
        job.run().is_some_and(|run| match &started {
            Some(started) => *started == run.started.seconds().to_string(),
            None => var_os("SLURM_JOB_ID").is_none() && !job.is_finished(),
        })
    };
    found.and_then(Result::ok).unwrap_or_default().iter().any(is_this)
}
