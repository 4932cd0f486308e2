//! Writing.

use drover_model::{Checkpoints, Digest, Event, Job, JobId, Node, NodeName, Step, Timestamp};
use minicbor::Encode;
use rusqlite::{Transaction, params};

use crate::{Error, NOT_ENDED, Receipt, Store, encode, job_number, step_number};

/// Everything that one transaction changes.
#[derive(Default)]
pub struct Commit<'a> {
    pub jobs: &'a [Job],
    pub steps: &'a [Step],
    pub nodes: &'a [Node],
    /// Removed before `nodes` are written.
    pub removed_nodes: &'a [NodeName],
    pub checkpoints: &'a [Checkpoints],
    pub removed_checkpoints: &'a [JobId],
    /// A name with no record is deleted.
    pub reservations: &'a [(String, Option<drover_model::Reservation>)],
    pub events: &'a [Event],
    pub accounts: Option<&'a drover_model::Accounts>,
    /// One with nothing spent is removed.
    pub charges: &'a [drover_model::Charged],
    pub traffic: &'a [drover_model::TrafficDetail],
    pub postings: &'a [crate::Posting],
    /// Each with the job or array that uses it.
    pub blobs: &'a [(JobId, Blob)],
    /// Jobs and arrays that use their blobs and postings no more.
    pub forgotten: &'a [JobId],
    pub receipts: &'a [Receipt],
    pub drop_receipts_before: Option<Timestamp>,
}

/// A script or environment, encoded.
#[derive(Debug, Clone)]
pub struct Blob {
    pub digest: Digest,
    bytes: Vec<u8>,
}

impl Blob {
    pub fn of(value: &impl Encode<()>) -> Result<Self, Error> {
        let bytes = encode(value)?;
        Ok(Self { digest: Digest(blake3::hash(&bytes).into()), bytes })
    }
}

impl Commit<'_> {
    fn is_empty(&self) -> bool {
        self.jobs.is_empty()
            && self.steps.is_empty()
            && self.nodes.is_empty()
            && self.removed_nodes.is_empty()
            && self.checkpoints.is_empty()
            && self.removed_checkpoints.is_empty()
            && self.reservations.is_empty()
            && self.events.is_empty()
            && self.accounts.is_none()
            && self.charges.is_empty()
            && self.traffic.is_empty()
            && self.postings.is_empty()
            && self.forgotten.is_empty()
            && self.receipts.is_empty()
    }
}

impl Store {
    /// Raises the epoch, and returns it with the cluster's secret. A new store takes `new_secret`.
    pub fn begin_epoch(&mut self, new_secret: [u8; 32]) -> Result<(u64, [u8; 32]), Error> {
        let transaction = self.connection.transaction()?;
        transaction.execute(
            "INSERT INTO cluster SELECT 0, ? WHERE NOT EXISTS (SELECT 1 FROM cluster)",
            [new_secret],
        )?;
        let (epoch, secret): (i64, _) = transaction.query_row(
            "UPDATE cluster SET epoch = epoch + 1 RETURNING epoch, secret",
            [],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )?;
        transaction.commit()?;
        self.epoch = epoch;
        Ok((epoch.unsigned_abs(), secret))
    }

    /// On failure nothing of it is stored.
    pub fn commit(&mut self, commit: &Commit<'_>) -> Result<(), Error> {
        if commit.is_empty() {
            return Ok(());
        }
        let transaction = self.connection.transaction()?;
        write_jobs(&transaction, commit.jobs)?;
        write_records(&transaction, commit)?;
        let mut statement = transaction.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?)")?;
        for event in commit.events {
            self.events_written += 1;
            let job = job_number(event.run.job);
            statement.execute(params![job, self.epoch, self.events_written, encode(event)?])?;
        }
        drop(statement);
        write_blobs(&transaction, commit)?;
        crate::accounts::write(&transaction, commit)?;
        crate::reservations::write(&transaction, commit.reservations)?;
        crate::traffic::write(&transaction, commit.traffic)?;
        crate::postings::write(&transaction, commit.postings, commit.forgotten)?;
        if let Some(cutoff) = commit.drop_receipts_before {
            transaction.prepare_cached("DELETE FROM receipts WHERE at < ?")?.execute([cutoff.0])?;
        }
        for receipt in commit.receipts {
            transaction
                .prepare_cached("INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?)")?
                .execute(params![receipt.request, receipt.uid, receipt.at.0, receipt.reply])?;
        }
        Ok(transaction.commit()?)
    }
}

/// A row that is there already keeps its entries in the indexes, unless the job has finished.
fn write_jobs(transaction: &Transaction<'_>, jobs: &[Job]) -> rusqlite::Result<()> {
    let mut unfinished = transaction.prepare_cached(
        "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET record = excluded.record",
    )?;
    let mut finished = transaction.prepare_cached(
        "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET record = excluded.record, ended = excluded.ended",
    )?;
    for job in jobs {
        let statement = if job.is_finished() { &mut finished } else { &mut unfinished };
        let array = job.array.as_ref().map(|part| job_number(part.array));
        let ended =
            job.ending().filter(|_| job.is_finished()).map_or(NOT_ENDED, |ending| ending.at.0);
        statement.execute(params![
            job_number(job.id),
            job.attempt,
            array,
            job.array_task(),
            job.owner.uid,
            job.submitted.0,
            ended,
            encode(job)?
        ])?;
    }
    Ok(())
}

fn write_records(transaction: &Transaction<'_>, commit: &Commit<'_>) -> rusqlite::Result<()> {
    let mut statement =
        transaction.prepare_cached("INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?)")?;
    for step in commit.steps {
        let run = step.key.run;
        statement.execute(params![
            job_number(run.job),
            run.attempt,
            step_number(step.key.step),
            step.ending.is_none(),
            encode(step)?
        ])?;
    }
    for record in commit.checkpoints {
        transaction
            .prepare_cached("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)")?
            .execute(params![job_number(record.job), encode(record)?])?;
    }
    for &job in commit.removed_checkpoints {
        transaction
            .prepare_cached("DELETE FROM checkpoints WHERE job = ?")?
            .execute([job_number(job)])?;
    }
    for name in commit.removed_nodes {
        transaction.prepare_cached("DELETE FROM nodes WHERE name = ?")?.execute([&**name])?;
    }
    for node in commit.nodes {
        transaction
            .prepare_cached("INSERT OR REPLACE INTO nodes VALUES (?, ?)")?
            .execute(params![&*node.name, encode(node)?])?;
    }
    Ok(())
}

/// New uses go in before old ones go out, so a blob that changes hands is kept.
fn write_blobs(transaction: &Transaction<'_>, commit: &Commit<'_>) -> rusqlite::Result<()> {
    for (family, blob) in commit.blobs {
        transaction
            .prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?)")?
            .execute(params![blob.digest.0, blob.bytes])?;
        transaction
            .prepare_cached("INSERT OR IGNORE INTO blob_uses VALUES (?, ?)")?
            .execute(params![job_number(*family), blob.digest.0])?;
    }
    for &family in commit.forgotten {
        let unshared = "DELETE FROM blobs WHERE digest IN (SELECT digest FROM blob_uses AS own WHERE family = ?1
            AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE digest = own.digest AND family != ?1))";
        transaction.prepare_cached(unshared)?.execute([job_number(family)])?;
        transaction
            .prepare_cached("DELETE FROM blob_uses WHERE family = ?")?
            .execute([job_number(family)])?;
    }
    Ok(())
}
