//! Reading records by their keys, and the present as a whole.

use drover_model::limits::FINISHED_JOBS_KEPT;
use drover_model::{Digest, Event, IndexSet, Job, JobId, JobRef, RunId, Step, StepKey, Timestamp};
use minicbor::Decode;
use rusqlite::{Params, params};

use crate::{Error, Live, NOT_ENDED, Receipt, Store, decode, job_number, step_number};

/// Holds for a row of `jobs` that no later attempt has replaced.
pub const IS_LATEST: &str = "NOT EXISTS (SELECT 1 FROM jobs AS later WHERE later.id = jobs.id AND later.attempt = jobs.attempt + 1)";

impl Store {
    /// Includes the jobs that finished since the given time and, so that the core gets to let
    /// them go, those whose blobs or checkpoints are still kept.
    pub fn live(&self, finished_since: Timestamp) -> Result<Live, Error> {
        let mut jobs: Vec<Job> =
            self.records(&format!("SELECT record FROM jobs WHERE ended = {NOT_ENDED}"), [])?;
        let mut steps = Vec::new();
        for job in jobs.iter().filter(|job| job.run().is_some()) {
            let running = "SELECT record FROM steps WHERE job = ? AND attempt = ? AND running";
            steps.extend(self.records::<Step>(running, params![job_number(job.id), job.attempt])?);
        }
        let finished = format!(
            "SELECT record FROM jobs WHERE ended < {NOT_ENDED} AND {IS_LATEST} AND id IN (
                SELECT * FROM (SELECT id FROM jobs WHERE ended >= ? AND ended < {NOT_ENDED} ORDER BY ended DESC LIMIT ?)
                UNION SELECT family FROM blob_uses UNION SELECT job FROM checkpoints)"
        );
        jobs.extend(self.records::<Job>(&finished, params![finished_since.0, FINISHED_JOBS_KEPT])?);
        jobs.sort_by_key(|job| job.id);
        let last: i64 =
            self.connection
                .query_row("SELECT coalesce(max(id), 0) FROM jobs", [], |row| row.get(0))?;
        let (accounts, charges) = self.accounts()?;
        Ok(Live {
            accounts,
            charges,
            last_job: JobId(last.unsigned_abs()),
            jobs,
            steps,
            checkpoints: self.records("SELECT record FROM checkpoints", [])?,
            nodes: self.records("SELECT record FROM nodes", [])?,
            reservations: self.records("SELECT record FROM reservations", [])?,
        })
    }

    pub fn receipts(&self) -> Result<Vec<Receipt>, Error> {
        let mut statement = self
            .connection
            .prepare("SELECT request, uid, at, reply FROM receipts ORDER BY rowid")?;
        let receipt = |row: &rusqlite::Row<'_>| {
            Ok(Receipt {
                request: row.get(0)?,
                uid: row.get(1)?,
                at: Timestamp(row.get(2)?),
                reply: row.get(3)?,
            })
        };
        Ok(statement.query_map([], receipt)?.collect::<Result<_, _>>()?)
    }

    pub fn blob<T: for<'b> Decode<'b, ()>>(&self, digest: Digest) -> Result<Option<T>, Error> {
        Ok(self.records("SELECT bytes FROM blobs WHERE digest = ?", [digest.0])?.pop())
    }

    pub fn attempt(&self, run: RunId) -> Result<Option<Job>, Error> {
        Ok(self
            .records(
                "SELECT record FROM jobs WHERE id = ? AND attempt = ?",
                params![job_number(run.job), run.attempt],
            )?
            .pop())
    }

    pub fn step(&self, key: StepKey) -> Result<Option<Step>, Error> {
        let query = "SELECT record FROM steps WHERE job = ? AND attempt = ? AND step = ?";
        Ok(self
            .records(
                query,
                params![job_number(key.run.job), key.run.attempt, step_number(key.step)],
            )?
            .pop())
    }

    /// Of every attempt, oldest first.
    pub fn events(&self, job: JobId) -> Result<Vec<Event>, Error> {
        self.records("SELECT record FROM events WHERE job = ? ORDER BY rowid", [job_number(job)])
    }

    /// Visits the latest attempt of each record that the reference may name, until told to stop.
    pub fn visit_named(
        &self,
        reference: &JobRef,
        mut visit: impl FnMut(Job) -> bool,
    ) -> Result<(), Error> {
        let (id, task) =
            (job_number(reference.id), reference.tasks.as_ref().and_then(IndexSet::only));
        let rows = match task {
            Some(_) => {
                "(array_id = ?1 AND array_task = ?2) OR (array_id = ?1 AND array_task IS NULL)"
            }
            None => "(id = ?1 AND ?2 IS NULL) OR array_id = ?1",
        };
        let mut statement = self
            .connection
            .prepare_cached(&format!("SELECT record FROM jobs WHERE ({rows}) AND {IS_LATEST}"))?;
        let mut rows = statement.query(params![id, task])?;
        while let Some(row) = rows.next()? {
            let job = decode(row, 0)?;
            if reference.covers(&job) != drover_model::Coverage::Nothing && !visit(job) {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn records<T: for<'b> Decode<'b, ()>>(
        &self,
        query: &str,
        parameters: impl Params,
    ) -> Result<Vec<T>, Error> {
        self.connection
            .prepare_cached(query)?
            .query_and_then(parameters, |row| decode(row, 0))?
            .collect()
    }
}
