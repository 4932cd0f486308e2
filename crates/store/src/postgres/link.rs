//! One connection to PostgreSQL, on which no wait is without a deadline.
//!
//! Each holds a shared advisory lock, by which a copy can tell that the store is in use.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{poll_immediate, ready};
use futures_util::{FutureExt, TryStreamExt};
use tokio::runtime::Runtime;
use tokio_postgres::error::Severity;
use tokio_postgres::{Client, Statement};

use super::Database;
use super::connect::{Driver, classify, connect, silence};
use crate::Error;
use crate::format::{APPLICATION_ID, Migration};
use crate::sql::{Batch, Connection, ROWS_PER_SCAN, Row, Value, Visitor, values};

/// For work on a whole store, on which nothing else waits.
const LONG_PATIENCE: Duration = Duration::from_secs(600);
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// Our queries all follow an index, but a plan made while a table was small would not. A leader
/// that stops in mid-transaction, or whose machine is gone, must not keep its locks.
const SETTINGS: &str = "
    SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET enable_material = off;
    SET jit = off;
    SET statement_timeout = 0;
    SET idle_in_transaction_session_timeout = '2s';
    SET tcp_keepalives_idle = 20;
    SET tcp_keepalives_interval = 5;
    SET tcp_keepalives_count = 4;
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') != 'remote_apply'";
/// Stores in different schemas have nothing to do with each other.
const SCHEMA: &str = "(SELECT oid::integer FROM pg_namespace WHERE nspname = current_schema())";

pub struct Link {
    client: Client,
    driver: Driver,
    statements: HashMap<String, Statement>,
    deadline: Deadline,
    reactor: Reactor,
}

struct Deadline {
    database: Database,
    patience: Duration,
}

impl Deadline {
    async fn keep<T>(
        &self,
        extra: Duration,
        answer: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Error> {
        match tokio::time::timeout(self.patience + extra, answer).await {
            Ok(answer) => answer.map_err(|error| classify(&self.database, &error)),
            Err(_) => Err(silence(&self.database, self.patience + extra)),
        }
    }
}

/// Unlike a bare runtime, it does not wait for a hung name look-up when it is dropped.
struct Reactor(Option<Runtime>);

impl Reactor {
    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("it is taken only on drop").block_on(work)
    }

    fn drive<T>(&self, driver: &mut Driver, work: impl Future<Output = T>) -> T {
        // The driver goes first, so that an answer that came while we were paused beats the clock.
        self.block_on(async {
            tokio::select! {
                biased;
                () = driver => std::future::pending().await,
                outcome = work => outcome,
            }
        })
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Link {
    /// `patience` is how long the server may be silent, and how long a lock is waited for.
    pub fn open(database: &Database, patience: Duration) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let reactor = Reactor(Some(runtime.map_err(|error| Error::open(database, error))?));
        let (client, driver) = reactor.block_on(connect(database, patience))?;
        let deadline = Deadline { database: database.clone(), patience };
        let mut link = Self { client, driver, statements: HashMap::new(), deadline, reactor };
        link.script(&format!(
            "{SETTINGS}; SET lock_timeout = {}; SELECT pg_advisory_lock_shared({APPLICATION_ID}, {SCHEMA})",
            patience.as_millis()
        ))?;
        Ok(link)
    }

    /// For a migration or a copy. With `alone`, it keeps controllers out.
    pub fn for_whole_store(database: &Database, alone: bool) -> Result<Self, Error> {
        let mut link = Self::open(database, CONNECT_PATIENCE)?;
        if alone {
            // The server takes a moment to notice that a controller has gone.
            let lock = format!(
                "SET lock_timeout = '2s'; DO $$ BEGIN
                    PERFORM pg_advisory_lock({APPLICATION_ID}, {SCHEMA});
                 EXCEPTION WHEN lock_not_available THEN RAISE object_in_use; END $$"
            );
            link.script(&lock).map_err(|error| match error {
                Error::Postgres(_) => Error::InUse(database.to_string()),
                error => error,
            })?;
        }
        link.deadline.patience = LONG_PATIENCE;
        let millis = LONG_PATIENCE.as_millis();
        link.script(&format!(
            "SET lock_timeout = {millis}; SET idle_in_transaction_session_timeout = {millis};
             RESET enable_seqscan"
        ))?;
        Ok(link)
    }

    /// Runs the batches as one, in one round trip once their statements are prepared.
    pub fn run_all(&mut self, batches: &[&Batch<'_>], visit: Visitor<'_>) -> Result<(), Error> {
        let Self { client, driver, statements, deadline, reactor } = self;
        let runs = || batches.iter().flat_map(|batch| &batch.runs);
        reactor.drive(driver, async {
            for (text, _) in runs() {
                if !statements.contains_key(*text) {
                    let own = text.replace('?', "$").replace(" INDEXED BY jobs_by_user", "");
                    let statement = deadline.keep(Duration::ZERO, client.prepare(&own)).await?;
                    statements.insert((*text).to_owned(), statement);
                }
            }
            let (mut answers, mut bytes) = (Vec::new(), 0);
            for (text, each) in runs() {
                let statement = &statements[*text];
                for parameters in each {
                    bytes += parameters.iter().map(size).sum::<usize>();
                    // A request is queued when it is first polled.
                    let mut answer = client.query_raw(statement, parameters).boxed_local();
                    let early = poll_immediate(&mut answer).await;
                    answers.push(early.map_or(answer, |early| ready(early).boxed_local()));
                }
            }
            // What is sent must get there first, at a megabyte a second if need be.
            let extra = Duration::from_micros(bytes as u64);
            for answer in answers {
                let mut rows = pin!(deadline.keep(extra, answer).await?);
                while let Some(row) = deadline.keep(extra, rows.try_next()).await? {
                    let values: Result<_, _> = (0..row.len()).map(|at| row.try_get(at)).collect();
                    visit(Row(values.map_err(|error| classify(&deadline.database, &error))?))?;
                }
            }
            Ok(())
        })
    }

    /// Only an error that leaves the session alive proves that nothing was committed.
    pub fn commit(&mut self) -> Result<(), Error> {
        let Self { client, driver, deadline, reactor, .. } = self;
        let mut is_refused = false;
        let answer = client.batch_execute("COMMIT").inspect(|answer| {
            let said = answer.as_ref().err().and_then(tokio_postgres::Error::as_db_error);
            is_refused = said.is_some_and(|said| said.parsed_severity() == Some(Severity::Error));
        });
        match reactor.drive(driver, deadline.keep(Duration::ZERO, answer)) {
            Err(Error::Unreachable { cause, .. } | Error::Postgres(cause)) if !is_refused => {
                Err(Error::Uncertain { store: self.name(), cause })
            }
            outcome => outcome,
        }
    }

    /// Whether the connection has ended, as opposed to fallen silent.
    pub fn is_closed(&mut self) -> bool {
        // This gives the runtime one look at the socket.
        self.reactor.drive(&mut self.driver, tokio::task::yield_now());
        self.client.is_closed()
    }

    fn number(&mut self, query: &str) -> Result<Option<i64>, Error> {
        let row = self.rows(&Batch::of(query, values![]))?.pop().filter(|row| !row.is_null(0));
        row.map(|row| row.integer(0)).transpose()
    }
}

fn size(value: &Value<'_>) -> usize {
    match value {
        Value::Null | Value::Integer(_) => 8,
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
    }
}

impl Connection for Link {
    fn name(&self) -> String {
        self.deadline.database.to_string()
    }

    fn run(&mut self, batch: &Batch<'_>, visit: Visitor<'_>) -> Result<(), Error> {
        self.run_all(&[batch], visit)
    }

    fn script(&mut self, statements: &str) -> Result<(), Error> {
        let answer = self.deadline.keep(Duration::ZERO, self.client.batch_execute(statements));
        self.reactor.drive(&mut self.driver, answer)
    }

    fn begin_alone(&mut self) -> Result<(), Error> {
        let key = APPLICATION_ID + 1;
        self.script(&format!("BEGIN; SELECT pg_advisory_xact_lock({key}, {SCHEMA})"))
    }

    fn begin_snapshot(&mut self) -> Result<(), Error> {
        self.script("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    }

    fn format(&mut self) -> Result<u32, Error> {
        let marked = "SELECT 1 FROM pg_tables
            WHERE schemaname = current_schema() AND tablename = 'drover_format'";
        let other_text = "SELECT 1 WHERE getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII')";
        if self.number(marked)?.is_some() {
            let version = self.number("SELECT version FROM drover_format")?;
            let version = version.and_then(|version| version.try_into().ok());
            version.ok_or_else(|| Error::damaged("the store's format is missing"))
        } else if self.number(other_text)?.is_some() {
            let cause = "its encoding cannot hold every job's name; make it with `createdb --encoding UTF8 --template template0`";
            Err(Error::open(self.name(), cause))
        } else {
            Ok(0)
        }
    }

    fn apply(&mut self, migration: &Migration, format: u32) -> Result<(), Error> {
        let shared = (migration.shared_with(["to_timestamp(", " / 1000.0)"]))
            .replace(" STRICT, WITHOUT ROWID;", ";")
            .replace(" STRICT;", ";")
            .replace(" INTEGER", " BIGINT")
            .replace(" BLOB", " BYTEA")
            // Keys sort byte by byte, as in SQLite, whatever the server's locale.
            .replace(" TEXT NOT NULL", " TEXT COLLATE \"C\" NOT NULL")
            .replace(" TEXT PRIMARY KEY", " TEXT COLLATE \"C\" PRIMARY KEY");
        self.script(&shared)?;
        self.script(migration.postgres)?;
        self.script(&format!("UPDATE drover_format SET version = {format}"))
    }

    fn scan(
        &mut self,
        query: &str,
        take: &mut dyn FnMut(Vec<Row>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.script(&format!("DECLARE scan NO SCROLL CURSOR FOR {query}"))?;
        let fetch = format!("FETCH {ROWS_PER_SCAN} FROM scan");
        loop {
            let rows = self.rows(&Batch::of(&fetch, values![]))?;
            if rows.is_empty() {
                // It was prepared for this cursor's columns.
                self.statements.remove(&fetch);
                return self.script("CLOSE scan");
            }
            take(rows)?;
        }
    }
}
