//! Reading records by their keys, and the present as a whole.

use std::collections::BTreeSet;

use drover_model::limits::FINISHED_JOBS_KEPT;
use drover_model::{
    Coverage, Digest, Event, Job, JobId, JobRef, Records, RunId, Step, StepKey, Timestamp,
};
use minicbor::Decode;

use crate::sql::{Batch, values};
use crate::{Error, NOT_ENDED, Store, job_number, step_number};

/// Holds for a row of `jobs` that no later attempt has replaced.
pub const IS_LATEST: &str = "NOT EXISTS (SELECT 1 FROM jobs AS later WHERE later.id = jobs.id AND later.attempt = jobs.attempt + 1)";
const LATEST_ATTEMPT: &str = "SELECT record FROM jobs WHERE id = ?1 ORDER BY attempt DESC LIMIT 1";
/// Enough to spare round trips, and few enough that a reader who stops early has wasted little.
pub const JOBS_AT_ONCE: usize = 128;

impl Store {
    /// Includes the jobs that finished since the given time and, so that the core gets to let
    /// them go, those whose blobs or checkpoints are still kept.
    pub fn live(&self, finished_since: Timestamp) -> Result<Records, Error> {
        let users = self.users()?;
        let mut jobs: Vec<Job> = self.records_of_each(
            "SELECT record FROM jobs INDEXED BY jobs_by_user WHERE uid = ?1 AND ended = ?2",
            users.iter().map(|&uid| values![uid, NOT_ENDED]),
        )?;
        let steps = self.records_of_each(
            "SELECT record FROM steps WHERE job = ?1 AND attempt = ?2 AND ended IS NULL ORDER BY step",
            jobs.iter().filter(|job| job.run().is_some()).map(|job| values![job.id, job.attempt]),
        )?;
        let mut ids = self.latest_to_finish(&users, finished_since)?;
        let numbers = |query| self.numbers(&Batch::of(query, values![]));
        let families = BTreeSet::from_iter(numbers("SELECT DISTINCT family FROM blob_uses")?);
        ids.extend(families.iter().copied().chain(numbers("SELECT job FROM checkpoints")?));
        jobs.iter().for_each(|job| _ = ids.remove(&job_number(job.id)));
        let ids = ids.into_iter().map(|id| values![id]);
        let finished: Vec<Job> = self.records_of_each(LATEST_ATTEMPT, ids)?;
        // The clock may have been set back, or `min_job_age` raised, since a job was let go. It
        // could then be requeued with no script.
        let is_kept =
            |job: &Job| job.payload.is_none() || families.contains(&job_number(job.family()));
        jobs.extend(finished.into_iter().filter(is_kept));
        jobs.sort_by_cached_key(|job| job.id);
        let (accounts, charges) = self.accounts()?;
        Ok(Records {
            accounts,
            charges,
            last_job: JobId(self.last_job()?.unsigned_abs()),
            jobs,
            steps,
            checkpoints: self.records("SELECT record FROM checkpoints ORDER BY job", values![])?,
            nodes: self.records("SELECT record FROM nodes ORDER BY name", values![])?,
            reservations: self
                .records("SELECT record FROM reservations ORDER BY name", values![])?,
        })
    }

    /// The highest id that a job has ever had, though it be pruned since.
    pub(crate) fn last_job(&self) -> Result<i64, Error> {
        let query = "SELECT coalesce(max(id), 0) FROM jobs UNION ALL SELECT last_job FROM pruned";
        Ok(self.numbers(&Batch::of(query, values![]))?.into_iter().max().unwrap_or(0))
    }

    /// No more of them than the core would keep.
    fn latest_to_finish(&self, users: &[i64], since: Timestamp) -> Result<BTreeSet<i64>, Error> {
        let query = "SELECT ended, id FROM jobs INDEXED BY jobs_by_user
            WHERE uid = ?1 AND ended >= ?2 AND ended < ?3 ORDER BY ended DESC LIMIT ?4";
        let each = users.iter().map(|&uid| values![uid, since, NOT_ENDED, FINISHED_JOBS_KEPT]);
        let mut latest = BTreeSet::new();
        self.read(&Batch::of_each(query, each), &mut |row| {
            latest.insert((row.integer(0)?, row.integer(1)?));
            if latest.len() > FINISHED_JOBS_KEPT as usize {
                latest.pop_first();
            }
            Ok(())
        })?;
        Ok(latest.into_iter().map(|(_, id)| id).collect())
    }

    /// The reply that the user's request was given, if that is still kept.
    pub fn receipt<T: for<'b> Decode<'b, ()>>(
        &self,
        request: [u8; 16],
        uid: u32,
    ) -> Result<Option<T>, Error> {
        let query = "SELECT reply FROM receipts WHERE request = ?1 AND uid = ?2";
        Ok(self.records(query, values![&request[..], uid])?.pop())
    }

    pub fn blob<T: for<'b> Decode<'b, ()>>(&self, digest: Digest) -> Result<Option<T>, Error> {
        Ok(self.records("SELECT bytes FROM blobs WHERE digest = ?1", values![&digest.0[..]])?.pop())
    }

    pub fn attempt(&self, run: RunId) -> Result<Option<Job>, Error> {
        let query = "SELECT record FROM jobs WHERE id = ?1 AND attempt = ?2";
        Ok(self.records(query, values![run.job, run.attempt])?.pop())
    }

    pub fn step(&self, key: StepKey) -> Result<Option<Step>, Error> {
        let query = "SELECT record FROM steps WHERE job = ?1 AND attempt = ?2 AND step = ?3";
        Ok(self.records(query, values![key.run.job, key.run.attempt, step_number(key.step)])?.pop())
    }

    /// Of every attempt, oldest first.
    pub fn events(&self, job: JobId) -> Result<Vec<Event>, Error> {
        self.records(
            "SELECT record FROM events WHERE job = ?1 ORDER BY epoch, number",
            values![job],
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
        let mut ids = self.ids_by_name(std::slice::from_ref(reference))?;
        let mut seen = BTreeSet::new();
        ids.retain(|&id| !is_known(JobId(id.unsigned_abs())) && seen.insert(id));
        for ids in ids.chunks(JOBS_AT_ONCE) {
            let keys = ids.iter().map(|&id| values![id]);
            for job in self.records_of_each::<Job>(LATEST_ATTEMPT, keys)? {
                if reference.covers(&job) != Coverage::Nothing && !visit(job) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
