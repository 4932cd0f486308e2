//! The tests of both stores, and a new place of either kind to run one in.

mod copying;
mod formats;
mod logins;
mod outages;
mod records;
mod sqlite;
mod suite;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

use drover_test_postgres::Postgres;
use rusqlite::types::Value;
use tempfile::TempDir;

use crate::postgres::Link;
use crate::sql::Connection;
use crate::sqlite::Sqlite;
use crate::{Location, Store};

/// Makes a test for each store of each function that takes a [`Place`].
macro_rules! on_both {
    ($($test:ident,)*) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(&super::Place::file()); })*
        }
        mod postgres {
            $(#[test] fn $test() { super::$test(&super::Place::database()); })*
        }
    };
}
use on_both;

pub struct Place {
    location: Location,
    home: Home,
}

enum Home {
    Directory(TempDir),
    Database(Arc<Postgres>, String),
}

impl Place {
    fn file() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self {
            location: Location::File(directory.path().join("db")),
            home: Home::Directory(directory),
        }
    }

    /// Tests that overlap share a server.
    fn database() -> Self {
        static SERVER: Mutex<Weak<Postgres>> = Mutex::new(Weak::new());
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let mut shared = SERVER.lock().unwrap();
        let server = shared.upgrade().unwrap_or_else(|| Arc::new(Postgres::start()));
        *shared = Arc::downgrade(&server);
        drop(shared);
        let name = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
        Self { location: at(&server.create_database(&name)), home: Home::Database(server, name) }
    }

    #[track_caller]
    fn open(&self) -> Store {
        Store::open_at(&self.location).unwrap()
    }

    fn connect(&self) -> Box<dyn Connection> {
        match &self.location {
            Location::File(path) => Box::new(Sqlite::create(path).unwrap()),
            Location::Postgres(database) => {
                Box::new(Link::for_whole_store(database, false).unwrap())
            }
        }
    }

    /// As an administrator's own client shows it: a line for each row, with `|` between columns.
    fn table(&self, query: &str) -> String {
        let directory = match &self.home {
            Home::Database(server, name) => return server.sql_in(name, query),
            Home::Directory(directory) => directory,
        };
        let connection = rusqlite::Connection::open(directory.path().join("db")).unwrap();
        let mut statement = connection.prepare(query).unwrap();
        let columns = statement.column_count();
        let show = |value| match value {
            Value::Null => String::new(),
            Value::Integer(number) => number.to_string(),
            Value::Real(number) => number.to_string(),
            Value::Text(text) => text,
            Value::Blob(bytes) => format!("{bytes:?}"),
        };
        let lines = statement.query_map([], |row| {
            Ok(Vec::from_iter((0..columns).map(|column| show(row.get_unwrap(column)))).join("|"))
        });
        Vec::from_iter(lines.unwrap().map(Result::unwrap)).join("\n")
    }
}

fn at(url: &str) -> Location {
    Location::Postgres(url.parse().unwrap())
}
