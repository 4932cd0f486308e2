//! Finding the jobs that an accounting query may concern, from the indexes alone.

use drover_model::{IndexSet, JobFilter, JobRef};
use rusqlite::{Params, params};

use crate::{Error, NOT_ENDED, Store, Window, job_number};

/// So many long queries can take turns without searching again. A million jobs take 8 MB of each.
const SEARCHES_KEPT: usize = 8;

#[derive(PartialEq)]
struct Search {
    jobs: Vec<JobRef>,
    uids: Vec<u32>,
    ended_from: i64,
    submitted_until: i64,
}

pub struct Found {
    search: Search,
    /// In order.
    pub ids: Vec<i64>,
}

impl Store {
    /// A search may read a great many entries, so later pages go on with what the first found.
    pub(crate) fn search(
        &self,
        filter: &JobFilter,
        window: Window,
        is_first_page: bool,
    ) -> Result<Found, Error> {
        let search = Search {
            jobs: filter.jobs.clone(),
            uids: filter.uids.clone(),
            ended_from: window.from.unwrap_or_default().0,
            // Times are compared in whole seconds.
            submitted_until: window.until.map_or(i64::MAX, |until| until.0.saturating_add(1000)),
        };
        let kept = self.found.borrow_mut().extract_if(.., |own| own.search == search).next();
        if let Some(found) = kept.filter(|_| !is_first_page) {
            return Ok(found);
        }
        let mut ids = match search.jobs.is_empty() {
            true => self.ids_by_time(&search)?,
            false => self.ids_by_name(&search.jobs)?,
        };
        ids.sort_unstable();
        ids.dedup();
        Ok(Found { search, ids })
    }

    pub(crate) fn keep_for_next_page(&self, found: Found) {
        let mut kept = self.found.borrow_mut();
        if kept.len() == SEARCHES_KEPT {
            kept.remove(0);
        }
        kept.push(found);
    }

    fn ids_by_time(&self, search: &Search) -> Result<Vec<i64>, Error> {
        let query = "SELECT id FROM jobs INDEXED BY jobs_by_user
            WHERE uid = ? AND ended >= ? AND (submitted <= ? OR ended = ?)";
        let users = match search.uids.is_empty() {
            true => self.users()?,
            false => search.uids.iter().copied().map(i64::from).collect(),
        };
        let mut ids = Vec::new();
        for uid in users {
            let bounds = [uid, search.ended_from, search.submitted_until, NOT_ENDED];
            ids.append(&mut self.numbers(query, bounds)?);
        }
        Ok(ids)
    }

    fn ids_by_name(&self, references: &[JobRef]) -> Result<Vec<i64>, Error> {
        let one_task = "SELECT id FROM jobs WHERE array_id = ?1 AND array_task = ?2
            UNION ALL SELECT id FROM jobs WHERE array_id = ?1 AND array_task IS NULL";
        let any_task = "SELECT ?1 UNION ALL SELECT id FROM jobs WHERE array_id = ?1";
        let mut ids = Vec::new();
        for reference in references {
            let id = job_number(reference.id);
            ids.append(&mut match reference.tasks.as_ref().and_then(IndexSet::only) {
                Some(task) => self.numbers(one_task, params![id, task])?,
                None => self.numbers(any_task, [id])?,
            });
        }
        Ok(ids)
    }

    /// Everyone who has ever had a job, at one look-up each.
    pub(crate) fn users(&self) -> Result<Vec<i64>, Error> {
        let query = "WITH RECURSIVE users (own) AS (
                SELECT min(uid) FROM jobs
                UNION ALL SELECT (SELECT min(uid) FROM jobs WHERE uid > own) FROM users WHERE own NOT NULL)
            SELECT own FROM users WHERE own NOT NULL";
        self.numbers(query, [])
    }

    pub(crate) fn numbers(&self, query: &str, parameters: impl Params) -> Result<Vec<i64>, Error> {
        let mut statement = self.connection.prepare_cached(query)?;
        Ok(statement.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}
