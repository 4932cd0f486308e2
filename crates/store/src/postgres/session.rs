//! A connection that is made again at the next call after any failure.
//!
//! A write takes two round trips: all of its statements, and then `COMMIT`. So only a failure in
//! the second leaves its outcome in doubt, and a server that wakes from a pause to find the first
//! in its socket commits nothing.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::{Database, Link};
use crate::Error;
use crate::format::{self, MIGRATIONS, Migration};
use crate::sql::{Batch, Connection, Row, Value, Visitor, collecting, values};

const STORE_PATIENCE: Duration = Duration::from_secs(3);
const FENCE: &str = "SELECT FROM drover_fence(?1)";

pub struct Session {
    database: Database,
    patience: Duration,
    link: RefCell<Option<Link>>,
    /// A commit on an earlier connection may still be under way.
    is_in_doubt: Cell<bool>,
    /// It writes only inside [`Session::transact`].
    is_for_store: bool,
}

impl Session {
    /// Connects when it is first used. `patience` is how long the server may be silent.
    pub fn new(database: &Database, patience: Duration) -> Self {
        let (link, is_in_doubt) = (RefCell::new(None), Cell::new(false));
        Self { database: database.clone(), patience, link, is_in_doubt, is_for_store: false }
    }

    /// Makes the tables if there are none.
    pub fn for_store(database: &Database) -> Result<Self, Error> {
        let session = Self { is_for_store: true, ..Self::new(database, STORE_PATIENCE) };
        if session.using(|link| format::check(link, &MIGRATIONS))? == 0 {
            session.migrate(&MIGRATIONS, None)?;
        }
        Ok(session)
    }

    /// With an epoch it is fenced as any write is, or a leader that woke from a pause could change
    /// the format under a successor of an older release.
    pub fn migrate(&self, migrations: &[Migration], epoch: Option<i64>) -> Result<(), Error> {
        if self.using(|link| format::check(link, migrations))? == migrations.len() {
            return Ok(());
        }
        let mut link = Link::for_whole_store(&self.database, false)?;
        let mut migrate = || {
            link.begin_alone()?;
            link.rows(&Batch::of_each(FENCE, epoch.map(|epoch| values![epoch])))?;
            format::apply_missing(&mut link, migrations)?;
            link.commit()
        };
        migrate().map_err(|error| match error {
            Error::Postgres(cause) => Error::open(&self.database, cause),
            error => error,
        })
    }

    /// One statement, which commits by itself. If no answer comes, it may have done so.
    pub fn query(&self, statement: &str, parameters: Vec<Value<'_>>) -> Result<Vec<Row>, Error> {
        self.using(|link| link.rows(&Batch::of(statement, parameters)))
    }

    pub fn read(&self, batch: &Batch<'_>, visit: Visitor<'_>) -> Result<(), Error> {
        self.using(|link| link.run(batch, visit))
    }

    /// With an epoch, it fails unless that is the store's from start to end.
    pub fn transact(&self, epoch: Option<i64>, batch: &Batch<'_>) -> Result<Vec<Row>, Error> {
        let mut start = Batch::of("BEGIN READ WRITE", values![]);
        if let Some(epoch) = epoch {
            start.add(FENCE, values![epoch]);
        }
        let mut rows = Vec::new();
        let outcome = self.using(|link| {
            link.run_all(&[&start, batch], &mut collecting(&mut rows))?;
            link.commit()
        });
        if let Err(Error::Uncertain { .. }) = outcome {
            self.is_in_doubt.set(true);
        }
        outcome.map(|()| rows)
    }

    fn using<T>(&self, work: impl FnOnce(&mut Link) -> Result<T, Error>) -> Result<T, Error> {
        // The server may have been restarted since the last call.
        let open = self.link.take().and_then(|mut link| (!link.is_closed()).then_some(link));
        let mut link = open.map_or_else(|| self.connect(), Ok)?;
        let outcome = work(&mut link)?;
        self.link.replace(Some(link));
        Ok(outcome)
    }

    fn connect(&self) -> Result<Link, Error> {
        let mut link = Link::open(&self.database, self.patience)?;
        if self.is_in_doubt.get() {
            // That commit holds the fence's lock until its outcome is settled.
            link.script("BEGIN; SELECT FROM cluster FOR UPDATE; ROLLBACK")?;
            self.is_in_doubt.set(false);
        }
        if self.is_for_store {
            // Were a BEGIN cancelled, the statements sent behind it would each commit unfenced.
            link.script("SET default_transaction_read_only = on")?;
        }
        Ok(link)
    }
}
