//! `scontrol create`, `update` and `delete` of a reservation.

use drover_model::{
    Bytes, ClockChange, Escaped, Guests, ListEdit, Repeat, ReservationChange as Change,
    ReservationFlag as Flag, ReservationRequest, ReservationVerb as Verb, Timestamp,
};
use drover_wire::call::{Reply, Request};

use super::update::{self, Setting, take, unquoted};
use super::{Session, abbreviates, keyword};
use crate::failure::Failure;
use crate::options::Value;
use crate::output::Stdout;
use crate::values::date::{self, Toward};
use crate::values::{self, Invalid, duration};

/// Fifty years of summer time.
const CLOCK_CHANGES: usize = 100;

pub fn create(session: &mut Session, out: &mut Stdout, words: &[Bytes]) -> Result<(), Failure> {
    let name = send(session, Verb::Create, update::settings(words))
        .map_err(|failure| failure.during("Error creating the reservation"))?;
    session.inform(out, format!("Reservation created: {name}"))
}

pub fn update(
    session: &Session,
    out: &mut Stdout,
    settings: Vec<Setting<'_>>,
) -> Result<(), Failure> {
    send(session, Verb::Update, settings)
        .map_err(|failure| failure.during("Error updating the reservation"))?;
    session.inform(out, "Reservation updated.")
}

pub fn delete(session: &mut Session, _: &mut Stdout, words: &[Bytes]) -> Result<(), Failure> {
    let sent = send(session, Verb::Delete, update::settings(words));
    sent.map(drop).map_err(|failure| failure.during("delete_reservation"))
}

pub fn is_name_key(setting: &Setting<'_>) -> bool {
    abbreviates(setting.key, "reservationname", 3)
}

/// Gives the reservation's name.
fn send(session: &Session, verb: Verb, mut settings: Vec<Setting<'_>>) -> Result<String, Failure> {
    if !settings.iter().any(is_name_key) {
        return Err(Failure::new(
            "name one with ReservationName=; nothing else is created or deleted here, since nodes join by themselves and partitions come from the configuration",
        ));
    }
    let mut name = None;
    while let Some(setting) = take(&mut settings, "reservationname", 3) {
        name = setting.parse(optional_text)?.or(name);
    }
    let mut changes = Vec::new();
    for &setting in &settings {
        changes.extend(read(setting)?);
    }
    match verb {
        Verb::Update | Verb::Delete if name.is_none() => {
            return Err(Failure::new("say which, with ReservationName=NAME"));
        }
        Verb::Update if settings.is_empty() => return Err(update::nothing_to_change()),
        Verb::Delete if !settings.is_empty() => {
            return Err(super::usage("delete ReservationName=NAME"));
        }
        _ => {}
    }
    let request = ReservationRequest { name, verb, changes, clock_changes: clock_changes() };
    match session.client()?.call(Request::Reserve(Box::new(request)))? {
        Reply::Reserved(name) => Ok(name),
        _ => Err(drover_client::Error::UnexpectedReply.into()),
    }
}

/// This machine's clock as it is now, and each change that is due.
fn clock_changes() -> Vec<ClockChange> {
    let (zone, now) = (jiff::tz::TimeZone::system(), jiff::Timestamp::now());
    let present = ClockChange { at: Timestamp(0), seconds_ahead: zone.to_offset(now).seconds() };
    let due = zone.following(now).take(CLOCK_CHANGES).map(|change| ClockChange {
        at: Timestamp(change.timestamp().as_millisecond()),
        seconds_ahead: change.offset().seconds(),
    });
    [present].into_iter().chain(due).collect()
}

#[derive(Clone, Copy)]
enum Key {
    Single(update::Parser<Change>),
    /// One that also takes `+=` and `-=`.
    Editable(for<'a> fn(ListEdit, Value<'a>) -> Result<Vec<Change>, Invalid>),
    Refused(&'static str),
}

const WHOLE_NODES: &str = "only whole nodes are reserved; give Nodes= or NodeCnt=";

#[rustfmt::skip]
const KEYS: &[(&str, usize, Key)] = &[
    ("Accounts", 1, Key::Editable(|edit, value| Ok(vec![Change::Accounts(edit, guests(value, |name| Ok(name.to_ascii_lowercase()))?)]))),
    ("Comment", 3, Key::Single(|value| Ok(Change::Comment(unquoted(value)?)))),
    ("Duration", 1, Key::Editable(length)),
    ("EndTime", 1, Key::Single(|value| Ok(Change::End(time(value)?)))),
    ("Features", 2, Key::Single(|value| Ok(Change::Features(optional_text(value)?)))),
    ("Flags", 2, Key::Editable(flags)),
    ("Groups", 1, Key::Editable(|edit, value| Ok(vec![Change::Groups(edit, value.list()?.map(values::user::gid).collect::<Result<_, _>>()?)]))),
    ("NodeCnt", 5, Key::Single(node_count)),
    ("NodeCount", 5, Key::Single(node_count)),
    ("Nodes", 4, Key::Editable(nodes)),
    ("PartitionName", 1, Key::Single(|value| Ok(Change::Partition(optional_text(value)?)))),
    ("Skip", 2, Key::Single(|value| if value.0.is_empty() { Ok(Change::Skip) } else { Err("it takes no value".into()) })),
    ("StartTime", 2, Key::Single(|value| Ok(Change::Start(time(value)?)))),
    ("TRES", 4, Key::Single(|value| match value.lowercase()?.strip_prefix("node=") {
        Some(count) => Ok(Change::NodeCount(values::count(count)?)),
        None => Err(WHOLE_NODES.into()),
    })),
    ("Users", 1, Key::Editable(|edit, value| Ok(vec![Change::Users(edit, guests(value, user_name)?)]))),
    ("CoreCnt", 3, Key::Refused(WHOLE_NODES)),
    ("CoreCount", 5, Key::Refused(WHOLE_NODES)),
    ("CPUCnt", 3, Key::Refused(WHOLE_NODES)),
    ("TRESPerNode", 5, Key::Refused(WHOLE_NODES)),
    ("Licenses", 1, Key::Refused(WHOLE_NODES)),
    ("BurstBuffer", 1, Key::Refused(WHOLE_NODES)),
    ("Watts", 1, Key::Refused(WHOLE_NODES)),
    ("MaxStartDelay", 1, Key::Refused("no job is let into a reservation that it does not name")),
    ("QOS", 1, Key::Refused("give Users=, Groups= or Accounts=")),
    ("AllowedPartitions", 2, Key::Refused("give Users=, Groups= or Accounts=")),
];

fn read(Setting { key, value }: Setting<'_>) -> Result<Vec<Change>, Failure> {
    let (name, edit) = match key {
        [name @ .., b'+'] => (name, ListEdit::Add),
        [name @ .., b'-'] => (name, ListEdit::Remove),
        name => (name, ListEdit::Set),
    };
    let name_shown = Escaped(name);
    let changes = match keyword(name, KEYS) {
        Some(Key::Single(parser)) if edit == ListEdit::Set => parser(value).map(|one| vec![one]),
        Some(Key::Single(_)) => Err("it cannot be added to or taken from; set it with =".into()),
        Some(Key::Editable(parser)) => parser(edit, value),
        Some(Key::Refused(instead)) => {
            return Err(Failure::new(format!("{name_shown} is not supported: {instead}")));
        }
        None => {
            let offered = KEYS.iter().filter(|(.., key)| !matches!(key, Key::Refused(_)));
            let known: Vec<&str> = offered.map(|(name, ..)| *name).collect();
            let known = known.join(" ");
            return Err(Failure::new(format!(
                "Unknown parameter {name_shown}; a reservation has {known}"
            )));
        }
    };
    changes.map_err(|why| {
        Failure::new(format!("Invalid {name_shown} value '{}': {why}", Escaped(value.0)))
    })
}

fn optional_text(value: Value<'_>) -> Result<Option<String>, Invalid> {
    Ok(Some(value.text()?.trim_matches('"').to_owned()).filter(|text| !text.is_empty()))
}

/// In whole seconds, as it is shown, so that a time copied from one reservation fits the next.
fn time(value: Value<'_>) -> Result<Timestamp, Invalid> {
    Ok(Timestamp::from_seconds(date::parse(value.text()?, Toward::Future)?.seconds()))
}

fn node_count(value: Value<'_>) -> Result<Change, Invalid> {
    Ok(Change::NodeCount(values::count(value.text()?)?))
}

fn length(edit: ListEdit, value: Value<'_>) -> Result<Vec<Change>, Invalid> {
    let text = value.text()?;
    // To a job 0 means no limit, which here would take nodes for good by a slip.
    if duration::seconds(text).is_ok_and(|seconds| seconds == 0) {
        return Err("write a time above zero, or UNLIMITED".into());
    }
    let length = duration::time_limit(text)?;
    let finite =
        || Ok::<_, Invalid>(i64::try_from(length.seconds().ok_or("write a finite time")?)?);
    Ok(vec![match edit {
        ListEdit::Set => Change::Duration(length),
        ListEdit::Add => Change::Extend(finite()?),
        ListEdit::Remove => Change::Extend(-finite()?),
    }])
}

fn nodes(edit: ListEdit, value: Value<'_>) -> Result<Vec<Change>, Invalid> {
    Ok(vec![match (value.lowercase()? == "all", edit) {
        (true, ListEdit::Remove) => return Err("to free all its nodes, delete it".into()),
        (true, _) => Change::AllNodes,
        (false, _) => Change::Nodes(edit, value.hosts()?),
    }])
}

/// The name by which the controller knows the user's jobs.
fn user_name(text: &str) -> Result<String, Invalid> {
    let uid = values::user::uid(text).map_err(|why| format!("Invalid user id: {why}"))?;
    let name = uzers::get_user_by_uid(uid).map(|user| user.name().display().to_string());
    Ok(name.unwrap_or_else(|| uid.to_string()))
}

/// `a,b`, or `-a,-b` for all but these.
fn guests(
    value: Value<'_>,
    name_of: fn(&str) -> Result<String, Invalid>,
) -> Result<Guests, Invalid> {
    let are_barred = value.text()?.starts_with('-');
    let name = |word: &str| match word.strip_prefix('-') {
        bare if bare.is_some() == are_barred => name_of(bare.unwrap_or(word)),
        _ => Err("put - before all of the names, or before none".into()),
    };
    Ok(Guests { names: value.list()?.map(name).collect::<Result<_, _>>()?, are_barred })
}

#[derive(Clone, Copy)]
enum FlagWord {
    Sets(Flag),
    AllNodes,
    /// Its nodes are never replaced.
    Static,
}

const FLAGS: &[(&str, usize, FlagWord)] = &[
    ("MAINTENANCE", 3, FlagWord::Sets(Flag::Maintenance)),
    ("IGNORE_JOBS", 1, FlagWord::Sets(Flag::IgnoreJobs)),
    ("DAILY", 1, FlagWord::Sets(Flag::Repeat(Repeat::Daily))),
    ("WEEKLY", 5, FlagWord::Sets(Flag::Repeat(Repeat::Weekly))),
    ("NO_HOLD_JOBS_AFTER_END", 1, FlagWord::Sets(Flag::FreeJobs)),
    ("PART_NODES", 2, FlagWord::AllNodes),
    ("STATIC_ALLOC", 2, FlagWord::Static),
];

fn flags(edit: ListEdit, value: Value<'_>) -> Result<Vec<Change>, Invalid> {
    let (mut changes, mut added, mut removed) = (Vec::new(), Vec::new(), Vec::new());
    for word in value.list()? {
        let is_removed = edit == ListEdit::Remove || word.starts_with('-');
        let word = word.trim_start_matches(['+', '-']);
        match (keyword(word.as_bytes(), FLAGS), is_removed) {
            (Some(FlagWord::Sets(flag)), false) => added.push(flag),
            (Some(FlagWord::Sets(flag)), true) => removed.push(flag),
            (Some(FlagWord::AllNodes), false) => changes.push(Change::AllNodes),
            (Some(FlagWord::Static), false) => {}
            (Some(_), true) => return Err(format!("{word} cannot be taken off; set Nodes=").into()),
            (None, _) => {
                return Err(format!(
                    "the flag {word} is not supported; there are MAINT, IGNORE_JOBS, DAILY, WEEKLY, NO_HOLD_JOBS_AFTER, PART_NODES and STATIC_ALLOC"
                )
                .into());
            }
        }
    }
    changes.extend([Change::Flags(ListEdit::Remove, removed), Change::Flags(ListEdit::Add, added)]);
    Ok(changes)
}
