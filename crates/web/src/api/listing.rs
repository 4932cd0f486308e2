//! The queue and the history, a page at a time.

use axum::extract::Query;
use axum::response::Response;
use drover_client::Client;
use drover_model::{JobFilter, JobId, RunId, Timestamp, hostlist};
use drover_slurm::shared::{ACTIVE_STATES, parse_states};
use drover_slurm::values::user;
use drover_wire::call::{Cursor, History, Listing};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::jobs::Job;
use super::{Bearer, Problem};

const USUAL_PAGE: usize = 1000;
const LONGEST_PAGE: usize = 10_000;
/// An array's tasks share their texts until they become JSON, so their number bounds too little.
const PAGE_TEXT_BYTES: usize = 1 << 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// One job or array, or tasks of an array.
    job: Option<String>,
    /// Names or uids, between commas.
    user: Option<String>,
    /// Slurm's states between commas, or `all`.
    state: Option<String>,
    /// Names between commas.
    partition: Option<String>,
    /// Names between commas.
    account: Option<String>,
    /// One job name.
    name: Option<String>,
    /// A host list.
    node: Option<String>,
    /// For the history: jobs that had not ended by this time.
    from: Option<i64>,
    /// For the history: jobs that had been submitted by this time.
    until: Option<i64>,
    /// For the history: also the attempts that were requeued.
    attempts: Option<bool>,
    /// The most jobs in a page: 1000, and at most 10000.
    limit: Option<usize>,
    /// The `next` of the page before, or a `job_id`.
    after: Option<String>,
}

/// In order of `job_id`.
#[derive(Default, Serialize, ToSchema)]
pub struct JobPage {
    jobs: Vec<Job>,
    /// Null on the last page. Any other page may be short, or even empty.
    next: Option<String>,
}

pub fn page_length(limit: Option<usize>) -> Result<usize, Problem> {
    let length = Some(limit.unwrap_or(USUAL_PAGE)).filter(|own| (1..=LONGEST_PAGE).contains(own));
    length.ok_or_else(|| Problem::invalid(format!("limit must be from 1 to {LONGEST_PAGE}")))
}

fn words(list: &Option<String>) -> impl Iterator<Item = &str> {
    list.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|word| !word.is_empty())
}

fn parse_cursor(text: &str) -> Option<Cursor> {
    let (job, attempt) = match text.split_once('.') {
        Some((job, attempt)) => (job, attempt.parse().ok()?),
        None => (text, u32::MAX),
    };
    Some(Cursor { run: RunId { job: JobId(job.parse().ok()?), attempt }, step: None })
}

impl Selection {
    fn filter(&self) -> Result<JobFilter, Problem> {
        let job = self.job.as_deref().map(str::parse).transpose().map_err(Problem::invalid)?;
        let uids = words(&self.user).map(user::uid).collect::<Result<_, _>>();
        let nodes = hostlist::expand(self.node.as_deref().unwrap_or_default());
        Ok(JobFilter {
            jobs: job.into_iter().collect(),
            uids: uids.map_err(Problem::invalid)?,
            names: self.name.iter().map(|name| name.as_str().into()).collect(),
            states: parse_states(self.state.as_deref().unwrap_or("")).map_err(Problem::invalid)?,
            partitions: words(&self.partition).map(Into::into).collect(),
            accounts: words(&self.account).map(Into::into).collect(),
            nodes: nodes.map_err(Problem::invalid)?,
            ..JobFilter::default()
        })
    }

    fn page(&self, client: &Client, history: Option<History>) -> Result<JobPage, Problem> {
        let (length, mut filter) = (page_length(self.limit)?, self.filter()?);
        let lost = || Problem::invalid("after takes the next of the page before, or a job_id");
        let after = self.after.as_deref().map(|text| parse_cursor(text).ok_or_else(lost));
        match words(&self.state).next() {
            // Only states that no job here is ever in.
            Some(_) if filter.states.is_empty() => return Ok(JobPage::default()),
            None if history.is_none() => filter.states = ACTIVE_STATES.to_vec(),
            _ => {}
        }
        // One more tells whether this page is the last.
        let (after, most_rows) = (after.transpose()?, Some(length + 1));
        let listing = Listing { filter, history, with_steps: false, after, most_rows };
        let mut entries = Vec::new();
        let mut next = client.add_page(&listing, &mut entries)?.map(|cursor| cursor.run);
        let (mut jobs, mut bytes, mut last) = (Vec::new(), 0, None);
        for entry in &entries {
            if jobs.len() == length || bytes >= PAGE_TEXT_BYTES {
                next = last;
                break;
            }
            let job = Job::from(&entry.job);
            (bytes, last) = (bytes + job.text_bytes(), Some(entry.job.run_id()));
            jobs.push(job);
        }
        Ok(JobPage { jobs, next: next.map(|run| format!("{}.{}", run.job, run.attempt)) })
    }
}

/// List the queue
///
/// What `squeue` shows: unfinished jobs, unless `state` says otherwise.
#[utoipa::path(get, path = "/v1/jobs", operation_id = "list_jobs", tag = "jobs", params(Selection), responses(
    (status = 200, description = "A page of jobs", body = JobPage),
    (status = "default", description = "Refused", body = Problem),
))]
pub async fn queue(bearer: Bearer, Query(wanted): Query<Selection>) -> Result<Response, Problem> {
    if wanted.from.or(wanted.until).is_some() || wanted.attempts.is_some() {
        return Err(Problem::invalid("from, until and attempts are for /v1/history"));
    }
    bearer.answer(move |client| wanted.page(client, None)).await
}

/// Read the history
///
/// What `sacct --allusers --allocations` shows, and of all time unless `from` is given.
#[utoipa::path(get, path = "/v1/history", operation_id = "list_history", tag = "jobs", params(Selection), responses(
    (status = 200, description = "A page of jobs", body = JobPage),
    (status = "default", description = "Refused", body = Problem),
))]
pub async fn history(bearer: Bearer, Query(wanted): Query<Selection>) -> Result<Response, Problem> {
    let window = History {
        from: wanted.from.map(Timestamp::from_seconds),
        until: wanted.until.map(Timestamp::from_seconds),
        all_attempts: wanted.attempts.unwrap_or(false),
    };
    bearer.answer(move |client| wanted.page(client, Some(window))).await
}
