//! Typed forms of the calls that several commands make.

use std::collections::HashMap;

use drover_model::{Job, JobAction, JobFilter, JobRef, JobState, Refusal, Step};
use drover_wire::call::{ClusterStatus, Cursor, History, Listing, Reply, Request, Row};

use crate::{Client, Error};

#[derive(Debug, Clone)]
pub struct JobWithSteps {
    pub job: Job,
    pub steps: Vec<Step>,
}

impl Client {
    pub fn cluster(&self) -> Result<ClusterStatus, Error> {
        match self.call(Request::Cluster)? {
            Reply::Cluster(status) => Ok(*status),
            _ => Err(Error::UnexpectedReply),
        }
    }

    /// Waiting, running and recently finished jobs, in order of id.
    pub fn jobs(&self, filter: JobFilter) -> Result<Vec<Job>, Error> {
        Ok(self.list(filter, None, false)?.into_iter().map(|entry| entry.job).collect())
    }

    /// Tells each waiting job when and where the scheduler expects it to start.
    pub fn add_estimates<'a>(&self, jobs: impl Iterator<Item = &'a mut Job>) -> Result<(), Error> {
        let mut queued =
            jobs.filter(|job| job.waiting().is_some() && job.eligible.is_some()).peekable();
        if queued.peek().is_none() {
            return Ok(());
        }
        let Reply::Estimates(estimates) = self.call(Request::Estimates)? else {
            return Err(Error::UnexpectedReply);
        };
        let estimates: HashMap<_, _> = estimates.into_iter().collect();
        for job in queued {
            if let JobState::Pending(waiting) = &mut job.state {
                waiting.estimate = estimates.get(&job.id).cloned().map(Box::new);
            }
        }
        Ok(())
    }

    /// Gathers every page of a [`Listing`].
    pub fn list(
        &self,
        filter: JobFilter,
        history: Option<History>,
        with_steps: bool,
    ) -> Result<Vec<JobWithSteps>, Error> {
        let mut listing = Listing { filter, history, with_steps, ..Listing::default() };
        let mut entries: Vec<JobWithSteps> = Vec::new();
        loop {
            listing.after = self.add_page(&listing, &mut entries)?;
            if listing.after.is_none() {
                return Ok(entries);
            }
        }
    }

    /// Returns where the next page starts, unless this was the last.
    pub fn add_page(
        &self,
        listing: &Listing,
        entries: &mut Vec<JobWithSteps>,
    ) -> Result<Option<Cursor>, Error> {
        let Reply::Rows { rows, next } = self.call(Request::List(Box::new(listing.clone())))?
        else {
            return Err(Error::UnexpectedReply);
        };
        entries.reserve(rows.len());
        for row in rows {
            match (row, entries.last_mut()) {
                (Row::Job(job), _) => entries.push(JobWithSteps { job: *job, steps: Vec::new() }),
                (Row::Sibling(sibling), Some(elder)) => {
                    let job = sibling.into_job(&elder.job);
                    entries.push(JobWithSteps { job, steps: Vec::new() })
                }
                (Row::Step(step), Some(entry)) => entry.steps.push(*step),
                (Row::Step(_) | Row::Sibling(_), None) => return Err(Error::UnexpectedReply),
            }
        }
        Ok(next)
    }

    /// Returns the jobs that the action was refused for.
    pub fn act(
        &self,
        filter: JobFilter,
        action: JobAction,
    ) -> Result<Vec<(JobRef, Refusal)>, Error> {
        match self.call(Request::Act { filter: Box::new(filter), action })? {
            Reply::Acted { refused, .. } => Ok(refused),
            _ => Err(Error::UnexpectedReply),
        }
    }
}
