//! Reading records by their keys, and the present as a whole.

use std::collections::BTreeSet;

use drover_model::limits::FINISHED_JOBS_KEPT;
use drover_model::{Digest, Event, IndexSet, Job, JobId, JobRef, RunId, Step, StepKey, Timestamp};
use minicbor::Decode;
use rusqlite::{Params, params};

use crate::{Error, Live, NOT_ENDED, Store, decode, job_number, step_number};

/// Holds for a row of `jobs` that no later attempt has replaced.
pub const IS_LATEST: &str = "NOT EXISTS (SELECT 1 FROM jobs AS later WHERE later.id = jobs.id AND later.attempt = jobs.attempt + 1)";

impl Store {
    /// Includes the jobs that finished since the given time and, so that the core gets to let
    /// them go, those whose blobs or checkpoints are still kept.
    pub fn live(&self, finished_since: Timestamp) -> Result<Live, Error> {
        let unfinished = format!(
            "SELECT record FROM jobs INDEXED BY jobs_by_user WHERE uid = ? AND ended = {NOT_ENDED}"
        );
        let (mut jobs, mut latest) = (Vec::<Job>::new(), BTreeSet::new());
        for uid in self.users()? {
            jobs.append(&mut self.records(&unfinished, [uid])?);
            self.add_latest_to_finish(uid, finished_since, &mut latest)?;
        }
        let mut steps = Vec::new();
        for job in jobs.iter().filter(|job| job.run().is_some()) {
            let running = "SELECT record FROM steps WHERE job = ? AND attempt = ? AND running";
            steps.extend(self.records::<Step>(running, params![job_number(job.id), job.attempt])?);
        }
        let mut ids: BTreeSet<i64> = latest.into_iter().map(|(_, id)| id).collect();
        ids.extend(
            self.numbers("SELECT family FROM blob_uses UNION SELECT job FROM checkpoints", [])?,
        );
        jobs.iter().for_each(|job| _ = ids.remove(&job_number(job.id)));
        for id in ids {
            let latest = "SELECT record FROM jobs WHERE id = ? ORDER BY attempt DESC LIMIT 1";
            jobs.append(&mut self.records(latest, [id])?);
        }
        jobs.sort_by_cached_key(|job| job.id);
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

    /// `latest` holds ends and ids, and no more of them than the core would keep.
    fn add_latest_to_finish(
        &self,
        uid: i64,
        since: Timestamp,
        latest: &mut BTreeSet<(i64, i64)>,
    ) -> Result<(), Error> {
        let mut statement = self.connection.prepare_cached(
            "SELECT ended, id FROM jobs INDEXED BY jobs_by_user
             WHERE uid = ? AND ended >= ? AND ended < ? ORDER BY ended DESC",
        )?;
        let ends =
            statement.query_map([uid, since.0, NOT_ENDED], |row| Ok((row.get(0)?, row.get(1)?)))?;
        for end in ends {
            let end = end?;
            latest.insert(end);
            if latest.len() > FINISHED_JOBS_KEPT as usize && latest.pop_first() == Some(end) {
                break;
            }
        }
        Ok(())
    }

    /// The reply that the user's request was given, if that is still kept.
    pub fn receipt<T: for<'b> Decode<'b, ()>>(
        &self,
        request: [u8; 16],
        uid: u32,
    ) -> Result<Option<T>, Error> {
        let query = "SELECT reply FROM receipts WHERE request = ? AND uid = ?";
        Ok(self.records(query, params![request, uid])?.pop())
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
        self.records(
            "SELECT record FROM events WHERE job = ? ORDER BY epoch, number",
            [job_number(job)],
        )
    }

    /// Visits the latest attempt of each record that the reference may name, until told to stop.
    pub fn visit_named(
        &self,
        reference: &JobRef,
        visit: impl FnMut(Job) -> bool,
    ) -> Result<(), Error> {
        self.visit_named_except(reference, |_| false, visit)
    }

    /// The records that `is_known` picks out are not even read.
    pub fn visit_named_except(
        &self,
        reference: &JobRef,
        is_known: impl Fn(JobId) -> bool,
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
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT record, id FROM jobs WHERE ({rows}) AND {IS_LATEST}"
        ))?;
        let mut rows = statement.query(params![id, task])?;
        while let Some(row) = rows.next()? {
            if is_known(JobId(row.get::<_, i64>(1)?.unsigned_abs())) {
                continue;
            }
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
