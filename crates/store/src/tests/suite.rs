//! What both stores do alike.

use drover_model::*;

use super::records::*;
use super::{Place, on_both};
use crate::{Blob, Commit, Error, Posting, Window};

on_both! {
    what_was_committed_is_there_after_reopening,
    pages_of_any_size_give_the_same_history,
    history_goes_on_past_a_page_with_no_match,
    a_window_finds_each_users_jobs_however_early_they_were_submitted,
    a_history_of_several_pages_has_every_job_once,
    a_script_is_kept_until_its_last_job_is_forgotten,
    a_job_whose_script_is_gone_is_not_brought_back,
    every_kind_of_record_is_there_after_reopening,
    what_was_removed_stays_removed,
    the_last_version_in_a_commit_is_the_one_kept,
    a_commit_that_fails_stores_nothing_and_the_next_one_works,
    a_job_of_many_steps_has_each_once,
    an_array_or_one_task_is_found_by_name,
    traffic_comes_in_pages_in_the_order_of_bytes,
    the_longest_name_and_script_fit,
    the_views_show_history_in_plain_columns,
    pruning_takes_old_jobs_whole_and_never_frees_an_id,
}

fn what_was_committed_is_there_after_reopening(place: &Place) {
    let jobs = [job(1, Some(10)), job(2, None), job(3, Some(100))];
    let mut store = place.open();
    assert_eq!(store.begin_epoch([1; 32]).unwrap(), (1, [1; 32]));
    store.commit(&Commit { jobs: &jobs, ..Commit::default() }).unwrap();
    drop(store);

    let mut store = place.open();
    assert_eq!(store.begin_epoch([2; 32]).unwrap(), (2, [1; 32]));
    let live = store.live(Timestamp::from_seconds(50)).unwrap();
    assert_eq!((live.last_job, &live.jobs[..]), (JobId(3), &jobs[1..]));
}

fn pages_of_any_size_give_the_same_history(place: &Place) {
    let mut store = place.open();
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

fn history_goes_on_past_a_page_with_no_match(place: &Place) {
    let mut store = place.open();
    let mut jobs: Vec<Job> = (1..=10_000).map(|id| job(id, Some(10))).collect();
    jobs[9000].owner.make_mut().uid = 7;
    let steps: Vec<Step> = jobs.iter().map(|job| step(job, StepId::Batch)).collect();
    store.commit(&Commit { jobs: &jobs, steps: &steps, ..Commit::default() }).unwrap();
    let filter = JobFilter { uids: vec![7], ..JobFilter::default() };
    assert_eq!(history(&store, &filter, Window::default(), 100), ["9001/0", "9001.batch"]);
}

fn a_window_finds_each_users_jobs_however_early_they_were_submitted(place: &Place) {
    let mut store = place.open();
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

fn a_history_of_several_pages_has_every_job_once(place: &Place) {
    let mut store = place.open();
    let jobs: Vec<Job> = (1..=10_000).map(|id| job(id, Some(10))).collect();
    store.commit(&Commit { jobs: &jobs, ..Commit::default() }).unwrap();
    let expected: Vec<String> = jobs.iter().map(|job| format!("{}/0", job.id)).collect();
    assert!(history(&store, &JobFilter::default(), Window::default(), usize::MAX) == expected);
}

fn a_script_is_kept_until_its_last_job_is_forgotten(place: &Place) {
    let mut store = place.open();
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

fn a_job_whose_script_is_gone_is_not_brought_back(place: &Place) {
    let mut store = place.open();
    let jobs = [1, 2].map(|id| Job { payload: Some(PayloadRef::default()), ..job(id, Some(10)) });
    let blobs = [1, 2].map(|id| (JobId(id), Blob::of(&"script").unwrap()));
    store.commit(&Commit { jobs: &jobs, blobs: &blobs, ..Commit::default() }).unwrap();
    store.commit(&Commit { forgotten: &[JobId(1)], ..Commit::default() }).unwrap();
    assert_eq!(store.live(Timestamp(0)).unwrap().jobs, jobs[1..]);
}

fn every_kind_of_record_is_there_after_reopening(place: &Place) {
    EveryKind::new().write(&mut place.open());
    EveryKind::new().assert_in(&mut place.open());
}

fn what_was_removed_stays_removed(place: &Place) {
    let (mut store, all) = (place.open(), EveryKind::new());
    all.write(&mut store);
    let commit = Commit {
        removed_nodes: &["n1".into()],
        removed_checkpoints: &[JobId(2)],
        reservations: &[("course".to_owned(), None)],
        charges: &[Charged { spent: Spent::default(), ..all.charges[0].clone() }],
        forgotten: &[JobId(2)],
        drop_receipts_before: Some(Timestamp(2)),
        ..Commit::default()
    };
    store.commit(&commit).unwrap();
    let live = store.live(Timestamp(0)).unwrap();
    assert_eq!(live.nodes, [node("N2")]);
    assert!(live.checkpoints.is_empty() && live.reservations.is_empty() && live.charges.is_empty());
    assert_eq!(
        store.postings_besides(JobId(2), all.jobs[1].run_id(), TaskId(1), b"").unwrap(),
        (0, 0)
    );
    assert_eq!(store.receipt::<String>([1; 16], 1000).unwrap(), None);
}

fn the_last_version_in_a_commit_is_the_one_kept(place: &Place) {
    let mut store = place.open();
    let versions =
        (0..300).map(|priority| Job { priority, ..job(1, (priority % 2 == 1).then_some(9)) });
    let versions: Vec<Job> = versions.collect();
    store.commit(&Commit { jobs: &versions, ..Commit::default() }).unwrap();
    assert_eq!(store.attempt(versions[0].run_id()).unwrap().as_ref(), versions.last());
}

fn a_commit_that_fails_stores_nothing_and_the_next_one_works(place: &Place) {
    let (mut store, first) = (place.open(), job(1, None));
    let events = [event(&first, EventKind::Submitted)];
    store.commit(&Commit { events: &events, ..Commit::default() }).unwrap();
    // The next event gets a key that is taken.
    store.events_written = 0;
    let commit = Commit { jobs: &[first], events: &events, ..Commit::default() };
    assert!(matches!(store.commit(&commit), Err(Error::Sqlite(_) | Error::Postgres(_))));
    assert_eq!(store.live(Timestamp(0)).unwrap().jobs, []);
    store.commit(&commit).unwrap();
    assert_eq!(store.live(Timestamp(0)).unwrap().jobs, commit.jobs);
}

fn a_job_of_many_steps_has_each_once(place: &Place) {
    let mut store = place.open();
    let jobs = [job(1, Some(10)), job(2, Some(10)), job(3, Some(10))];
    let numbered = |(job, count)| (0..count).map(move |number| step(job, StepId::Numbered(number)));
    let steps: Vec<Step> = jobs.iter().zip([128, 200, 1]).flat_map(numbered).collect();
    store.commit(&Commit { jobs: &jobs, steps: &steps, ..Commit::default() }).unwrap();
    let expected: Vec<String> = steps.iter().map(|step| step.key.to_string()).collect();
    for page in [65, 1000] {
        let mut entries = history(&store, &JobFilter::default(), Window::default(), page);
        entries.retain(|entry| !entry.contains('/'));
        assert_eq!(entries, expected);
    }
}

fn an_array_or_one_task_is_found_by_name(place: &Place) {
    let mut store = place.open();
    let again = Job { attempt: 1, ..task(2, 1, 0, None) };
    let jobs =
        [task(1, 1, 2, None), task(2, 1, 0, Some(5)), again, task(3, 1, 1, None), job(4, None)];
    store.commit(&Commit { jobs: &jobs, ..Commit::default() }).unwrap();
    let named = |name: &str, known: u64| {
        let mut found = Vec::new();
        let note = |job: Job| {
            found.push((job.id.0, job.attempt));
            true
        };
        store.visit_named_except(&name.parse().unwrap(), |id| id.0 == known, note).unwrap();
        found
    };
    assert_eq!(named("1", 0), [(1, 0), (2, 1), (3, 0)]);
    assert_eq!(named("1", 2), [(1, 0), (3, 0)]);
    assert_eq!(named("1_0", 0), [(2, 1)]);
    assert_eq!(named("4", 0), [(4, 0)]);
    assert_eq!(named("5", 0), []);
}

fn traffic_comes_in_pages_in_the_order_of_bytes(place: &Place) {
    let (mut store, key) = (place.open(), step(&job(1, None), StepId::Batch).key);
    let names = (10..30).flat_map(|number| [format!("N{number}"), format!("m{number}")]);
    let mut details: Vec<_> = names.map(|name| traffic(key, &name)).collect();
    store.commit(&Commit { traffic: &details, ..Commit::default() }).unwrap();
    details.sort_by_key(|detail| detail.node.to_string());
    assert_eq!(store.traffic(key.run, None, usize::MAX).unwrap(), details);
    let after = (key.step, details[19].node.clone());
    assert_eq!(store.traffic(key.run, Some(&after), 1).unwrap(), details[20..21]);
}

fn the_longest_name_and_script_fit(place: &Place) {
    let (mut store, run) = (place.open(), job(1, None).run_id());
    let mut name = vec![0; limits::LABEL_BYTES];
    blake3::Hasher::new().finalize_xof().fill(&mut name);
    let (family, task) = (run.job, TaskId(1));
    let postings = [Posting { family, run, task, name: name.clone().into(), value: "abc".into() }];
    let script = "x".repeat(limits::SCRIPT_BYTES);
    let blobs = [(family, Blob::of(&script).unwrap())];
    store.commit(&Commit { postings: &postings, blobs: &blobs, ..Commit::default() }).unwrap();
    assert_eq!(store.posting(family, run, task, &name).unwrap(), Some("abc".into()));
    assert_eq!(store.postings_besides(family, run, task, b"other").unwrap(), (1, 3));
    assert!(store.blob(blobs[0].1.digest).unwrap() == Some(script));
}

fn the_views_show_history_in_plain_columns(place: &Place) {
    let mut store = place.open();
    // It is there before it has run, so the views must follow an update.
    let (ran, _) = ran(1);
    let waiting = Job { state: job(1, None).state, spec: Shared::default(), ..ran };
    store.commit(&Commit { jobs: &[waiting], ..Commit::default() }).unwrap();
    EveryKind::new().write(&mut store);
    let shown = |query| place.table(query).replace("+00", "");
    assert_eq!(
        shown("SELECT * FROM job_history WHERE job_id != 2 ORDER BY job_id"),
        "1|0|||1000|ann|physics|normal|main|café \\u{0}\\xff|FAILED|3|0|2001-09-09 01:46:35|2001-09-09 01:46:40|2001-09-09 01:47:40|60|600|2|8|0|1000|n[1-2]\n\
         3|0|4|0|0|||||not \\xff UTF-8|PENDING|||1970-01-01 00:00:01|||||0|0|0|0|"
    );
    assert_eq!(shown("SELECT step_id FROM step_history ORDER BY 1"), "0\nbatch");
    assert_eq!(
        shown("SELECT * FROM step_history WHERE step_id = '0'"),
        "1|0|0|solve|CANCELLED|0|9|2001-09-09 01:46:40|2001-09-09 01:47:40|60|1|2|3|n2|1.5|4096"
    );
    let recent = "SELECT job_id, partition FROM job_history WHERE end_time >= '2001-09-09'";
    assert_eq!(shown(recent), "1|main");
}

fn pruning_takes_old_jobs_whole_and_never_frees_an_id(place: &Place) {
    let mut store = place.open();
    let mut jobs = vec![
        job(1, Some(100)),
        job(2, None),
        job(3, Some(10)),
        Job { attempt: 1, ..job(3, None) },
        task(4, 5, 0, Some(10)),
        job(6, Some(10)),
        job(7, Some(9)),
        Job { attempt: 1, ..job(7, Some(10)) },
    ];
    jobs.extend((8..=450).map(|id| {
        let owner = Shared::new(User { uid: id as u32 % 2 * 7, ..User::default() });
        Job { owner, ..job(id, Some(10)) }
    }));
    let steps: Vec<Step> = jobs[6..].iter().map(|job| step(job, StepId::Batch)).collect();
    let commit = Commit {
        jobs: &jobs,
        steps: &steps,
        events: &[event(&jobs[6], EventKind::Submitted)],
        traffic: &[traffic(steps[0].key, "n1")],
        blobs: &[(JobId(5), Blob::of(&"the array's script").unwrap())],
        checkpoints: &[Checkpoints { job: JobId(6), ..Checkpoints::default() }],
        ..Commit::default()
    };
    store.commit(&commit).unwrap();
    let cutoff = Timestamp::from_seconds(50);
    assert!(store.prune(cutoff).unwrap());
    assert!(store.attempt(jobs[jobs.len() - 2].run_id()).unwrap().is_some(), "one batch is small");
    while store.prune(cutoff).unwrap() {}
    let all = Window { all_attempts: true, ..Window::default() };
    let left = history(&store, &JobFilter::default(), all, 1000);
    assert_eq!(left, ["1/0", "2/0", "3/0", "3/1", "4/0", "6/0"]);
    let parts = "SELECT job FROM steps UNION SELECT job FROM events UNION SELECT job FROM traffic";
    assert_eq!(place.table(parts), "");
    while store.prune(Timestamp::from_seconds(200)).unwrap() {}
    drop(store);
    assert_eq!(place.open().live(cutoff).unwrap().last_job, JobId(450));
}
