//! Accounting queries, a page at a time so that none holds up the controller for long.

use drover_model::{Coverage, Job, JobFilter, JobId, RunId, StateCode, Step, StepId, Timestamp};

use crate::read::{IS_LATEST, JOBS_AT_ONCE};
use crate::sql::{Value, values};
use crate::{Error, Store, job_number, step_number};

/// Jobs looked at for one page, whether or not they match.
const JOBS_READ: usize = 4096;
const STEPS_AT_ONCE: usize = 64;
const STEPS_AFTER: &str =
    "SELECT record FROM steps WHERE job = ?1 AND attempt = ?2 AND step > ?3 ORDER BY step LIMIT ?4";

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
        take: impl FnMut(Entry) -> bool,
    ) -> Result<Option<Position>, Error> {
        let found = self.search(filter, window, after.is_none())?;
        let next = self.page(&found.ids, filter, window, with_steps, after, take)?;
        if next.is_some() {
            self.keep_for_next_page(found);
        }
        Ok(next)
    }

    fn page(
        &self,
        ids: &[i64],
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
        let first = after.map_or(0, |(run, _)| job_number(run.job));
        let ids = &ids[ids.partition_point(|&id| id < first)..];
        let query = format!(
            "SELECT record FROM jobs WHERE id = ?1 AND ended >= ?2 AND (?3 OR {IS_LATEST}) ORDER BY attempt"
        );
        let narrow = |job: Job| {
            let named = filter.jobs.iter().map(|own| own.covers(&job)).reduce(Coverage::join);
            let matches = after.is_none_or(|(last, _)| job.run_id() > last)
                && properties.matches_properties(&job)
                && falls_in(&job, &filter.states, window);
            matches.then(|| named.unwrap_or(Coverage::Whole).narrow(&job)).flatten()
        };
        for ids in ids[..ids.len().min(JOBS_READ)].chunks(JOBS_AT_ONCE) {
            let from = window.from.unwrap_or_default();
            let keys = ids.iter().map(|&id| values![id, from, window.all_attempts]);
            let jobs: Vec<Job> =
                self.records_of_each(&query, keys)?.into_iter().filter_map(narrow).collect();
            let keys =
                jobs.iter().filter(|_| with_steps).map(|job| steps_after(job.run_id(), None));
            let mut steps = self.records_of_each::<Step>(STEPS_AFTER, keys)?.into_iter().peekable();
            for job in jobs {
                let run = job.run_id();
                if !take(Entry::Job(Box::new(job))) {
                    return Ok(Some((run, None)));
                }
                let first = std::iter::from_fn(|| steps.next_if(|step| step.key.run == run));
                let take_step = |step| take(Entry::Step(Box::new(step)));
                if let Some(full) = self.visit_steps_from(run, first.collect(), take_step)? {
                    return Ok(Some((run, Some(full))));
                }
            }
        }
        // No attempt or step follows this position, whether or not its job matched.
        Ok((ids.len() > JOBS_READ).then(|| {
            let job = JobId(ids[JOBS_READ - 1].unsigned_abs());
            (RunId { job, attempt: u32::MAX }, Some(StepId::Numbered(u32::MAX)))
        }))
    }

    /// Returns the step at which `visit` asked to stop.
    pub fn visit_steps(
        &self,
        run: RunId,
        after: Option<StepId>,
        visit: impl FnMut(Step) -> bool,
    ) -> Result<Option<StepId>, Error> {
        self.visit_steps_from(run, self.records(STEPS_AFTER, steps_after(run, after))?, visit)
    }

    /// `steps` are an answer to [`STEPS_AFTER`]. If it was full, more may follow.
    fn visit_steps_from(
        &self,
        run: RunId,
        mut steps: Vec<Step>,
        mut visit: impl FnMut(Step) -> bool,
    ) -> Result<Option<StepId>, Error> {
        loop {
            let last = steps.get(STEPS_AT_ONCE - 1).map(|step| step.key.step);
            for step in steps {
                let id = step.key.step;
                if !visit(step) {
                    return Ok(Some(id));
                }
            }
            if last.is_none() {
                return Ok(None);
            }
            steps = self.records(STEPS_AFTER, steps_after(run, last))?;
        }
    }
}

fn steps_after(run: RunId, after: Option<StepId>) -> Vec<Value<'static>> {
    let after = after.map_or(step_number(StepId::Batch) - 1, step_number);
    values![run.job, run.attempt, after, STEPS_AT_ONCE as u32]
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
