//! The small languages of options, each given the same text: the formats of `squeue`, `sinfo` and
//! `sacct`, file name patterns, and the values in [`crate::values`].
//!
//! Whatever the format and the job's name, a job is one line, with as many columns as the heading.

use std::rc::Rc;

use drover_model::file_pattern::{self, Place};
use drover_model::{
    Job, JobId, JobSpec, JobState, Progress, Shared, StepId, TimeLimit, User, Waiting,
};
use drover_slurm::parsers::{
    Account, Columns, Context, DurationStyle, JOBS, Order, Report, SACCT, SINFO, STEPS, Separation,
    Table,
};

use crate::{budget, values};

thread_local! {
    static CONTEXT: Context = Context::new(DurationStyle::Short);
}

pub fn check(input: &[u8]) -> bool {
    let name = [b"a|b\n\x1b[2J\xff", input].concat().into();
    let job = waiting_job(JobSpec { name, ..JobSpec::default() });
    file_name(input, &job);
    let Ok(text) = str::from_utf8(input) else { return false };
    let formats = CONTEXT.with(|context| {
        if let Ok(order) = Order::new(text, &JOBS) {
            assert_eq!(order.sorted(vec![job.clone(); 2], context).count(), 2);
        }
        [
            columns(text, &JOBS, || vec![job.clone()], context),
            columns(text, &STEPS, Vec::new, context),
            columns(text, &SINFO, Vec::new, context),
            report(text, job, context),
        ]
    });
    values::check(text) | formats.contains(&true)
}

/// The word `all` stands for a hundred columns.
fn allowance(format: &str) -> usize {
    format.len() << 13
}

pub(crate) fn waiting_job(spec: JobSpec) -> Job {
    let progress = vec![Progress::Unfulfilled; spec.dependency.conditions.len()];
    Job {
        id: JobId(42),
        attempt: 0,
        owner: Shared::new(User { uid: 0, gid: 0, groups: Vec::new(), name: "ada".to_owned() }),
        spec: Shared::new(spec),
        array: None,
        payload: None,
        submitted: Default::default(),
        eligible: None,
        priority: 1,
        time_limit: TimeLimit::Unlimited,
        needs: Default::default(),
        state: JobState::Pending(Waiting { progress, ..Waiting::default() }),
        step: None,
        resumption: None,
    }
}

/// As `squeue -h -o FORMAT` prints it.
pub(crate) fn shown(format: &str, job: Job) -> String {
    let layout = Columns::from_letters(format, &JOBS).expect("a format that is known to be good");
    printed(|out| CONTEXT.with(|context| layout.write_rows(out, [job], context)))
}

fn printed(print: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut out = Vec::new();
    print(&mut out).expect("memory takes any text");
    String::from_utf8(out).expect("stray bytes are escaped")
}

fn controls(text: &str) -> usize {
    text.matches(char::is_control).count()
}

fn columns<R>(
    format: &str,
    table: &Table<R>,
    records: impl Fn() -> Vec<R>,
    context: &Context,
) -> bool {
    let parse = || [Columns::from_letters(format, table), Columns::from_names(format, table)];
    let mut has_fields = false;
    for mut layout in budget::sized_by(parse, |_| allowance(format)).into_iter().flatten() {
        layout.fit(&records(), context);
        let heading = printed(|out| layout.write_heading(out, context));
        let row = printed(|out| layout.write_rows(out, records(), context));
        // The format's own text is kept as it is.
        assert!(controls(&heading).max(controls(&row)) <= controls(format) + 1, "{heading}{row}");
        has_fields |= layout.fields().next().is_some();
    }
    has_fields
}

fn report(format: &str, job: Job, context: &Context) -> bool {
    let record = Account {
        job: Rc::new(job),
        step: None,
        usage: Default::default(),
        user_micros: 0,
        system_micros: 0,
        traffic: Default::default(),
        earlier: Default::default(),
        window: None,
    };
    let parsable = Separation::Parsable { delimiter: "|".to_owned(), at_end_too: false };
    [(Separation::Aligned, false), (parsable, true)].into_iter().all(|(separation, is_parsable)| {
        let parse = || Report::new(format, &SACCT, separation);
        let Ok(report) = budget::sized_by(parse, |_| allowance(format)) else { return false };
        let heading = printed(|out| report.write_heading(out, context));
        let row = printed(|out| report.write_row(out, &record, context));
        assert_eq!(row.find(char::is_control), Some(row.len() - 1), "{row:?}");
        let width = |line: &str| line.split('|').count();
        assert!(!is_parsable || width(&row) == width(&heading), "{heading}{row}");
        true
    })
}

fn file_name(pattern: &[u8], job: &Job) {
    let first = Place { step: StepId::Numbered(0), node: "n1", node_id: 0, rank: 0 };
    let expand = |pattern: &[u8], place| {
        let work = || file_pattern::expand(pattern, job, place);
        budget::sized_by(work, |name| 64 * pattern.len() + 8 * name.len())
    };
    let other = Place { node: "n2", node_id: 1, rank: 1, ..first };
    let varies = expand(pattern, first) != expand(pattern, other);
    assert_eq!(varies, file_pattern::varies_within_step(pattern));
    let escape = if pattern.contains(&b'\\') { b'\\' } else { b'%' };
    let doubled = |&byte: &u8| std::iter::repeat_n(byte, 1 + usize::from(byte == escape));
    assert_eq!(*expand(&pattern.iter().flat_map(doubled).collect::<Vec<_>>(), first), *pattern);
}
