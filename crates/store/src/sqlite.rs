//! The store in a file, which one controller at a time has open.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{OpenFlags, ToSql, params_from_iter};

use crate::format::{self, APPLICATION_ID, MIGRATIONS, Migration};
use crate::sql::{Batch, Connection, ROWS_PER_SCAN, Row, Value, Visitor, collecting, values};
use crate::{Error, Location};

const CACHE_KIBIBYTES: i32 = 2 << 10;

/// `statfs` types of ext2/3/4, XFS, Btrfs, tmpfs, ZFS, F2FS and overlayfs.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x2fc1_2fc1, 0xf2f5_2010, 0x794c_7630];

pub struct Sqlite {
    connection: rusqlite::Connection,
    _lock: Option<Lock>,
    name: String,
}

impl Sqlite {
    /// Makes the file if there is none, and keeps controllers out of it.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let private = |path: &Path| {
            let mut options = OpenOptions::new();
            options.read(true).write(true).create(true).truncate(false).mode(0o600);
            options.open(path).map_err(|error| Error::open(name(path), error))
        };
        let lock = lock(path, private(&lock_path(path))?)?;
        // SQLite gives its other files this one's mode. Closing any descriptor of the file drops
        // the process's locks on it, so this must come before SQLite opens it.
        private(path)?;
        Self::connect(path, Some(lock), is_local(path)?)
    }

    /// Opens a file that must be there, to read it. With `alone`, it keeps controllers out.
    pub fn existing(path: &Path, alone: bool) -> Result<Self, Error> {
        let is_local = is_local(path)?;
        let lock = match File::open(lock_path(path)) {
            Ok(file) if alone => Some(lock(path, file)?),
            Ok(file) if !is_local => Some(lock(path, file).map_err(|_| {
                let cause = "on a network file system only its controller can read it; stop that first, or keep the store on a local disk";
                Error::open(name(path), cause)
            })?),
            // A backup has no lock, and may be where none can be made.
            _ => None,
        };
        Self::connect(path, lock, is_local)
    }

    pub fn in_memory() -> Result<Self, Error> {
        let connection = rusqlite::Connection::open_in_memory()?;
        Ok(Self { connection, _lock: None, name: "in memory".to_owned() })
    }

    fn connect(path: &Path, lock: Option<Lock>, is_local: bool) -> Result<Self, Error> {
        let has_log = Path::new(&[path.as_os_str(), "-wal".as_ref()].join("".as_ref())).exists();
        let connect = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection = rusqlite::Connection::open_with_flags(path, flags)?;
            // A store that is only read, or is not ours, must not have its log folded into it.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
            connection.set_prepared_statement_cache_capacity(64);
            if !is_local {
                // The log's index is otherwise shared through a mapped file, which is unsafe on
                // NFS and Lustre. Set before the first read, this keeps it in our own memory.
                connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
            }
            let mut sqlite = Self { connection, _lock: lock, name: name(path) };
            format::check(&mut sqlite, &MIGRATIONS)?;
            Ok(sqlite)
        };
        connect().map_err(|error| match error {
            Error::Sqlite(cause) => Error::open(name(path), cause),
            error => error,
        })
    }

    /// For a controller's many small commits.
    pub fn tune(&self) -> Result<(), Error> {
        let tune = |connection: &rusqlite::Connection| {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
            connection.pragma_update(None, "journal_mode", "WAL")?;
            connection.pragma_update(None, "synchronous", "FULL")?;
            connection.pragma_update(None, "temp_store", "MEMORY")?;
            connection.pragma_update(None, "cache_size", -CACHE_KIBIBYTES)?;
            // A write that makes the log longer costs several times one that reuses it, so it
            // wraps early.
            connection.pragma_update(None, "wal_autocheckpoint", 400)
        };
        tune(&self.connection).map_err(|cause| Error::open(&self.name, cause))
    }

    pub fn read(&self, batch: &Batch<'_>, visit: Visitor<'_>) -> Result<(), Error> {
        run(&self.connection, batch, visit)
    }

    pub fn transact(&mut self, batch: &Batch<'_>) -> Result<Vec<Row>, Error> {
        let (transaction, mut rows) = (self.connection.transaction()?, Vec::new());
        run(&transaction, batch, &mut collecting(&mut rows))?;
        transaction.commit()?;
        Ok(rows)
    }
}

impl Connection for Sqlite {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn run(&mut self, batch: &Batch<'_>, visit: Visitor<'_>) -> Result<(), Error> {
        self.read(batch, visit)
    }

    fn script(&mut self, statements: &str) -> Result<(), Error> {
        Ok(self.connection.execute_batch(statements)?)
    }

    fn begin_alone(&mut self) -> Result<(), Error> {
        self.script("BEGIN IMMEDIATE")
    }

    fn begin_snapshot(&mut self) -> Result<(), Error> {
        self.script("BEGIN")
    }

    fn format(&mut self) -> Result<u32, Error> {
        let pragma =
            |name| self.connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        if pragma("application_id")? != APPLICATION_ID && pragma("schema_version")? > 0 {
            return Err(Error::Foreign(self.name()));
        }
        Ok(pragma("user_version")?)
    }

    fn apply(&mut self, migration: &Migration, format: u32) -> Result<(), Error> {
        self.script(&migration.shared_with(["datetime(", " / 1000, 'unixepoch')"]))?;
        self.connection.pragma_update(None, "application_id", APPLICATION_ID)?;
        Ok(self.connection.pragma_update(None, "user_version", format)?)
    }

    fn scan(
        &mut self,
        query: &str,
        take: &mut dyn FnMut(Vec<Row>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut rows = Vec::new();
        self.read(&Batch::of(query, values![]), &mut |row| {
            rows.push(row);
            if rows.len() < ROWS_PER_SCAN { Ok(()) } else { take(std::mem::take(&mut rows)) }
        })?;
        take(rows)
    }
}

fn run(
    connection: &rusqlite::Connection,
    batch: &Batch<'_>,
    visit: Visitor<'_>,
) -> Result<(), Error> {
    for (text, each) in &batch.runs {
        let mut statement = connection.prepare_cached(text)?;
        let columns = statement.column_count();
        for parameters in each {
            let mut rows = statement.query(params_from_iter(parameters))?;
            while let Some(row) = rows.next()? {
                let values = (0..columns).map(|column| owned(row.get_ref(column)?));
                visit(Row(values.collect::<Result<_, _>>()?))?;
            }
        }
    }
    Ok(())
}

fn owned(value: ValueRef<'_>) -> Result<Value<'static>, Error> {
    Ok(match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned().into(),
        ValueRef::Blob(bytes) => bytes.to_vec().into(),
        ValueRef::Real(_) => return Err(Error::damaged("a number has a fraction")),
    })
}

impl ToSql for Value<'_> {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => to.assign_null(),
            Self::Integer(number) => to.assign_int(*number),
            Self::Text(text) => to.assign_transient_text(text),
            Self::Bytes(bytes) => to.assign_transient_blob(bytes),
        }
    }
}

fn name(path: &Path) -> String {
    Location::File(path.to_owned()).to_string()
}

fn lock_path(path: &Path) -> PathBuf {
    path.with_added_extension("lock")
}

struct Lock(File);

impl Drop for Lock {
    /// Closing would not do it while a child that has yet to `exec` has the file too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn lock(store: &Path, file: File) -> Result<Lock, Error> {
    match file.try_lock() {
        Ok(()) => Ok(Lock(file)),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(name(store))),
        Err(TryLockError::Error(error)) => Err(Error::open(name(store), error)),
    }
}

fn is_local(path: &Path) -> Result<bool, Error> {
    let file_system = rustix::fs::statfs(path).map_err(|error| Error::open(name(path), error))?;
    Ok(LOCAL_FILE_SYSTEMS.contains(&(file_system.f_type as u32)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_on_a_network_file_system_shares_no_memory_through_it() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("db");
        File::create(&path).unwrap();
        let mut sqlite = Sqlite::connect(&path, None, false).unwrap();
        sqlite.tune().unwrap();
        format::migrate(&mut sqlite, &MIGRATIONS).unwrap();
        assert!(directory.path().join("db-wal").exists());
        assert!(!directory.path().join("db-shm").exists());
    }
}
