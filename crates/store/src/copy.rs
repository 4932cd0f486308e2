//! Copying a whole store to another, of either kind.
//!
//! The source is read in one transaction. The target is written in one, in the source's format, so
//! a copy that fails leaves it empty.

use crate::format::{self, MIGRATIONS, Migration};
use crate::postgres::Link;
use crate::sql::{Batch, Connection, values};
use crate::sqlite::Sqlite;
use crate::{Error, Location};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Copied {
    /// Each attempt counts, and the tasks of an array that have not started count as one.
    pub jobs: u64,
}

/// Refuses a source that a controller has open, since the copy would soon be behind.
pub fn copy(source: &Location, target: &Location) -> Result<Copied, Error> {
    transfer(&mut *open_source(source, true)?, target)
}

/// Copies, and then closes the source to controllers, which would run its jobs a second time.
pub fn relocate(source: &Location, target: &Location) -> Result<Copied, Error> {
    let mut source = open_source(source, true)?;
    let copied = transfer(&mut *source, target)?;
    let to = target.to_string();
    source.rows(&Batch::of("UPDATE cluster SET moved_to = ?1", values![to.as_str()]))?;
    Ok(copied)
}

/// Copies the source as it is at one instant, while its cluster carries on.
pub fn back_up(source: &Location, target: &Location) -> Result<Copied, Error> {
    transfer(&mut *open_source(source, false)?, target)
}

fn open_source(location: &Location, alone: bool) -> Result<Box<dyn Connection>, Error> {
    Ok(match location {
        Location::File(path) => Box::new(Sqlite::existing(path, alone)?),
        Location::Postgres(database) => Box::new(Link::for_whole_store(database, alone)?),
    })
}

fn transfer(source: &mut dyn Connection, to: &Location) -> Result<Copied, Error> {
    if source.name() == to.to_string() {
        return Err(Error::NotEmpty(source.name()));
    }
    source.begin_snapshot()?;
    let migrations = &MIGRATIONS[..format::check(source, &MIGRATIONS)?];
    if migrations.is_empty() {
        return Err(Error::Empty(source.name()));
    }
    let mut target: Box<dyn Connection> = match to {
        Location::File(path) => Box::new(Sqlite::create(path)?),
        Location::Postgres(database) => Box::new(Link::for_whole_store(database, true)?),
    };
    target.begin_alone()?;
    if format::check(&mut *target, &MIGRATIONS)? > migrations.len() {
        return Err(Error::NotEmpty(target.name()));
    }
    format::apply_missing(&mut *target, migrations)?;
    let tables = tables(migrations)?;
    // Every store has its one row of `cluster`.
    for Table { name, .. } in tables.iter().filter(|table| table.name != "cluster") {
        if !target.rows(&Batch::of(&format!("SELECT 1 FROM {name} LIMIT 1"), values![]))?.is_empty()
        {
            return Err(Error::NotEmpty(target.name()));
        }
    }
    target.script("DELETE FROM cluster")?;
    let mut copied = Copied { jobs: 0 };
    for table in &tables {
        let rows = table.copy(source, &mut *target)?;
        if table.name == "jobs" {
            copied.jobs = rows;
        }
    }
    target.script("UPDATE cluster SET moved_to = NULL; COMMIT")?;
    source.script("COMMIT")?;
    Ok(copied)
}

pub struct Table {
    pub name: String,
    pub columns: Vec<String>,
}

/// What both engines have in that format, which leaves out the lease.
pub fn tables(migrations: &[Migration]) -> Result<Vec<Table>, Error> {
    let mut model = Sqlite::in_memory()?;
    format::migrate(&mut model, migrations)?;
    let query =
        "SELECT own.name, part.name FROM sqlite_schema AS own, pragma_table_info(own.name) AS part
        WHERE own.type = 'table' ORDER BY own.name, part.cid";
    let mut tables = Vec::<Table>::new();
    for row in model.rows(&Batch::of(query, values![]))? {
        let (name, column) = (row.text(0)?, row.text(1)?);
        match tables.last_mut() {
            Some(table) if table.name == name => table.columns.push(column),
            _ => tables.push(Table { name, columns: vec![column] }),
        }
    }
    Ok(tables)
}

impl Table {
    fn copy(&self, source: &mut dyn Connection, target: &mut dyn Connection) -> Result<u64, Error> {
        let (name, columns) = (&self.name, self.columns.join(", "));
        let places: Vec<String> =
            (1..=self.columns.len()).map(|place| format!("?{place}")).collect();
        let insert = format!("INSERT INTO {name} ({columns}) VALUES ({})", places.join(", "));
        let mut count = 0;
        source.scan(&format!("SELECT {columns} FROM {name}"), &mut |rows| {
            count += rows.len() as u64;
            let mut batch = Batch::default();
            rows.into_iter().for_each(|row| batch.add(&insert, row.0));
            target.rows(&batch).map(drop)
        })?;
        Ok(count)
    }
}
