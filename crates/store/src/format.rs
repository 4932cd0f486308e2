//! The store's format, and the migrations that lead to it.
//!
//! All the migrations that a store needs are one transaction, so a failure leaves it as it was.

use crate::Error;
use crate::sql::Connection;

pub struct Migration {
    /// For both engines, in SQLite's spelling.
    pub shared: &'static str,
    /// What PostgreSQL needs besides.
    pub postgres: &'static str,
}

/// Each takes the store from the format of its position to the next. Never edit a released one.
/// A controller takes the lease before it migrates, so none may change what the lease uses.
pub const MIGRATIONS: [Migration; 1] = [Migration {
    shared: include_str!("schema.sql"),
    postgres: concat!(include_str!("postgres/fence.sql"), include_str!("postgres/lease.sql")),
}];
pub const FORMAT_VERSION: u32 = MIGRATIONS.len() as u32;

/// "Drov", which marks SQLite's file and PostgreSQL's advisory locks as ours.
pub const APPLICATION_ID: u32 = 0x4472_6f76;

/// The store's format, unless it is one that `known` do not reach.
pub fn check(connection: &mut dyn Connection, known: &[Migration]) -> Result<usize, Error> {
    match connection.format()? {
        found if found as usize > known.len() => {
            Err(Error::Newer { store: connection.name(), found })
        }
        found => Ok(found as usize),
    }
}

pub fn migrate(connection: &mut dyn Connection, migrations: &[Migration]) -> Result<(), Error> {
    if check(connection, migrations)? == migrations.len() {
        return Ok(());
    }
    connection.begin_alone()?;
    apply_missing(connection, migrations)?;
    connection.script("COMMIT")
}

/// Inside [`Connection::begin_alone`].
pub fn apply_missing(connection: &mut dyn Connection, all: &[Migration]) -> Result<(), Error> {
    let found = check(connection, all)?;
    let mut missing = (1..).zip(all).skip(found);
    missing.try_for_each(|(format, migration)| connection.apply(migration, format))
}

impl Migration {
    /// `timestamp` is what goes before and after a count of milliseconds to make a time of it.
    pub fn shared_with(&self, timestamp: [&str; 2]) -> String {
        let mut pieces = self.shared.split("TIMESTAMP_OF[");
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces
            .fold(start, |text, piece| text + timestamp[0] + &piece.replacen(']', timestamp[1], 1))
    }
}
