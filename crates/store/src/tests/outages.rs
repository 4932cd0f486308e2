//! The store in PostgreSQL, when the server or the lead is lost.

use std::io::Write;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use drover_model::{JobId, Timestamp};
use drover_test_postgres::{Options, Postgres};

use super::records::{SECRET, job};
use super::{Place, at};
use crate::postgres::Link;
use crate::sql::Connection;
use crate::{Commit, Error, Lease, Store};

fn lead(server: &Postgres) -> Store {
    let mut store = Store::open_at(&at(&server.url())).unwrap();
    store.begin_epoch(SECRET).unwrap();
    store
}

fn submit(store: &mut Store, id: u64) -> Result<(), Error> {
    store.commit(&Commit { jobs: &[job(id, None)], ..Commit::default() })
}

fn ids(store: &Store) -> Result<Vec<JobId>, Error> {
    Ok(store.live(Timestamp(0))?.jobs.iter().map(|job| job.id).collect())
}

#[track_caller]
fn await_answer(server: &Postgres, query: &str, answer: &str) {
    let since = Instant::now();
    while server.sql(query) != answer {
        assert!(since.elapsed() < Duration::from_secs(120), "{query} never gave {answer}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Makes commits of jobs stop in the middle of `COMMIT`, until the client that it returns ends.
fn hold_commits(server: &Postgres) -> Child {
    server.sql(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON jobs INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION hold()",
    );
    let mut psql = server.client("psql", "drover");
    let mut holder = psql.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    holder.stdin.as_mut().unwrap().write_all(b"SELECT pg_advisory_lock(1);\n").unwrap();
    await_answer(server, "SELECT count(*) FROM pg_locks WHERE objid = 1 AND objsubid = 1", "1");
    holder
}

#[test]
fn a_leader_that_was_replaced_can_write_nothing() {
    let place = Place::database();
    let (mut old, mut new) = (place.open(), place.open());
    let (epoch, _) = old.begin_epoch(SECRET).unwrap();
    submit(&mut old, 1).unwrap();
    assert_eq!(new.begin_epoch([0; 32]).unwrap(), (epoch + 1, SECRET));
    assert!(matches!(submit(&mut old, 2), Err(Error::Deposed)));
    assert!(matches!(old.raise_token_generation(0), Err(Error::Deposed)));
    assert!(matches!(old.adopt_epoch(epoch, SECRET), Err(Error::Deposed)));
    assert_eq!(ids(&old).unwrap(), [JobId(1)]);
}

#[test]
fn a_commit_under_way_holds_off_a_takeover_but_not_a_renewal_and_reads_wait_for_its_outcome() {
    let server = Postgres::start();
    let mut store = lead(&server);
    let mut holder = hold_commits(&server);
    assert!(matches!(submit(&mut store, 1), Err(Error::Uncertain { .. })));
    server.sql("UPDATE cluster SET lease_expires = now()");
    let takeover = "SET lock_timeout = 100; UPDATE cluster SET epoch = epoch + 1";
    let refused = server.client("psql", "drover").args(["-c", takeover]).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("lock timeout"), "{refused:?}");
    assert!(matches!(ids(&store), Err(Error::Unreachable { .. })));
    holder.wait().unwrap();
    assert_eq!(ids(&store).unwrap(), [JobId(1)]);
}

#[test]
fn a_leader_that_stops_in_mid_transaction_cannot_block_a_takeover() {
    let server = Postgres::start();
    drop(lead(&server));
    let mut stopped = Link::open(&server.url().parse().unwrap(), Duration::from_secs(60)).unwrap();
    stopped.script("BEGIN; SELECT FROM drover_fence(1)").unwrap();
    server.sql("SET lock_timeout = '100s'; UPDATE cluster SET epoch = 2");
    assert!(stopped.commit().is_err());
}

#[test]
fn an_ordinary_role_takes_the_lease_once_and_ends_the_former_leaders_transaction() {
    let server = Postgres::start();
    server.sql("CREATE ROLE ann LOGIN; ALTER DATABASE drover OWNER TO ann");
    let url = format!("{}&user=ann", server.url());
    let (mut store, database) = (Store::open_at(&at(&url)).unwrap(), url.parse().unwrap());
    let [old, new] = ["old", "new"].map(|name| Lease::new(&database, name.into(), Duration::ZERO));
    let free = new.look().unwrap();
    let first = old.take(&free).unwrap().unwrap();
    assert_eq!(new.take(&free).unwrap(), None);
    store.adopt_epoch(first, SECRET).unwrap();
    submit(&mut store, 1).unwrap();

    let mut frozen = Link::for_whole_store(&database, false).unwrap();
    frozen.script(&format!("BEGIN; SELECT FROM drover_fence({first}); DELETE FROM jobs")).unwrap();
    let before_renewal = new.look().unwrap();
    assert!(old.renew(first).unwrap());
    assert_eq!(new.take(&before_renewal).unwrap(), None);
    assert!(new.take(&new.look().unwrap()).unwrap().unwrap() > first);

    assert!(frozen.commit().is_err() && !old.renew(first).unwrap());
    assert!(matches!(submit(&mut store, 2), Err(Error::Deposed)));
    old.release(first).unwrap();
    assert!(new.is_own(&new.look().unwrap()));
    assert_eq!(ids(&store).unwrap(), [JobId(1)]);
}

#[test]
fn a_commit_sent_to_a_paused_server_fails_and_does_not_happen_later() {
    let server = Postgres::start();
    let mut store = lead(&server);
    submit(&mut store, 1).unwrap();
    server.pause();
    assert!(matches!(submit(&mut store, 2), Err(Error::Unreachable { .. })));
    assert!(matches!(ids(&store), Err(Error::Unreachable { .. })));
    server.resume();
    await_answer(
        &server,
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'drover'",
        "0",
    );
    submit(&mut store, 3).unwrap();
    assert_eq!(ids(&store).unwrap(), [JobId(1), JobId(3)]);
}

#[test]
fn commits_survive_a_crash_of_a_server_that_is_set_not_to_wait_for_them() {
    let settings = ["synchronous_commit = off", "wal_writer_delay = 10s"].map(String::from).into();
    let server = Postgres::start_with(Options { settings, ..Options::default() });
    let mut store = lead(&server);
    submit(&mut store, 1).unwrap();
    server.kill();
    assert!(matches!(submit(&mut store, 2), Err(Error::Unreachable { .. })));
    server.start_again();
    submit(&mut store, 3).unwrap();
    // A restart between two calls is not even noticed.
    server.stop();
    server.start_again();
    assert_eq!(ids(&store).unwrap(), [JobId(1), JobId(3)]);
}

#[test]
fn of_several_hosts_the_one_that_takes_writes_is_used() {
    let (standby, primary) = (Postgres::start(), Postgres::start());
    standby.sql("ALTER DATABASE drover SET default_transaction_read_only = on");
    let gone = primary.directory().join("gone");
    let hosts =
        [&gone, standby.directory(), primary.directory()].map(|path| path.to_str().unwrap());
    let url = format!("postgres://drover@/drover?host={}", hosts.join(","));
    submit(&mut Store::open_at(&at(&url)).unwrap(), 1).unwrap();
    assert_eq!(primary.sql("SELECT job_id FROM job_history"), "1");
}
