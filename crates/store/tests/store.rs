//! The store, through its public interface.

#![cfg(test)]

use std::path::Path;

use drover_model::*;
use drover_store::{Blob, Commit, Entry, Error, FORMAT_VERSION, Store, Window};

fn job(id: u64, ended: Option<i64>) -> Job {
    let ending = |at| Ending {
        at: Timestamp::from_seconds(at),
        outcome: Outcome::Completed,
        exit: Exit::SUCCESS,
    };
    Job {
        id: JobId(id),
        attempt: 0,
        owner: Shared::default(),
        spec: Shared::new(JobSpec { name: b"not \xff UTF-8"[..].into(), ..JobSpec::default() }),
        array: None,
        payload: None,
        submitted: Timestamp::from_seconds(1),
        eligible: None,
        priority: 1,
        time_limit: TimeLimit::Unlimited,
        needs: Needs::default(),
        resumption: None,
        state: ended.map_or(JobState::Pending(Waiting::default()), |at| JobState::Finished {
            run: None,
            ending: ending(at),
        }),
        step: None,
    }
}

fn step(job: &Job, step: StepId) -> Step {
    Step {
        key: StepKey { run: job.run_id(), step },
        spec: Shared::default(),
        payload: PayloadRef::default(),
        started: job.submitted,
        parts: Vec::new(),
        stopping: None,
        network: None,
        ending: job.ending().cloned(),
    }
}

fn open(directory: &Path) -> Store {
    Store::open(&directory.join("db")).unwrap()
}

/// Every entry, as `JOB/ATTEMPT` or `JOB.STEP`, read in pages of `page` entries.
fn history(store: &Store, filter: &JobFilter, window: Window, page: usize) -> Vec<String> {
    let (mut entries, mut after) = (Vec::new(), None);
    loop {
        let take = |entry| {
            entries.push(match entry {
                Entry::Job(job) => format!("{}/{}", job.id, job.attempt),
                Entry::Step(step) => step.key.to_string(),
            });
            entries.len() % page != 0
        };
        after = store.history(filter, window, true, after, take).unwrap();
        if after.is_none() {
            return entries;
        }
    }
}

#[test]
fn what_was_committed_is_there_after_reopening() {
    let directory = tempfile::tempdir().unwrap();
    let jobs = [job(1, Some(10)), job(2, None), job(3, Some(100))];
    let mut store = open(directory.path());
    assert_eq!(store.begin_epoch([1; 32]).unwrap(), (1, [1; 32]));
    store.commit(&Commit { jobs: &jobs, ..Commit::default() }).unwrap();
    drop(store);

    let mut store = open(directory.path());
    assert_eq!(store.begin_epoch([2; 32]).unwrap(), (2, [1; 32]));
    let live = store.live(Timestamp::from_seconds(50)).unwrap();
    assert_eq!((live.last_job, &live.jobs[..]), (JobId(3), &jobs[1..]));
}

#[test]
fn pages_of_any_size_give_the_same_history() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = open(directory.path());
    let jobs =
        [job(1, Some(10)), job(2, Some(20)), Job { attempt: 1, ..job(2, Some(30)) }, job(3, None)];
    let steps = [
        step(&jobs[0], StepId::Numbered(0)),
        step(&jobs[0], StepId::Batch),
        step(&jobs[2], StepId::Batch),
    ];
    store.commit(&Commit { jobs: &jobs, steps: &steps, ..Commit::default() }).unwrap();
    let everyone = JobFilter::default();
    let recent =
        Window { from: Some(Timestamp::from_seconds(20)), all_attempts: true, ..Window::default() };
    for page in 1..8 {
        assert_eq!(
            history(&store, &everyone, Window::default(), page),
            ["1/0", "1.batch", "1.0", "2/1", "2.batch", "3/0"]
        );
        assert_eq!(history(&store, &everyone, recent, page), ["2/0", "2/1", "2.batch", "3/0"]);
        assert_eq!(
            history(&store, &JobFilter::job(JobId(2)), Window::default(), page),
            ["2/1", "2.batch"]
        );
    }
}

#[test]
fn history_goes_on_past_a_page_with_no_match() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = open(directory.path());
    let mut jobs: Vec<Job> = (1..=10_000).map(|id| job(id, Some(10))).collect();
    jobs[9000].owner.make_mut().uid = 7;
    let steps: Vec<Step> = jobs.iter().map(|job| step(job, StepId::Batch)).collect();
    store.commit(&Commit { jobs: &jobs, steps: &steps, ..Commit::default() }).unwrap();
    let filter = JobFilter { uids: vec![7], ..JobFilter::default() };
    assert_eq!(history(&store, &filter, Window::default(), 100), ["9001/0", "9001.batch"]);
}

#[test]
fn a_window_finds_each_users_jobs_however_early_they_were_submitted() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = open(directory.path());
    let lives =
        [(7, 1, Some(5)), (7, 1, Some(90)), (8, 2, None), (7, 20, Some(21)), (7, 21, Some(22))];
    let jobs = (1..).zip(lives).map(|(id, (uid, submitted, ended))| Job {
        owner: Shared::new(User { uid, ..User::default() }),
        submitted: Timestamp::from_seconds(submitted),
        ..job(id, ended)
    });
    store.commit(&Commit { jobs: &Vec::from_iter(jobs), ..Commit::default() }).unwrap();
    let [from, until] = [10, 20].map(|seconds| Some(Timestamp::from_seconds(seconds)));
    let window = Window { from, until, all_attempts: false };
    assert_eq!(history(&store, &JobFilter::default(), window, 1), ["2/0", "3/0", "4/0"]);
    let one_user = JobFilter { uids: vec![7], ..JobFilter::default() };
    assert_eq!(history(&store, &one_user, window, 1), ["2/0", "4/0"]);
}

#[test]
fn a_history_of_several_pages_has_every_job_once() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = open(directory.path());
    let jobs: Vec<Job> = (1..=10_000).map(|id| job(id, Some(10))).collect();
    store.commit(&Commit { jobs: &jobs, ..Commit::default() }).unwrap();
    let expected: Vec<String> = jobs.iter().map(|job| format!("{}/0", job.id)).collect();
    assert!(history(&store, &JobFilter::default(), Window::default(), usize::MAX) == expected);
}

#[test]
fn a_script_is_kept_until_its_last_job_is_forgotten() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = open(directory.path());
    let blob = Blob::of(&"script").unwrap();
    let blobs = [(JobId(1), blob.clone()), (JobId(2), blob.clone())];
    store
        .commit(&Commit { jobs: &[job(1, None), job(2, None)], blobs: &blobs, ..Commit::default() })
        .unwrap();
    store.commit(&Commit { forgotten: &[JobId(1)], ..Commit::default() }).unwrap();
    assert_eq!(store.blob::<String>(blob.digest).unwrap().unwrap(), "script");
    store.commit(&Commit { forgotten: &[JobId(2)], ..Commit::default() }).unwrap();
    assert_eq!(store.blob::<String>(blob.digest).unwrap(), None);
}

#[test]
fn a_second_controller_is_kept_out() {
    let directory = tempfile::tempdir().unwrap();
    let _first = open(directory.path());
    assert!(matches!(Store::open(&directory.path().join("db")), Err(Error::InUse(_))));
}

#[test]
fn a_newer_store_is_refused_untouched_even_with_its_log_left_by_a_crash() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("db");
    drop(open(directory.path()));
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
