//! The lease that makes one controller the leader, and the roll of all that share the database.
//!
//! Taking the lease raises the epoch, which every write checks, so whatever the former leader has
//! not committed by then it never will. Each operation is one statement: a process that freezes
//! holds no lock here. When the lease may be taken is for the caller to judge.

use std::time::Duration;

use super::Session;
use crate::open::only;
use crate::sql::values;
use crate::{Database, Error, FORMAT_VERSION, NOT_ENDED};

const PATIENCE: Duration = Duration::from_secs(2);
const PING_PATIENCE: Duration = Duration::from_secs(5);
/// A controller that has been silent for this long is off the roll.
const REMEMBERED: &str = "interval '7 days'";
/// Tells one renewal from the next.
const STAMP: &str = "coalesce((extract(epoch FROM lease_expires) * 1000000)::bigint, 0)";
/// Always true. A busy disk must not cost the leader its lease, and a crash that loses the last
/// renewal loses nothing.
const UNSYNCED: &str = "set_config('synchronous_commit', 'off', true) = 'off'";

pub struct Lease {
    session: Session,
    store: String,
    name: String,
    length_millis: i64,
}

/// The lease at one moment. No two renewals look the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tenure {
    /// The name of the controller that last took it, unless that one gave it back.
    pub holder: Option<Vec<u8>>,
    epoch: i64,
    stamp: i64,
}

pub struct RollEntry {
    pub record: Vec<u8>,
    pub silence: Duration,
}

impl Lease {
    /// Connects at its first use. `name` is this controller's, and no other's that is alive.
    pub fn new(database: &Database, name: String, length: Duration) -> Self {
        let length_millis = length.as_millis().try_into().unwrap_or(i64::MAX);
        let (session, store) = (Session::new(database, PATIENCE), database.to_string());
        Self { session, store, name, length_millis }
    }

    /// Fails once a newer release has migrated the store, so that this one never takes the lead.
    pub fn look(&self) -> Result<Tenure, Error> {
        let query =
            format!("SELECT lease_holder, epoch, {STAMP}, version FROM cluster, drover_format");
        let row = only(self.session.query(&query, values![])?)?;
        let found = row.integer(3)?.try_into().unwrap_or(u32::MAX);
        if found > FORMAT_VERSION {
            return Err(Error::Newer { store: self.store.clone(), found });
        }
        let holder = if row.is_null(0) { None } else { Some(row.bytes(0)?.to_vec()) };
        Ok(Tenure { holder, epoch: row.integer(1)?, stamp: row.integer(2)? })
    }

    /// Makes the database `owner`'s, unless it holds unfinished jobs of another cluster, whose
    /// nodes may still be running them.
    pub fn claim(&self, owner: &str) -> Result<(), Error> {
        let claim = "UPDATE cluster SET owner = $1 WHERE owner IS NULL
            OR owner <> $1 AND NOT EXISTS (SELECT FROM jobs WHERE ended = $2)";
        self.session.query(claim, values![owner, NOT_ENDED])?;
        match only(self.session.query("SELECT owner FROM cluster", values![])?)?.text(0)? {
            found if found == owner => Ok(()),
            owner => Err(Error::Claimed { store: self.store.clone(), owner }),
        }
    }

    pub fn is_own(&self, tenure: &Tenure) -> bool {
        tenure.holder.as_deref() == Some(self.name.as_bytes())
    }

    /// Returns the new epoch, unless the lease has changed since it was `seen`.
    pub fn take(&self, seen: &Tenure) -> Result<Option<u64>, Error> {
        let is_unchanged = format!("epoch = $1 AND {STAMP} = $2");
        // A leader that froze in the middle of a write would hold us up. Another role's connection
        // cannot be ended, and then the server's own timeout does it.
        let evict = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks, cluster
             WHERE relation = 'cluster'::regclass AND mode = 'RowShareLock' AND {is_unchanged}
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        );
        let _ = self.session.query(&evict, values![seen.epoch, seen.stamp]);
        // Agents remember the newest epoch, and a database restored from a backup does not.
        let take = format!(
            "UPDATE cluster SET lease_holder = $3,
                 lease_expires = clock_timestamp() + $4::bigint * interval '1 ms',
                 epoch = greatest(epoch + 1, extract(epoch FROM clock_timestamp())::bigint)
             WHERE {is_unchanged} RETURNING epoch"
        );
        let values = values![seen.epoch, seen.stamp, self.name.as_bytes(), self.length_millis];
        let rows = self.session.query(&take, values)?;
        rows.first().map(|row| Ok(row.integer(0)?.unsigned_abs())).transpose()
    }

    /// Returns whether it was still ours.
    pub fn renew(&self, epoch: u64) -> Result<bool, Error> {
        let renew = format!(
            "UPDATE cluster SET lease_expires = clock_timestamp() + $2::bigint * interval '1 ms'
             WHERE epoch = $1 AND lease_holder IS NOT NULL AND {UNSYNCED} RETURNING epoch"
        );
        let rows = self.session.query(&renew, values![epoch.cast_signed(), self.length_millis])?;
        Ok(!rows.is_empty())
    }

    /// Lets another take it at once. The caller must have stopped acting on it.
    pub fn release(&self, epoch: u64) -> Result<(), Error> {
        let release = format!(
            "UPDATE cluster SET lease_holder = NULL, lease_expires = NULL
             WHERE epoch = $1 AND {UNSYNCED}"
        );
        self.session.query(&release, values![epoch.cast_signed()]).map(drop)
    }

    /// Puts this controller on the roll, as last heard from `ago`.
    pub fn sign(&self, record: &[u8], ago: Duration) -> Result<(), Error> {
        let sign = format!(
            "INSERT INTO controllers (name, record, seen)
             SELECT $1, $2, clock_timestamp() - $3::bigint * interval '1 ms' WHERE {UNSYNCED}
             ON CONFLICT (name) DO UPDATE SET record = excluded.record, seen = excluded.seen"
        );
        let ago = i64::try_from(ago.as_millis()).unwrap_or_default();
        self.session.query(&sign, values![self.name.as_str(), record, ago]).map(drop)
    }

    /// The other controllers, in name order.
    pub fn others(&self) -> Result<Vec<RollEntry>, Error> {
        let query = format!(
            "SELECT record, (extract(epoch FROM clock_timestamp() - seen) * 1000)::bigint
             FROM controllers WHERE name <> $1 AND seen > clock_timestamp() - {REMEMBERED}
             ORDER BY name"
        );
        let mut entries = Vec::new();
        for row in self.session.query(&query, values![self.name.as_str()])? {
            entries.push(RollEntry {
                record: row.bytes(0)?.to_vec(),
                silence: Duration::from_millis(row.integer(1)?.max(0).unsigned_abs()),
            });
        }
        Ok(entries)
    }
}

impl Database {
    /// Connects, and changes nothing.
    pub fn ping(&self) -> Result<(), Error> {
        Session::new(self, PING_PATIENCE).query("SELECT 1", values![]).map(drop)
    }
}
