//! Writing.

use drover_model::{Checkpoints, Digest, Event, Job, JobId, Node, NodeName, Step, Timestamp};
use minicbor::Encode;

use crate::sql::{Batch, values};
use crate::{Error, Receipt, Store, encode};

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

impl Store {
    /// On failure nothing of it is stored, unless the failure is [`Error::Uncertain`].
    pub fn commit(&mut self, commit: &Commit<'_>) -> Result<(), Error> {
        let mut batch = Batch::default();
        crate::jobs::write(&mut batch, commit.jobs, commit.steps)?;
        write_records(&mut batch, commit)?;
        for event in commit.events {
            self.events_written += 1;
            let row = values![event.run.job, self.epoch, self.events_written, encode(event)?];
            batch.add("INSERT INTO events VALUES (?1, ?2, ?3, ?4)", row);
        }
        write_blobs(&mut batch, commit);
        crate::accounts::write(&mut batch, commit)?;
        crate::traffic::write(&mut batch, commit.traffic)?;
        crate::postings::write(&mut batch, commit.postings, commit.forgotten);
        write_receipts(&mut batch, commit);
        self.write(&batch).map(drop)
    }
}

fn write_records<'a>(batch: &mut Batch<'a>, commit: &Commit<'a>) -> Result<(), Error> {
    for record in commit.checkpoints {
        batch.add(
            "INSERT INTO checkpoints VALUES (?1, ?2) ON CONFLICT (job) DO UPDATE SET record = ?2",
            values![record.job, encode(record)?],
        );
    }
    for &job in commit.removed_checkpoints {
        batch.add("DELETE FROM checkpoints WHERE job = ?1", values![job]);
    }
    for name in commit.removed_nodes {
        batch.add("DELETE FROM nodes WHERE name = ?1", values![&**name]);
    }
    for node in commit.nodes {
        batch.add(
            "INSERT INTO nodes VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2",
            values![&*node.name, encode(node)?],
        );
    }
    for (name, record) in commit.reservations {
        match record {
            Some(record) => batch.add(
                "INSERT INTO reservations VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2",
                values![name.as_str(), encode(record)?],
            ),
            None => batch.add("DELETE FROM reservations WHERE name = ?1", values![name.as_str()]),
        }
    }
    Ok(())
}

/// New uses go in before old ones go out, so a blob that changes hands is kept.
fn write_blobs<'a>(batch: &mut Batch<'a>, commit: &Commit<'a>) {
    let mut sent = std::collections::BTreeSet::new();
    for (_, blob) in commit.blobs.iter().filter(|(_, blob)| sent.insert(blob.digest.0)) {
        let row = values![&blob.digest.0[..], &blob.bytes[..]];
        batch.add("INSERT INTO blobs VALUES (?1, ?2) ON CONFLICT DO NOTHING", row);
    }
    for (family, blob) in commit.blobs {
        let row = values![*family, &blob.digest.0[..]];
        batch.add("INSERT INTO blob_uses VALUES (?1, ?2) ON CONFLICT DO NOTHING", row);
    }
    for &family in commit.forgotten {
        let unshared = "DELETE FROM blobs WHERE digest IN (SELECT digest FROM blob_uses AS own WHERE family = ?1
            AND (SELECT 1 FROM blob_uses WHERE digest = own.digest AND family != ?1 LIMIT 1) IS NULL)";
        batch.add(unshared, values![family]);
        batch.add("DELETE FROM blob_uses WHERE family = ?1", values![family]);
    }
}

fn write_receipts<'a>(batch: &mut Batch<'a>, commit: &Commit<'a>) {
    if let Some(cutoff) = commit.drop_receipts_before {
        batch.add("DELETE FROM receipts WHERE at < ?1", values![cutoff]);
    }
    for Receipt { request, uid, at, reply } in commit.receipts {
        batch.add(
            "INSERT INTO receipts VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (request, uid) DO UPDATE SET at = ?3, reply = ?4",
            values![&request[..], *uid, *at, &reply[..]],
        );
    }
}
