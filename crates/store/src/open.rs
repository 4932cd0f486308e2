//! Opening a store of either kind, leading it, and passing statements to it.

use std::fmt;
use std::path::{Path, PathBuf};

use minicbor::Decode;

use crate::format::{MIGRATIONS, migrate};
use crate::postgres::Session;
use crate::sql::{Batch, Row, Value, Visitor, values};
use crate::sqlite::Sqlite;
use crate::{Database, Error, Store};

#[derive(Debug, Clone)]
pub enum Location {
    File(PathBuf),
    Postgres(Database),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => drover_model::Bytes::from(path.as_path()).fmt(f),
            Self::Postgres(database) => database.fmt(f),
        }
    }
}

pub enum Backend {
    Sqlite(Sqlite),
    Postgres(Box<Session>),
}

impl Store {
    /// Creates the store if there is none, and keeps other controllers out of it.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut sqlite = Sqlite::create(path)?;
        sqlite.tune()?;
        migrate(&mut sqlite, &MIGRATIONS).map_err(|error| match error {
            Error::Sqlite(cause) => Error::open(Location::File(path.into()), cause),
            error => error,
        })?;
        Self::on(Backend::Sqlite(sqlite)).unless_moved(&Location::File(path.into()))
    }

    /// Any number of controllers may have a database open. This makes the tables if there are
    /// none, and otherwise changes nothing: an older format is left for the leader to migrate.
    pub fn open_at(location: &Location) -> Result<Self, Error> {
        match location {
            Location::File(path) => Self::open(path),
            Location::Postgres(database) => {
                let session = Box::new(Session::for_store(database)?);
                Self::on(Backend::Postgres(session)).unless_moved(location)
            }
        }
    }

    fn on(backend: Backend) -> Self {
        Self { backend, epoch: 0, events_written: 0, pruned_to: None, found: Vec::new().into() }
    }

    fn unless_moved(self, location: &Location) -> Result<Self, Error> {
        let query = Batch::of("SELECT moved_to FROM cluster WHERE moved_to IS NOT NULL", values![]);
        match self.collect(&query, |row| row.text(0))?.pop() {
            Some(to) => Err(Error::Moved { store: location.to_string(), to }),
            None => Ok(self),
        }
    }

    /// Takes the lead from whoever has it, and returns the new epoch with the cluster's secret.
    /// A new store takes `new_secret`.
    pub fn begin_epoch(&mut self, new_secret: [u8; 32]) -> Result<(u64, [u8; 32]), Error> {
        let raise = Batch::of("UPDATE cluster SET epoch = epoch + 1 RETURNING epoch", values![]);
        let epoch = only(self.write_unfenced(&raise)?)?.integer(0)?.unsigned_abs();
        Ok((epoch, self.adopt_epoch(epoch, new_secret)?))
    }

    /// Writes from now on as the leader of that epoch. Returns the cluster's secret, for which a
    /// new store takes `new_secret`.
    pub fn adopt_epoch(&mut self, epoch: u64, new_secret: [u8; 32]) -> Result<[u8; 32], Error> {
        self.epoch = epoch.cast_signed();
        if let Backend::Postgres(session) = &self.backend {
            session.migrate(&MIGRATIONS, Some(self.epoch))?;
        }
        let statement = "UPDATE cluster SET secret = coalesce(secret, ?1) RETURNING secret";
        let row = only(self.write(&Batch::of(statement, values![&new_secret[..]]))?)?;
        row.bytes(0)?.try_into().map_err(|_| Error::damaged("the secret has the wrong length"))
    }

    /// One transaction, which fails if the epoch is no longer ours.
    pub(crate) fn write(&mut self, batch: &Batch<'_>) -> Result<Vec<Row>, Error> {
        self.transact(Some(self.epoch), batch)
    }

    pub(crate) fn write_unfenced(&mut self, batch: &Batch<'_>) -> Result<Vec<Row>, Error> {
        self.transact(None, batch)
    }

    fn transact(&mut self, epoch: Option<i64>, batch: &Batch<'_>) -> Result<Vec<Row>, Error> {
        match &mut self.backend {
            _ if batch.runs.is_empty() => Ok(Vec::new()),
            // The file's lock keeps out every other epoch.
            Backend::Sqlite(sqlite) => sqlite.transact(batch),
            Backend::Postgres(session) => session.transact(epoch, batch),
        }
    }

    pub(crate) fn read(&self, batch: &Batch<'_>, visit: Visitor<'_>) -> Result<(), Error> {
        match &self.backend {
            _ if batch.runs.is_empty() => Ok(()),
            Backend::Sqlite(sqlite) => sqlite.read(batch, visit),
            Backend::Postgres(session) => session.read(batch, visit),
        }
    }

    pub(crate) fn collect<T>(
        &self,
        batch: &Batch<'_>,
        convert: impl Fn(Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        self.read(batch, &mut |row| convert(row).map(|one| all.push(one)))?;
        Ok(all)
    }

    pub(crate) fn numbers(&self, batch: &Batch<'_>) -> Result<Vec<i64>, Error> {
        self.collect(batch, |row| row.integer(0))
    }

    pub(crate) fn records<T: for<'b> Decode<'b, ()>>(
        &self,
        query: &str,
        parameters: Vec<Value<'_>>,
    ) -> Result<Vec<T>, Error> {
        self.records_of_each(query, [parameters])
    }

    /// Runs the query for each set of parameters, at the cost of one round trip.
    pub(crate) fn records_of_each<'a, T: for<'b> Decode<'b, ()>>(
        &self,
        query: &'a str,
        each: impl IntoIterator<Item = Vec<Value<'a>>>,
    ) -> Result<Vec<T>, Error> {
        self.collect(&Batch::of_each(query, each), |row| row.record(0))
    }
}

pub fn only<T>(mut rows: Vec<T>) -> Result<T, Error> {
    rows.pop().ok_or_else(|| Error::damaged("a row is missing"))
}
