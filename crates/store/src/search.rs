//! Finding the jobs that an accounting query may concern, from the indexes alone.

use drover_model::{IndexSet, JobFilter, JobRef};

use crate::sql::{Batch, values};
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
            WHERE uid = ?1 AND ended >= ?2 AND (submitted <= ?3 OR ended = ?4)";
        let users = match search.uids.is_empty() {
            true => self.users()?,
            false => search.uids.iter().copied().map(i64::from).collect(),
        };
        let bounds = |uid: i64| values![uid, search.ended_from, search.submitted_until, NOT_ENDED];
        self.numbers(&Batch::of_each(query, users.into_iter().map(bounds)))
    }

    /// Some may be there twice, and some may be no job's.
    pub(crate) fn ids_by_name(&self, references: &[JobRef]) -> Result<Vec<i64>, Error> {
        let one_task = "SELECT id FROM jobs WHERE array_id = ?1 AND array_task = ?2
            UNION ALL SELECT id FROM jobs WHERE array_id = ?1 AND array_task IS NULL";
        let any_task = "SELECT id FROM jobs WHERE array_id = ?1 ORDER BY array_task";
        let (mut ids, mut batch) = (Vec::new(), Batch::default());
        for reference in references {
            match reference.tasks.as_ref().and_then(IndexSet::only) {
                Some(task) => batch.add(one_task, values![reference.id, task]),
                None => {
                    ids.push(job_number(reference.id));
                    batch.add(any_task, values![reference.id]);
                }
            }
        }
        ids.append(&mut self.numbers(&batch)?);
        Ok(ids)
    }

    /// Everyone who has a job in the store, in order, at one look-up each.
    pub(crate) fn users(&self) -> Result<Vec<i64>, Error> {
        let query = "WITH RECURSIVE users (own) AS (
                SELECT min(uid) FROM jobs
                UNION ALL SELECT (SELECT min(uid) FROM jobs WHERE uid > own) FROM users WHERE own IS NOT NULL)
            SELECT own FROM users WHERE own IS NOT NULL";
        self.numbers(&Batch::of(query, values![]))
    }
}
