//! The records of the jobs that a user named, as they are now and at each change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use drover_client::Client;
use drover_model::{Coverage, Job, JobFilter, JobId, JobRef};
use drover_wire::call::History;
use drover_wire::watch::{Interest, Subject};

use super::Listener;

/// The controller compares each record that it lists with each name in the request.
const NAMES_PER_LISTING: usize = 64;

pub struct Selection {
    listener: Listener,
    named: BTreeMap<JobId, JobRef>,
}

pub enum News {
    /// Cut down to the tasks that were named. It may be older than one that was listed.
    Record { job: Box<Job>, has_next_attempt: bool },
    /// The named tasks have left this record for others.
    Emptied(JobId),
}

impl Selection {
    /// With the latest attempt of each record, however long ago it ended.
    pub fn open(client: &Client, references: &[JobRef]) -> Result<(Self, Vec<News>)> {
        let mut named: BTreeMap<JobId, JobRef> = BTreeMap::new();
        for reference in references {
            let known = named.entry(reference.id).or_insert_with(|| reference.clone());
            let both = known.tasks.as_ref().zip(reference.tasks.as_ref());
            known.tasks = both.map(|(known, more)| known.union(more));
        }
        let (feed, _) = client.feed(Interest::Jobs(named.keys().copied().collect()))?;
        let selection = Self { listener: Listener::new(feed), named };
        let jobs = list(selection.listener.feed.client(), selection.named.keys().copied())?;
        let by_id: BTreeSet<(JobId, usize)> = (jobs.iter().zip(0..))
            .flat_map(|(job, place)| [(job.id, place), (job.family(), place)])
            .collect();
        for reference in references {
            let mut records = by_id.range((reference.id, 0)..=(reference.id, usize::MAX));
            if records.all(|&(_, place)| reference.covers(&jobs[place]) == Coverage::Nothing) {
                bail!("there has never been a job {reference}; check the id with sacct");
            }
        }
        let news = jobs.iter().map(|job| selection.news(job, false)).collect();
        Ok((selection, news))
    }

    /// Whole commits, so that no task is ever between two records. After a gap, every record.
    pub fn next_within(&mut self, patience: Duration) -> Result<Vec<News>> {
        let Some(changes) = self.listener.next_within(patience)? else { return Ok(Vec::new()) };
        if changes.start.is_some() {
            let jobs = list(self.listener.feed.client(), self.named.keys().copied())?;
            return Ok(jobs.iter().map(|job| self.news(job, false)).collect());
        }
        let news = changes.changes.iter().filter_map(|change| match &change.subject {
            Subject::Job { job, has_next_attempt } => Some(self.news(job, *has_next_attempt)),
            Subject::Node(_) | Subject::NodeRemoved(_) => None,
        });
        Ok(news.collect())
    }

    fn news(&self, job: &Job, has_next_attempt: bool) -> News {
        let references = [job.id, job.family()].into_iter().filter_map(|id| self.named.get(&id));
        let coverage =
            references.map(|own| own.covers(job)).fold(Coverage::Nothing, Coverage::join);
        match coverage.narrow(job) {
            Some(job) => News::Record { job: Box::new(job), has_next_attempt },
            None => News::Emptied(job.id),
        }
    }
}

/// The stored records of these jobs and whole arrays.
pub fn list(client: &Client, ids: impl Iterator<Item = JobId>) -> Result<Vec<Job>> {
    let (references, mut jobs): (Vec<JobRef>, _) = (ids.map(JobRef::from).collect(), Vec::new());
    for some in references.chunks(NAMES_PER_LISTING) {
        let filter = JobFilter { jobs: some.to_vec(), ..JobFilter::default() };
        let entries = client.list(filter, Some(History::default()), false)?;
        jobs.extend(entries.into_iter().map(|entry| entry.job));
    }
    Ok(jobs)
}
