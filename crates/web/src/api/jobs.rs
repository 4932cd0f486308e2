//! One job: its record, and cancelling it.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use drover_client::Client;
use drover_model::{
    Bytes, JobAction, JobFilter, JobRef, NodeShare, RefusalKind, StateCode, Timestamp, hostlist,
};
use drover_slurm::shared::{exit_code, reason};
use drover_wire::call::{History, Listing};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Bearer, Problem};

/// One attempt of a job or of an array's task, or the tasks of an array that still wait.
#[derive(Serialize, ToSchema)]
pub struct Job {
    /// As `squeue` shows it, and as paths take it: `12`, `12_3` or `12_[4-99]`.
    id: String,
    /// Each task of an array gets one of its own.
    job_id: u64,
    /// 0, and one more after each requeue.
    attempt: u32,
    name: String,
    user: String,
    uid: u32,
    account: Option<String>,
    qos: Option<String>,
    /// The one that it runs in, or those that it waits in.
    partitions: Vec<String>,
    /// Slurm's name, such as `PENDING`, `RUNNING` or `COMPLETED`.
    state: &'static str,
    /// Slurm's code for why it waits or failed.
    reason: Option<&'static str>,
    priority: u32,
    /// A host list, which is empty until it starts.
    nodes: String,
    /// Like the CPUs, GPUs and memory: what it has, or else the least that it needs.
    node_count: u64,
    cpus: u64,
    gpus: u64,
    memory_mb: u64,
    submitted: i64,
    started: Option<i64>,
    ended: Option<i64>,
    /// Without pauses.
    elapsed_seconds: u64,
    time_limit_seconds: Option<u64>,
    exit_code: Option<u8>,
    exit_signal: Option<u8>,
    /// Whether it was submitted with `--checkpoint` or `--checkpoint-signal`.
    checkpointable: bool,
    working_directory: String,
    command: Option<String>,
    comment: Option<String>,
}

/// JSON has no room for bytes that are not UTF-8.
pub fn text(bytes: &Bytes) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Job {
    /// Of the fields whose length its owner chose.
    pub fn text_bytes(&self) -> usize {
        let always = [&self.id, &self.name, &self.nodes, &self.working_directory];
        let sometimes = [&self.account, &self.qos, &self.command, &self.comment];
        let texts = always.into_iter().chain(sometimes.into_iter().flatten());
        texts.chain(&self.partitions).map(String::len).sum()
    }
}

impl From<&drover_model::Job> for Job {
    fn from(job: &drover_model::Job) -> Self {
        let (spec, needs) = (&job.spec, &job.needs);
        let held = |each: fn(&NodeShare) -> u64, needed: u64| {
            job.allocation().iter().map(each).reduce(u64::saturating_add).unwrap_or(needed)
        };
        let exit = job.ending().map(|_| exit_code(job));
        Self {
            id: job.reference().to_string(),
            job_id: job.id.0,
            attempt: job.attempt,
            name: text(&spec.name),
            user: job.owner.name.clone(),
            uid: job.owner.uid,
            account: spec.account.as_ref().map(text),
            qos: spec.qos.as_ref().map(text),
            partitions: job.partitions().to_vec(),
            state: job.code().name(),
            reason: Some(reason(job)).filter(|&reason| reason != "None"),
            priority: job.priority,
            nodes: hostlist::compress(job.nodes()),
            node_count: held(|_| 1, needs.nodes.into()),
            cpus: held(|share| share.cpus.len().into(), needs.cpus.into()),
            gpus: held(|share| share.gpus.len() as u64, needs.gpus.into()),
            memory_mb: held(|share| share.memory_mb, needs.memory_mb),
            submitted: job.submitted.seconds(),
            started: job.run().map(|run| run.started.seconds()),
            ended: job.ending().map(|ending| ending.at.seconds()),
            elapsed_seconds: job.elapsed(Timestamp::from(std::time::SystemTime::now())),
            time_limit_seconds: job.time_limit.seconds(),
            exit_code: exit.map(|exit| exit.status),
            exit_signal: exit.map(|exit| exit.signal).filter(|&signal| signal != 0),
            checkpointable: spec.checkpoint.is_some(),
            working_directory: text(&spec.work_dir),
            command: spec.command.as_ref().map(text),
            comment: spec.comment.as_ref().map(text),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Named {
    /// A job or a whole array, such as `12`, or tasks of an array, such as `12_3`.
    job: String,
}

impl Named {
    pub fn reference(&self) -> Result<JobRef, Problem> {
        self.job.parse().map_err(Problem::invalid)
    }
}

/// The first record that the reference names, however long ago it ended.
pub fn find(client: &Client, job: &JobRef) -> Result<drover_model::Job, Problem> {
    let (filter, history) = (JobFilter::job(job.clone()), Some(History::default()));
    let unknown = || RefusalKind::UnknownJob.because(format!("there has never been a job {job}"));
    Ok(first(client, filter, history)?.ok_or_else(unknown)?)
}

fn first(
    client: &Client,
    filter: JobFilter,
    history: Option<History>,
) -> Result<Option<drover_model::Job>, Problem> {
    let mut listing = Listing { filter, history, most_rows: Some(1), ..Listing::default() };
    let mut found = Vec::new();
    loop {
        listing.after = client.add_page(&listing, &mut found)?;
        if !found.is_empty() || listing.after.is_none() {
            return Ok(found.into_iter().next().map(|entry| entry.job));
        }
    }
}

/// A client that polls an array must not see it completed before all of it has.
fn least_complete(client: &Client, job: &JobRef) -> Result<drover_model::Job, Problem> {
    use StateCode::*;
    let any = find(client, job)?;
    if any.array.is_none() {
        return Ok(any);
    }
    let among =
        |states: &[StateCode]| JobFilter { states: states.to_vec(), ..JobFilter::job(job.clone()) };
    if let Some(unfinished) =
        first(client, among(&[Pending, Running, Suspended, Completing]), None)?
    {
        return Ok(unfinished);
    }
    let failed = among(&[Cancelled, Failed, Timeout, NodeFail, OutOfMemory, Deadline, Preempted]);
    Ok(first(client, failed, Some(History::default()))?.unwrap_or(any))
}

/// Read a job
///
/// Its latest attempt. An array is shown by a task that has not ended, or else one that did not
/// complete, if it has any. For all the tasks of an array, ask `/v1/history?job=ID`.
#[utoipa::path(get, path = "/v1/jobs/{job}", operation_id = "get_job", tag = "jobs", params(Named), responses(
    (status = 200, description = "The job", body = Job),
    (status = "default", description = "Refused", body = Problem),
))]
pub async fn show(bearer: Bearer, Path(named): Path<Named>) -> Result<Response, Problem> {
    bearer.answer(move |client| Ok(Job::from(&least_complete(client, &named.reference()?)?))).await
}

/// Cancel a job
///
/// As `scancel` does. The job's processes may take a moment longer to end.
#[utoipa::path(delete, path = "/v1/jobs/{job}", operation_id = "cancel_job", tag = "jobs", params(Named), responses(
    (status = 204, description = "It is cancelled"),
    (status = "default", description = "Refused", body = Problem),
))]
pub async fn cancel(bearer: Bearer, Path(named): Path<Named>) -> Result<StatusCode, Problem> {
    let filter = JobFilter::job(named.reference()?);
    let refused = bearer.work(|client| Ok(client.act(filter, JobAction::Cancel)?)).await?;
    refused.into_iter().next().map_or(Ok(StatusCode::NO_CONTENT), |(_, why)| Err(why.into()))
}
