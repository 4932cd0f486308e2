//! `scontrol update JobId=...`: the keys that change a job.

use drover_model::{
    Bytes, Exclusive, JobAction, JobChange as Change, JobFilter, Memory, Timestamp,
};

use super::update::{Parser, Setting, changes, nothing_to_change, take, unquoted};
use super::{Session, jobs};
use crate::failure::Failure;
use crate::options::Value;
use crate::request::{licences, reservation};
use crate::values::date::{self, Toward};
use crate::values::{self, Invalid, duration, size};

/// What `Nice` with no value adds.
const DEFAULT_NICE: i32 = 100;

pub fn run(session: &Session, mut settings: Vec<Setting<'_>>) -> Result<(), Failure> {
    let mut filter = JobFilter::default();
    if let Some(ids) = take(&mut settings, "jobid", 3) {
        filter.jobs = jobs::ids(ids.value.0)?;
    } else if let Some(name) =
        take(&mut settings, "jobname", 4).or_else(|| take(&mut settings, "name", 4))
    {
        filter.names = vec![name.value.bytes()];
    }
    if let Some(user) = take(&mut settings, "userid", 3) {
        filter.uids = vec![user.parse(|value| values::user::uid(value.text()?))?];
    }
    let changes = changes(&settings, KEYS)?;
    if changes.is_empty() {
        return Err(nothing_to_change());
    }
    jobs::act(session, filter, JobAction::Update(changes))
}

fn required(value: Value<'_>) -> Result<Bytes, Invalid> {
    Ok(unquoted(value)?.ok_or("it cannot be empty")?)
}

fn time(value: Value<'_>) -> Result<Timestamp, Invalid> {
    date::parse(value.text()?, Toward::Future)
}

fn count(value: Value<'_>) -> Result<u32, Invalid> {
    values::count(value.text()?)
}

fn megabytes(value: Value<'_>) -> Result<u64, Invalid> {
    size::megabytes(value.text()?)
}

fn yes(value: Value<'_>) -> Result<bool, Invalid> {
    values::yes_or_no(value.text()?)
}

fn optional_text(value: Value<'_>) -> Result<Option<String>, Invalid> {
    Ok(Some(value.text()?.to_owned()).filter(|text| !text.is_empty()))
}

fn extension(text: &str, sign: i64) -> Result<Change, Invalid> {
    let limit =
        duration::time_limit(text)?.seconds().ok_or("add or take away a finite time above zero")?;
    Ok(Change::ExtendTimeLimit(sign * i64::try_from(limit)?))
}

fn time_limit(value: Value<'_>) -> Result<Change, Invalid> {
    let text = value.text()?;
    match text.split_at_checked(1) {
        Some(("+", length)) => extension(length, 1),
        Some(("-", length)) => extension(length, -1),
        _ => Ok(Change::TimeLimit(duration::time_limit(text)?)),
    }
}

fn sharing(value: Value<'_>) -> Result<Change, Invalid> {
    Ok(Change::Exclusive(match value.lowercase()?.as_str() {
        "user" => Some(Exclusive::User),
        "ok" => None,
        _ => (!yes(value)?).then_some(Exclusive::Node),
    }))
}

#[rustfmt::skip]
const KEYS: &[(&str, usize, Parser<Change>)] = &[
    ("Account", 1, |value| Ok(Change::Account(value.label()?))),
    ("AdminComment", 2, |value| Ok(Change::AdminComment(unquoted(value)?))),
    ("ArrayTaskThrottle", 2, |value| Ok(Change::ArrayThrottle(Some(value.number()?).filter(|&most| most > 0)))),
    ("Comment", 3, |value| Ok(Change::Comment(unquoted(value)?))),
    ("Contiguous", 3, |value| Ok(Change::Contiguous(yes(value)?))),
    ("CPUsPerTask", 3, |value| Ok(Change::CpusPerTask(count(value)?))),
    ("Deadline", 3, |value| Ok(Change::Deadline((!value.0.is_empty()).then(|| time(value)).transpose()?))),
    ("Dependency", 1, |value| Ok(Change::Dependency(values::dependency::parse(value.text()?)?))),
    ("EligibleTime", 2, |value| Ok(Change::Begin(time(value)?))),
    ("EndTime", 2, |value| Ok(Change::EndTime(time(value)?))),
    ("ExcNodeList", 3, |value| Ok(Change::ExcludedNodes(value.hosts()?))),
    ("Features", 1, |value| Ok(Change::Constraint(optional_text(value)?))),
    ("JobName", 4, |value| Ok(Change::Name(required(value)?))),
    ("Licenses", 1, |value| Ok(Change::Licences(licences(value)?))),
    ("MailType", 5, |value| Ok(Change::Mail(values::mail::events(value.text()?)?))),
    ("MailUser", 5, |value| Ok(Change::MailUser(optional_text(value)?))),
    ("MinCPUsNode", 4, |value| Ok(Change::MinCpusPerNode(count(value)?))),
    ("MinMemoryCPU", 10, |value| Ok(Change::Memory(Memory::PerCpu(megabytes(value)?)))),
    ("MinMemoryNode", 10, |value| Ok(Change::Memory(Memory::PerNode(megabytes(value)?)))),
    ("MinTmpDiskNode", 5, |value| Ok(Change::TmpDisk(megabytes(value)?))),
    ("Name", 2, |value| Ok(Change::Name(required(value)?))),
    ("Nice", 2, |value| Ok(Change::Nice(if value.0.is_empty() { DEFAULT_NICE } else { value.number()? }))),
    ("NumCPUs", 4, |value| Ok(Change::Cpus(count(value)?))),
    ("NumNodes", 4, |value| Ok(Change::Nodes(values::node_count(value.text()?)?))),
    ("NumTasks", 4, |value| Ok(Change::Tasks(count(value)?))),
    ("OverSubscribe", 2, sharing),
    ("Partition", 2, |value| Ok(Change::Partitions(value.list()?.map(str::to_owned).collect()))),
    ("Prefer", 3, |value| Ok(Change::Prefer(optional_text(value)?))),
    ("Priority", 3, |value| Ok(Change::Priority(value.number()?))),
    ("QOS", 2, |value| Ok(Change::Qos(value.label()?))),
    ("ReqNodeList", 8, |value| Ok(Change::RequiredNodes(value.hosts()?))),
    ("ReqNodes", 8, |value| Ok(Change::Nodes(values::node_count(value.text()?)?))),
    ("ReqProcs", 4, |value| Ok(Change::Tasks(count(value)?))),
    ("Requeue", 4, |value| Ok(Change::Requeue(yes(value)?))),
    ("ReservationName", 3, |value| Ok(Change::Reservation(reservation(value)?))),
    ("Shared", 2, sharing),
    ("StartTime", 3, |value| Ok(Change::Begin(time(value)?))),
    ("StdErr", 4, |value| Ok(Change::Stderr(required(value)?))),
    ("StdIn", 4, |value| Ok(Change::Stdin(required(value)?))),
    ("StdOut", 4, |value| Ok(Change::Stdout(required(value)?))),
    ("TasksPerNode", 2, |value| Ok(Change::TasksPerNode(count(value)?))),
    ("TimeLimit", 4, time_limit),
    ("TimeLimit+", 10, |value| extension(value.text()?, 1)),
    ("TimeLimit-", 10, |value| extension(value.text()?, -1)),
    ("TimeMin", 5, |value| Ok(Change::TimeMin(duration::time_limit(value.text()?)?))),
    ("WCKey", 2, |value| Ok(Change::Wckey(value.label()?))),
    ("WorkDir", 2, |value| Ok(Change::WorkDir(std::path::absolute(required(value)?.as_path())?.into()))),
];
