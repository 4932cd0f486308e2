//! `drover down`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use drover_client::{Client, ClusterDir, Error, Patience};
use drover_model::{JobAction, JobFilter};
use drover_slurm::shared::ACTIVE_STATES;
use drover_wire::SOCKET_VARIABLE;

use super::start::Starter;
use super::{Shape, files, host, stop};
use crate::output::{note, shown};
use crate::timeout::{ask, call_within};

const ANSWER_TIME: Duration = Duration::from_secs(60);
/// A controller that is silent for this long is replaced, which loses nothing.
const STUCK_TIME: Duration = Duration::from_secs(10);
/// Beyond the grace time, for the kill and its report.
const KILL_TIME: Duration = Duration::from_secs(15);

pub fn down(dir: &ClusterDir) -> Result<()> {
    if !dir.exists() {
        note(format_args!("no cluster is running in {}", shown(dir.path())));
        return Ok(());
    }
    let socket = std::env::var_os(SOCKET_VARIABLE).unwrap_or_default();
    if Path::new(&socket).starts_with(dir.nodes()) {
        bail!("this is one of the cluster's own jobs, which `down` would end; run it from outside");
    }
    let _control = files::take_control(dir)?;
    let was_up = host::is_claimed(dir)?;
    let database = Shape::saved(dir).and_then(|shape| shape.database()).unwrap_or_default();
    let outage = database.filter(|_| was_up).and_then(|database| database.ping().err());
    let cancelled = if was_up && outage.is_none() { cancel_jobs(dir) } else { Ok(()) };
    stop::everything(dir)?;
    if let Some(outage) = outage {
        note(format_args!(
            "running jobs were killed, but none is recorded as cancelled, so the next `drover up` \
             finds them in the queue: {outage}"
        ));
    }
    cancelled.context("the cluster has stopped, but its jobs are not all recorded as cancelled")?;
    let outcome = if was_up { "stopped the cluster" } else { "no cluster is running" };
    note(format_args!("{outcome} in {}", shown(dir.path())));
    Ok(())
}

/// Dead daemons are started for this, so that jobs get their SIGTERM and their last record.
fn cancel_jobs(dir: &ClusterDir) -> Result<()> {
    let call = |request: fn(&Client) -> Result<u64, Error>| -> Result<u64> {
        let answer = call_within(&dir.door(), ANSWER_TIME, request);
        Ok(answer.context("the controller does not answer")??)
    };
    if ask(&dir.door(), STUCK_TIME).is_none() {
        stop::terminate(dir, &dir.controllers())?;
    }
    let mut starter = Starter::new(dir)?;
    starter.ensure_leader()?;
    if call(cancel_and_count)? == 0 {
        return Ok(());
    }
    starter.ensure(&dir.agents()?)?;
    let grace = call(|client| Ok(client.cluster()?.settings.kill_wait.into()))?;
    let patience = Patience::For(Duration::from_secs(grace) + KILL_TIME);
    let since = Instant::now();
    let mut explained = false;
    // Jobs may submit others as they end.
    while call(cancel_and_count)? > 0 {
        if !explained && since.elapsed() > Duration::from_secs(2) {
            note(format_args!("waiting for jobs to end; they are killed after {grace} seconds"));
            explained = true;
        }
        std::thread::sleep(patience.pause(since).context("some jobs did not end in time")?);
    }
    Ok(())
}

fn cancel_and_count(client: &Client) -> Result<u64, Error> {
    let unfinished = JobFilter { states: ACTIVE_STATES.to_vec(), ..JobFilter::default() };
    client.act(unfinished.clone(), JobAction::Cancel)?;
    Ok(client.jobs(unfinished)?.len() as u64)
}
