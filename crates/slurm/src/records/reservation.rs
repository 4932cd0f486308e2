//! The fields of reservations and licences.

use std::io::{self, Write};

use drover_model::{Guests, NodeChoice, NodeName, Repeat, Reservation, TimeLimit, Timestamp};
use drover_wire::call::ClusterStatus;

use crate::output::json::Key::{Count, Flag, List, Number, Text};
use crate::output::{Context, Field, Table, Value as V};

/// A reservation in its present or next period.
pub struct Period {
    pub reservation: Reservation,
    start: Timestamp,
    end: Option<Timestamp>,
    cores: u64,
    cpus: u64,
}

/// In the order in which they start.
pub fn periods(cluster: &ClusterStatus, now: Timestamp) -> Vec<Period> {
    let topology = |name: &NodeName| {
        let place = cluster.nodes.binary_search_by(|status| status.node.name.cmp(name)).ok()?;
        Some(cluster.nodes[place].node.facts.topology)
    };
    let period = |reservation: &Reservation| {
        let (start, end) = reservation.periods(now).next()?;
        let nodes = || reservation.nodes.iter().filter_map(topology);
        Some(Period {
            reservation: reservation.clone(),
            start,
            end,
            cores: nodes().map(|node| u64::from(node.cores())).sum(),
            cpus: nodes().map(|node| u64::from(node.cpus())).sum(),
        })
    };
    let mut periods: Vec<Period> = cluster.reservations.iter().filter_map(period).collect();
    periods.sort_by_key(|period| period.start);
    periods
}

fn flags(reservation: &Reservation) -> String {
    let has_all = reservation.choice == NodeChoice::All;
    let flags = [
        ("MAINT", reservation.is_maintenance),
        ("IGNORE_JOBS", reservation.ignores_jobs),
        ("DAILY", reservation.repeat == Some(Repeat::Daily)),
        ("WEEKLY", reservation.repeat == Some(Repeat::Weekly)),
        ("SPEC_NODES", reservation.choice != NodeChoice::Counted),
        ("ALL_NODES", has_all && reservation.partition.is_none()),
        ("PART_NODES", has_all && reservation.partition.is_some()),
        ("NO_HOLD_JOBS_AFTER", reservation.frees_jobs),
    ];
    let set: Vec<&str> =
        flags.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| *name).collect();
    set.join(",")
}

fn names(names: impl Iterator<Item = String>) -> V<'static> {
    let list = names.collect::<Vec<_>>().join(",");
    if list.is_empty() { V::NULL } else { V::word(list) }
}

fn guests(guests: &Guests) -> V<'static> {
    let sign = if guests.are_barred { "-" } else { "" };
    names(guests.names.iter().map(|name| format!("{sign}{name}")))
}

type F = Field<Period>;

pub const RESERVATIONS: Table<Period> = Table { subject: "reservation", sections: &[FIELDS] };

/// `sinfo --reservation` has these, each with its width.
const LISTED: [(&F, usize); 5] =
    [(&FIELDS[1], 8), (&FIELDS[2], 19), (&FIELDS[3], 19), (&FIELDS[4], 11), (&FIELDS[5], 0)];

#[rustfmt::skip]
const FIELDS: &[F] = &[
    F::new("Name", "RESV_NAME", |one, _| V::word(&one.reservation.name)).json(Text("name")),
    F::new("State", "STATE", |one, c| V::word(if one.start <= c.now { "ACTIVE" } else { "INACTIVE" })),
    F::new("StartTime", "START_TIME", |one, _| V::Time(one.start)).json(Number("start_time")),
    F::new("EndTime", "END_TIME", |one, _| one.end.map_or(V::Unlimited("Unknown"), V::Time)).json(Number("end_time")),
    F::new("Duration", "DURATION", |one, _| V::limit(one.end.map_or(TimeLimit::Unlimited, |end| TimeLimit::Seconds(end.seconds_since(one.start))))),
    F::new("Nodes", "NODELIST", |one, _| V::hosts(&one.reservation.nodes).or("(null)")).json(Text("node_list")),
    F::new("NodeCnt", "", |one, _| V::number(one.reservation.nodes.len())).json(Count("node_count")),
    F::new("CoreCnt", "", |one, _| V::number(one.cores)).json(Count("core_count")),
    F::new("Features", "", |one, _| V::expression(&one.reservation.features)).json(Text("features")),
    F::new("PartitionName", "", |one, _| V::expression(&one.reservation.partition)).json(Text("partition")),
    F::new("Flags", "", |one, _| V::word(flags(&one.reservation))).json(List("flags")),
    F::new("TRES", "", |one, _| V::word(format!("cpu={}", one.cpus))).json(Text("tres")),
    F::new("Users", "", |one, _| guests(&one.reservation.users)).json(Text("users")),
    F::new("Groups", "", |one, c| names(one.reservation.groups.iter().map(|&gid| c.group_name(gid)))).json(Text("groups")),
    F::new("Accounts", "", |one, _| guests(&one.reservation.accounts)).json(Text("accounts")),
    F::new("Licenses", "", |_, _| V::NULL).json(Text("licenses")),
    F::new("BurstBuffer", "", |_, _| V::NULL).json(Text("burst_buffer")),
    F::new("MaxStartDelay", "", |_, _| V::NULL).json(Count("max_start_delay")),
    F::new("Comment", "", |one, _| V::label(&one.reservation.comment)).json(Text("comment")),
];

/// The table of `sinfo --reservation`, whose cells run over and are never cut.
pub fn write_table(
    out: &mut impl Write,
    periods: &[Period],
    has_heading: bool,
    context: &Context,
) -> io::Result<()> {
    let (name, lengths) =
        (FIELDS[0].heading, periods.iter().map(|one| one.reservation.name.chars().count()));
    let widest = lengths.fold(name.len(), usize::max);
    let mut write_row = |name: &str, cell: &dyn Fn(&F) -> String| {
        write!(out, "{name:widest$}")?;
        for (field, width) in LISTED {
            write!(out, "  {:>width$}", cell(field))?;
        }
        writeln!(out)
    };
    if has_heading {
        write_row(name, &|field| field.heading.to_owned())?;
    }
    periods.iter().try_for_each(|period| {
        write_row(&period.reservation.name, &|field| (field.read)(period, context).to_text(context))
    })
}

/// A licence that the cluster has.
pub struct Stock {
    pub name: String,
    pub total: u64,
    pub used: u64,
}

#[rustfmt::skip]
pub const LICENCES: Table<Stock> = Table { subject: "licence", sections: &[&[
    Field::<Stock>::new("LicenseName", "", |one, _| V::word(&one.name)).json(Text("LicenseName")),
    Field::<Stock>::new("Total", "", |one, _| V::number(one.total)).json(Count("Total")),
    Field::<Stock>::new("Used", "", |one, _| V::number(one.used)).json(Count("Used")),
    Field::<Stock>::new("Free", "", |one, _| V::number(one.total.saturating_sub(one.used))).json(Count("Free")),
    Field::<Stock>::new("Reserved", "", |_, _| V::Number(0)).json(Count("Reserved")),
    Field::<Stock>::new("Remote", "", |_, _| V::word("no")).json(Flag("Remote")),
]] };
