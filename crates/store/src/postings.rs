//! What a job's tasks have published, which is kept for as long as the job's payload.

use drover_model::{Bytes, JobId, RunId, TaskId};

use crate::open::only;
use crate::sql::{Batch, values};
use crate::{Error, Store};

pub struct Posting {
    /// The job, or its array.
    pub family: JobId,
    pub run: RunId,
    pub task: TaskId,
    pub name: Bytes,
    pub value: Bytes,
}

pub fn write<'a>(batch: &mut Batch<'a>, postings: &'a [Posting], forgotten: &[JobId]) {
    for Posting { family, run, task, name, value } in postings {
        batch.add(
            "INSERT INTO postings VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (family, job, task, name) DO UPDATE SET attempt = ?5, value = ?6",
            values![*family, run.job, task.0, key(name), run.attempt, &**value],
        );
    }
    for &family in forgotten {
        batch.add("DELETE FROM postings WHERE family = ?1", values![family]);
    }
}

/// A name may be longer than an entry of PostgreSQL's indexes.
fn key(name: &[u8]) -> Vec<u8> {
    blake3::hash(name).as_bytes().to_vec()
}

impl Store {
    /// What is published under `name`, in the attempt `since` or a later one.
    pub fn posting(
        &self,
        family: JobId,
        since: RunId,
        task: TaskId,
        name: &[u8],
    ) -> Result<Option<Bytes>, Error> {
        let query = "SELECT value FROM postings
            WHERE family = ?1 AND job = ?2 AND task = ?3 AND name = ?4 AND attempt >= ?5";
        let batch = Batch::of(query, values![family, since.job, task.0, key(name), since.attempt]);
        Ok(self.collect(&batch, |row| row.bytes(0).map(Bytes::from))?.pop())
    }

    /// How many other names the task has published, and the bytes of their values.
    pub fn postings_besides(
        &self,
        family: JobId,
        since: RunId,
        task: TaskId,
        name: &[u8],
    ) -> Result<(u32, u32), Error> {
        let query = "SELECT count(*), coalesce(sum(length(value)), 0) FROM postings
            WHERE family = ?1 AND job = ?2 AND task = ?3 AND name != ?4 AND attempt >= ?5";
        let batch = Batch::of(query, values![family, since.job, task.0, key(name), since.attempt]);
        let row = only(self.collect(&batch, Ok)?)?;
        let count = |column| row.integer(column).map(|count| count.try_into().unwrap_or(u32::MAX));
        Ok((count(0)?, count(1)?))
    }
}
