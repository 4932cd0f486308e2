//! What a job's tasks have published, which is kept for as long as the job's payload.

use drover_model::{Bytes, JobId, RunId, TaskId};
use rusqlite::{OptionalExtension, Transaction, params};

use crate::{Error, Store, job_number};

pub struct Posting {
    /// The job, or its array.
    pub family: JobId,
    pub run: RunId,
    pub task: TaskId,
    pub name: Bytes,
    pub value: Bytes,
}

pub fn write(
    transaction: &Transaction<'_>,
    postings: &[Posting],
    forgotten: &[JobId],
) -> rusqlite::Result<()> {
    for Posting { family, run, task, name, value } in postings {
        transaction
            .prepare_cached("INSERT OR REPLACE INTO postings VALUES (?, ?, ?, ?, ?, ?)")?
            .execute(params![
                job_number(*family),
                job_number(run.job),
                task.0,
                name.0,
                run.attempt,
                value.0
            ])?;
    }
    for &family in forgotten {
        transaction
            .prepare_cached("DELETE FROM postings WHERE family = ?")?
            .execute([job_number(family)])?;
    }
    Ok(())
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
        let mut statement = self.connection.prepare_cached(
            "SELECT value FROM postings WHERE family = ? AND job = ? AND task = ? AND name = ? AND attempt >= ?",
        )?;
        let key = params![job_number(family), job_number(since.job), task.0, name, since.attempt];
        Ok(statement.query_row(key, |row| row.get(0).map(Bytes)).optional()?)
    }

    /// How many other names the task has published, and the bytes of their values.
    pub fn postings_besides(
        &self,
        family: JobId,
        since: RunId,
        task: TaskId,
        name: &[u8],
    ) -> Result<(u32, u32), Error> {
        let mut statement = self.connection.prepare_cached(
            "SELECT count(*), coalesce(sum(length(value)), 0) FROM postings
                WHERE family = ? AND job = ? AND task = ? AND name != ? AND attempt >= ?",
        )?;
        let key = params![job_number(family), job_number(since.job), task.0, name, since.attempt];
        Ok(statement.query_row(key, |row| Ok((row.get(0)?, row.get(1)?)))?)
    }
}
