//! Copies and backups, from each kind of store to each.

use std::sync::atomic::{AtomicBool, Ordering};

use drover_model::{EventKind, JobId, Timestamp};

use super::records::{EveryKind, event, job};
use super::{Place, on_both};
use crate::{Commit, Error, back_up, copy};

on_both! {
    a_copy_has_every_kind_of_record,
    a_copy_refuses_a_source_in_use_or_empty_and_a_target_in_use_or_not_empty,
    a_copy_that_fails_leaves_the_target_empty,
    a_backup_under_commits_has_each_whole_or_not_at_all,
}

fn a_copy_has_every_kind_of_record(source: &Place) {
    let all = EveryKind::new();
    all.write(&mut source.open());
    for target in [Place::file(), Place::database()] {
        assert_eq!(copy(&source.location, &target.location).unwrap().jobs, 3);
        all.assert_in(&mut target.open());
    }
    all.assert_in(&mut source.open());
}

fn a_copy_refuses_a_source_in_use_or_empty_and_a_target_in_use_or_not_empty(place: &Place) {
    let other = Place::file();
    drop(place.connect());
    assert!(matches!(copy(&place.location, &other.location), Err(Error::Empty(_))));
    EveryKind::new().write(&mut other.open());
    let store = place.open();
    assert!(matches!(copy(&place.location, &other.location), Err(Error::InUse(_))));
    assert!(matches!(copy(&other.location, &place.location), Err(Error::InUse(_))));
    drop(store);
    copy(&other.location, &place.location).unwrap();
    for source in [&other, place] {
        assert!(matches!(copy(&source.location, &place.location), Err(Error::NotEmpty(_))));
    }
    EveryKind::new().assert_in(&mut place.open());
}

fn a_copy_that_fails_leaves_the_target_empty(target: &Place) {
    let source = Place::file();
    EveryKind::new().write(&mut source.open());
    source.connect().script("DROP TABLE traffic").unwrap();
    copy(&source.location, &target.location).unwrap_err();
    assert_eq!(target.connect().format().unwrap(), 0);
}

fn a_backup_under_commits_has_each_whole_or_not_at_all(source: &Place) {
    let mut store = source.open();
    let mut submit = |ids: std::ops::Range<u64>| {
        let jobs: Vec<_> = ids.map(|id| job(id, None)).collect();
        let events: Vec<_> = jobs.iter().map(|job| event(job, EventKind::Submitted)).collect();
        store.commit(&Commit { jobs: &jobs, events: &events, ..Commit::default() }).unwrap();
    };
    submit(1..1200);
    let (target, is_done) = (Place::file(), AtomicBool::new(false));
    let copied = std::thread::scope(|scope| {
        let ids = (1200..).take_while(|_| !is_done.load(Ordering::Relaxed));
        scope.spawn(move || ids.for_each(|id| submit(id..id + 1)));
        let copied = back_up(&source.location, &target.location);
        is_done.store(true, Ordering::Relaxed);
        copied.unwrap().jobs
    });
    assert_eq!(target.table("SELECT count(*) FROM events"), copied.to_string());
    let live = target.open().live(Timestamp(0)).unwrap();
    assert!(copied >= 1199 && live.last_job == JobId(copied) && live.jobs.len() as u64 == copied);
}
