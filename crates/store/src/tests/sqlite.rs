//! What only the store in a file does.

use crate::{Error, FORMAT_VERSION, Store};

#[test]
fn a_second_controller_is_kept_out() {
    let directory = tempfile::tempdir().unwrap();
    let _first = Store::open(&directory.path().join("db")).unwrap();
    assert!(matches!(Store::open(&directory.path().join("db")), Err(Error::InUse(_))));
}

#[test]
fn a_newer_store_is_refused_untouched_even_with_its_log_left_by_a_crash() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("db");
    drop(Store::open(&directory.path().join("db")).unwrap());
    let newer = rusqlite::Connection::open(&path).unwrap();
    newer
        .set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
        .unwrap();
    newer.pragma_update(None, "user_version", FORMAT_VERSION + 1).unwrap();
    drop(newer);
    let contents =
        || ["db", "db-wal"].map(|name| std::fs::read(directory.path().join(name)).unwrap());
    let before = contents();
    assert!(matches!(Store::open(&path), Err(Error::Newer { .. })));
    assert!(contents() == before);
}
