//! Migrations, from a stored dump of each format.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::records::{EveryKind, SECRET};
use super::{Home, Place, on_both};
use crate::format::{APPLICATION_ID, MIGRATIONS, Migration, migrate};
use crate::postgres::Session;
use crate::{Error, FORMAT_VERSION, Location, Store, back_up, copy};

on_both! {
    a_store_of_each_format_opens_with_every_record,
    a_store_of_each_format_migrates_to_the_schema_of_a_new_one,
    a_migration_that_fails_leaves_the_store_as_it_was,
    a_newer_format_is_refused_untouched,
    tables_of_some_other_program_are_left_alone,
}

fn fixture(place: &Place, format: u32) -> PathBuf {
    let engine = if let Home::Directory(_) = place.home { "sqlite" } else { "postgres" };
    PathBuf::from(format!("{}/fixtures/format-{format}.{engine}.sql", env!("CARGO_MANIFEST_DIR")))
}

fn empty(place: &Place) {
    match &place.location {
        Location::File(path) => drop(std::fs::remove_file(path)),
        Location::Postgres(_) => {
            drop(place.table("DROP SCHEMA public CASCADE; CREATE SCHEMA public"))
        }
    }
}

/// Replaces whatever is there.
fn load(place: &Place, format: u32) {
    empty(place);
    place.connect().script(&std::fs::read_to_string(fixture(place, format)).unwrap()).unwrap();
}

fn run(command: &mut Command) -> String {
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    let is_content = |line: &&str| !line.is_empty() && !line.starts_with(['-', '\\']);
    let text = String::from_utf8(ran.stdout).unwrap();
    text.lines().filter(is_content).flat_map(|line| [line, "\n"]).collect()
}

/// Every table and row.
fn dump(place: &Place) -> Vec<u8> {
    match &place.home {
        Home::Directory(directory) => std::fs::read(directory.path().join("db")).unwrap(),
        Home::Database(server, name) => {
            run(server.client("pg_dump", name).args(["--inserts", "--no-owner"])).into()
        }
    }
}

/// Every table, index, view and function, without comments.
fn schema(place: &Place) -> Vec<String> {
    let text = match &place.home {
        Home::Directory(_) => place.table("SELECT sql FROM sqlite_schema ORDER BY name"),
        Home::Database(server, name) => {
            run(server.client("pg_dump", name).args(["--schema-only", "--no-owner"]))
        }
    };
    text.lines().map(str::trim).filter(|line| !line.starts_with("--")).map(str::to_owned).collect()
}

/// Ours, and then these.
fn followed_by(shared: &[&'static str]) -> Vec<Migration> {
    let more = shared.iter().map(|&shared| Migration { shared, postgres: "" });
    MIGRATIONS.into_iter().chain(more).collect()
}

const GOOD: &str = "ALTER TABLE nodes ADD rack INTEGER; UPDATE nodes SET rack = 7;";

fn a_store_of_each_format_opens_with_every_record(place: &Place) {
    for format in 1..=FORMAT_VERSION {
        load(place, format);
        for table in crate::copy::tables(&MIGRATIONS[..format as usize]).unwrap() {
            let rows = place.table(&format!("SELECT count(*) FROM {}", table.name));
            assert_ne!(rows, "0", "format {format} has no example of {}", table.name);
        }
        let moved = Place::file();
        copy(&place.location, &moved.location).unwrap();
        for place in [place, &moved] {
            EveryKind::new().assert_in(&mut place.open());
            assert_eq!(place.connect().format().unwrap(), FORMAT_VERSION);
        }
    }
}

/// So a released migration cannot be edited unnoticed.
fn a_store_of_each_format_migrates_to_the_schema_of_a_new_one(place: &Place) {
    empty(place);
    drop(place.open());
    let new = schema(place);
    assert!(new.iter().any(|line| line.contains("INDEX jobs_by_user")), "{new:?}");
    for format in 1..=FORMAT_VERSION {
        load(place, format);
        place.open().begin_epoch(SECRET).unwrap();
        assert_eq!(schema(place), new, "from format {format}");
    }
}

fn a_migration_that_fails_leaves_the_store_as_it_was(place: &Place) {
    load(place, 1);
    let before = dump(place);
    let failing = "DELETE FROM events; DROP TABLE receipts; INSERT INTO pruned VALUES (1, NULL);";
    migrate(&mut *place.connect(), &followed_by(&[GOOD, failing])).unwrap_err();
    assert!(dump(place) == before);
    migrate(&mut *place.connect(), &followed_by(&[GOOD])).unwrap();
    assert_eq!(place.table("SELECT sum(rack) FROM nodes"), "14");
}

fn a_newer_format_is_refused_untouched(place: &Place) {
    load(place, 1);
    migrate(&mut *place.connect(), &followed_by(&[GOOD])).unwrap();
    let (before, other) = (dump(place), Place::file());
    let error = Store::open_at(&place.location).err().unwrap();
    assert!(matches!(error, Error::Newer { found, .. } if found == FORMAT_VERSION + 1), "{error}");
    assert!(matches!(back_up(&place.location, &other.location), Err(Error::Newer { .. })));
    assert!(dump(place) == before);
}

fn tables_of_some_other_program_are_left_alone(place: &Place) {
    place.table("CREATE TABLE receipts (total INTEGER)");
    let before = dump(place);
    assert!(matches!(Store::open_at(&place.location), Err(Error::Foreign(_))));
    assert!(dump(place) == before);
}

#[test]
fn a_standby_does_not_lead_a_store_that_was_migrated_while_it_waited() {
    let place = Place::database();
    let mut standby = place.open();
    migrate(&mut *place.connect(), &followed_by(&[GOOD])).unwrap();
    assert!(matches!(standby.adopt_epoch(0, [0; 32]), Err(Error::Newer { .. })));
}

#[test]
fn a_leader_that_was_replaced_migrates_nothing() {
    let place = Place::database();
    let Location::Postgres(database) = &place.location else { unreachable!() };
    let [old, new] = [(); 2].map(|()| place.open().begin_epoch(SECRET).unwrap().0.cast_signed());
    let session = Session::new(database, Duration::from_secs(60));
    let migrate = |epoch| session.migrate(&followed_by(&[GOOD]), Some(epoch));
    assert!(matches!(migrate(old), Err(Error::Deposed)));
    assert_eq!(place.connect().format().unwrap(), FORMAT_VERSION);
    migrate(new).unwrap();
    assert_eq!(place.connect().format().unwrap(), FORMAT_VERSION + 1);
}

#[test]
fn several_controllers_may_open_an_empty_database_at_once() {
    let place = Place::database();
    let open = |own: u8| place.open().authority((vec![own].into(), vec![own].into())).unwrap();
    let authorities = std::thread::scope(|scope| {
        [0, 1, 2, 3].map(|own| scope.spawn(move || open(own))).map(|thread| thread.join().unwrap())
    });
    assert!(authorities.iter().all(|authority| *authority == authorities[0]));
}

#[test]
#[ignore = "writes the fixtures of a new format; needs the sqlite3 program"]
fn write_fixtures() {
    for place in [Place::file(), Place::database()] {
        EveryKind::new().write(&mut place.open());
        let text = match &place.location {
            Location::Postgres(_) => dump(&place),
            Location::File(path) => {
                let tables = run(Command::new("sqlite3").arg(path).arg(".dump"));
                format!("{tables}PRAGMA application_id = {APPLICATION_ID};\nPRAGMA user_version = {FORMAT_VERSION};\n").into()
            }
        };
        std::fs::write(fixture(&place, FORMAT_VERSION), text).unwrap();
    }
}
