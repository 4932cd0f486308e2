//! Accounting queries, a page at a time so that none holds up the controller for long.

use std::collections::BTreeSet;

use drover_model::{Coverage, IndexSet, Job, JobFilter, RunId, StateCode, Step, StepId, Timestamp};
use rusqlite::params;

use crate::read::IS_LATEST;
use crate::{Error, NOT_ENDED, Store, decode, job_number, step_number};

/// Rows looked at for one page, whether or not they match.
const JOBS_READ: usize = 4096;

#[derive(Debug, Clone, Copy, Default)]
pub struct Window {
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub all_attempts: bool,
}

pub enum Entry {
    Job(Box<Job>),
    Step(Box<Step>),
}

/// A job's row, or one of its steps'.
pub type Position = (RunId, Option<StepId>);

impl Store {
    /// Hands `take` each entry after `after`, until it says that the page is full. Returns where
    /// the next page starts, unless this was the last.
    pub fn history(
        &self,
        filter: &JobFilter,
        window: Window,
        with_steps: bool,
        after: Option<Position>,
        mut take: impl FnMut(Entry) -> bool,
    ) -> Result<Option<Position>, Error> {
        if let Some((run, step)) = after.filter(|_| with_steps)
            && let Some(full) =
                self.visit_steps(run, step, |step| take(Entry::Step(Box::new(step))))?
        {
            return Ok(Some((run, Some(full))));
        }
        let properties = JobFilter { jobs: Vec::new(), states: Vec::new(), ..filter.clone() };
        let runs = self.candidates(filter, window, after.map(|(run, _)| run))?;
        let query = format!(
            "SELECT record FROM jobs WHERE id = ? AND attempt = ? AND ended >= ? AND (? OR {IS_LATEST}) AND coalesce(uid = ?, 1)"
        );
        let mut statement = self.connection.prepare_cached(&query)?;
        let only_uid = filter.uids.first().filter(|_| filter.uids.len() == 1);
        for &run in &runs {
            let parameters = params![
                job_number(run.job),
                run.attempt,
                window.from.unwrap_or_default().0,
                window.all_attempts,
                only_uid
            ];
            let Some(job) = statement
                .query_and_then(parameters, |row| decode::<Job>(row, 0))?
                .next()
                .transpose()?
            else {
                continue;
            };
            let named = filter
                .jobs
                .iter()
                .map(|reference| reference.covers(&job))
                .reduce(Coverage::join)
                .unwrap_or(Coverage::Whole);
            let matches =
                properties.matches_properties(&job) && falls_in(&job, &filter.states, window);
            let Some(job) = matches.then(|| named.narrow(&job)).flatten() else { continue };
            if !take(Entry::Job(Box::new(job))) {
                return Ok(Some((run, None)));
            }
            if with_steps
                && let Some(full) =
                    self.visit_steps(run, None, |step| take(Entry::Step(Box::new(step))))?
            {
                return Ok(Some((run, Some(full))));
            }
        }
        // No step follows this position, whether or not its job matched.
        Ok(runs
            .last()
            .filter(|_| runs.len() == JOBS_READ)
            .map(|&run| (run, Some(StepId::Numbered(u32::MAX)))))
    }

    /// Returns the step at which `visit` asked to stop.
    pub fn visit_steps(
        &self,
        run: RunId,
        after: Option<StepId>,
        mut visit: impl FnMut(Step) -> bool,
    ) -> Result<Option<StepId>, Error> {
        let mut statement = self.connection.prepare_cached(
            "SELECT record FROM steps WHERE job = ? AND attempt = ? AND step > ? ORDER BY step",
        )?;
        let mut rows = statement.query(params![
            job_number(run.job),
            run.attempt,
            after.map_or(step_number(StepId::Batch) - 1, step_number)
        ])?;
        while let Some(row) = rows.next()? {
            let step: Step = decode(row, 0)?;
            let id = step.key.step;
            if !visit(step) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// The next attempts that might match, in order.
    fn candidates(
        &self,
        filter: &JobFilter,
        window: Window,
        after: Option<RunId>,
    ) -> Result<Vec<RunId>, Error> {
        let (id, attempt) =
            after.map_or((0, -1), |run| (job_number(run.job), i64::from(run.attempt)));
        let mut runs = BTreeSet::new();
        let mut select = |condition: &str,
                          first: i64,
                          key: i64,
                          task: Option<u32>|
         -> Result<(), Error> {
            let query = format!(
                "SELECT id, attempt FROM jobs WHERE (id, attempt) > (?1, ?2) AND {condition} ORDER BY id, attempt LIMIT {JOBS_READ}"
            );
            let run = |row: &rusqlite::Row<'_>| {
                Ok(RunId {
                    job: drover_model::JobId(row.get::<_, i64>(0)?.unsigned_abs()),
                    attempt: row.get(1)?,
                })
            };
            let mut statement = self.connection.prepare_cached(&query)?;
            for run in statement.query_map(params![first, attempt, key, task], run)? {
                runs.insert(run?);
            }
            Ok(())
        };
        for reference in &filter.jobs {
            let (key, task) =
                (job_number(reference.id), reference.tasks.as_ref().and_then(IndexSet::only));
            let condition = if task.is_some() {
                "array_id = ?3 AND (array_task = ?4 OR array_task IS NULL)"
            } else {
                "(id = ?3 OR array_id = ?3) AND ?4 IS NULL"
            };
            select(condition, id, key, task)?;
        }
        if filter.jobs.is_empty() {
            let mut first = id;
            if let Some(from) = window.from.filter(|_| after.is_none()) {
                let query = format!(
                    "SELECT coalesce(min(id), {NOT_ENDED}) FROM jobs INDEXED BY jobs_by_end WHERE ended >= ?"
                );
                first = self
                    .connection
                    .prepare_cached(&query)?
                    .query_row([from.0], |row| row.get(0))?;
            }
            select("?3 = 0 AND ?4 IS NULL", first, 0, None)?;
        }
        Ok(runs.into_iter().take(JOBS_READ).collect())
    }
}

fn falls_in(job: &Job, states: &[StateCode], window: Window) -> bool {
    let (from, until) =
        (window.from.unwrap_or(Timestamp(i64::MIN)), window.until.unwrap_or(Timestamp(i64::MAX)));
    // Times are given and printed in whole seconds.
    let overlaps = |start: Timestamp, end: Option<Timestamp>| {
        start.seconds() <= until.seconds() && end.is_none_or(|end| end.seconds() >= from.seconds())
    };
    let (started, ended) = (job.run().map(|run| run.started), job.ending().map(|ending| ending.at));
    let was_in = |&state: &StateCode| match state {
        StateCode::Pending => {
            overlaps(job.submitted, started.or(ended))
                && (window.from.is_some() || job.waiting().is_some())
        }
        StateCode::Running => {
            started.is_some_and(|started| overlaps(started, ended))
                && (window.from.is_some() || ended.is_none())
        }
        StateCode::Suspended | StateCode::Completing => job.code() == state,
        _ => job
            .ending()
            .is_some_and(|ending| ending.outcome.code() == state && overlaps(ending.at, ended)),
    };
    if states.is_empty() { overlaps(job.submitted, ended) } else { states.iter().any(was_in) }
}
