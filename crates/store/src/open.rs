//! Opening a store, and bringing its format up to date.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::{Error, Store};

/// Each takes the store from the format of its position to the next. Never edit a released one.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];
pub const FORMAT_VERSION: u32 = MIGRATIONS.len() as u32;
const CACHE_KIBIBYTES: i32 = 8 << 10;
/// "Drov".
const APPLICATION_ID: u32 = 0x4472_6f76;

/// `statfs` types of ext2/3/4, XFS, Btrfs, tmpfs, ZFS, F2FS and overlayfs.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x2fc1_2fc1, 0xf2f5_2010, 0x794c_7630];

impl Store {
    /// Creates the store if there is none.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let opening = |source: Box<dyn std::error::Error + Send + Sync>| Error::Open {
            path: path.to_owned(),
            source,
        };
        let lock = open_private(&path.with_added_extension("lock"))
            .map_err(|error| opening(error.into()))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::InUse(path.to_owned())),
            Err(TryLockError::Error(error)) => return Err(opening(error.into())),
        }
        // SQLite gives its other files this one's mode. Closing any descriptor of the file drops
        // the process's locks on it, so this must come before SQLite opens it.
        let file_system = open_private(path)
            .and_then(|file| Ok(rustix::fs::fstatfs(file)?))
            .map_err(|error| opening(error.into()))?;
        let is_local = LOCAL_FILE_SYSTEMS.contains(&(file_system.f_type as u32));
        match connect(path, is_local) {
            Ok(connection) => Ok(Self {
                connection,
                _lock: lock,
                epoch: 0,
                events_written: 0,
                found: Vec::new().into(),
            }),
            Err(Error::Sqlite(error)) => Err(opening(error.into())),
            Err(error) => Err(error),
        }
    }
}

fn open_private(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub(crate) fn connect(path: &Path, is_local: bool) -> Result<Connection, Error> {
    let has_log = Path::new(&[path.as_os_str(), "-wal".as_ref()].join("".as_ref())).exists();
    let mut connection = Connection::open(path)?;
    // A store that turns out not to be ours must not have its log folded into it on closing.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    if !is_local {
        // The log's index is otherwise shared through a mapped file, which is unsafe on NFS and
        // Lustre. Set before the first read, this keeps the index in our own memory.
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    }
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let (found, application) = (pragma("user_version")?, pragma("application_id")?);
    if application != APPLICATION_ID && pragma("schema_version")? > 0 {
        return Err(Error::Foreign(path.to_owned()));
    } else if found > FORMAT_VERSION {
        return Err(Error::Newer { path: path.to_owned(), found });
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "temp_store", "MEMORY")?;
    connection.pragma_update(None, "cache_size", -CACHE_KIBIBYTES)?;
    // A write that makes the log longer costs several times one that reuses it, so it wraps early.
    connection.pragma_update(None, "wal_autocheckpoint", 400)?;
    connection.set_prepared_statement_cache_capacity(64);
    if found < FORMAT_VERSION {
        let transaction = connection.transaction()?;
        for migration in &MIGRATIONS[found as usize..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
        transaction.commit()?;
    }
    Ok(connection)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_store_on_a_network_file_system_shares_no_memory_through_it() {
        let directory = tempfile::tempdir().unwrap();
        let connection = super::connect(&directory.path().join("db"), false).unwrap();
        connection.execute("INSERT INTO nodes VALUES ('n1', x'00')", []).unwrap();
        assert!(directory.path().join("db-wal").exists());
        assert!(!directory.path().join("db-shm").exists());
    }
}
