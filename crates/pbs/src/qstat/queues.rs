//! `qstat -Q`, `-q` and `-B`. A queue is a partition.

use std::io::{self, Write};

use drover_model::{Bytes, JobFilter, Partition, PartitionState, RefusalKind};
use drover_slurm::shared::{Stdout, with_stdout};

use super::rows::Family;
use super::{Settings, Subject};
use crate::Failure;
use crate::attributes::{Attributes, truth, write_json};
use crate::server::Server;
use crate::table::Fit::{Left, Right};
use crate::table::{Column, Table};
use crate::values::clock;

#[rustfmt::skip]
const QUEUES: &[Column] = &[
    ("Queue", 16, Left), ("Max", 5, Right), ("Tot", 5, Right), ("Ena", 3, Right), ("Str", 3, Right),
    ("Que", 5, Right), ("Run", 5, Right), ("Hld", 5, Right), ("Wat", 5, Right), ("Trn", 5, Right),
    ("Ext", 5, Right), ("Type", 4, Left),
];
#[rustfmt::skip]
const LIMITS: &[Column] = &[
    ("Queue", 16, Left), ("Memory", 6, Right), ("CPU Time", 8, Right), ("Walltime", 8, Right),
    ("Node", 4, Right), ("Run", 5, Right), ("Que", 5, Right), ("Lm", 4, Right), ("State", 5, Right),
];
#[rustfmt::skip]
const SERVER: &[Column] = &[
    ("Server", 16, Left), ("Max", 5, Right), ("Tot", 5, Right), ("Que", 5, Right), ("Run", 5, Right),
    ("Hld", 5, Right), ("Wat", 5, Right), ("Trn", 5, Right), ("Ext", 5, Right), ("Status", 11, Left),
];

/// In the order of the tables. No job is ever in transit between servers.
const STATES: [(&str, &str); 6] = [
    ("Queued", "Q"),
    ("Running", "RSB"),
    ("Held", "H"),
    ("Waiting", "W"),
    ("Transit", "T"),
    ("Exiting", "E"),
];

/// An array counts as one job.
struct Counts([usize; 6]);

impl Counts {
    fn of(families: &[Family], queue: Option<&String>) -> Self {
        let rows = || families.iter().flat_map(|family| family.rows(false));
        let queued =
            || rows().filter(|row| queue.is_none_or(|name| row.job.partitions().contains(name)));
        Self(STATES.map(|(_, letters)| queued().filter(|row| letters.contains(row.state)).count()))
    }

    fn total(&self) -> usize {
        self.0.iter().sum()
    }

    fn cells(&self) -> [String; 6] {
        self.0.map(|count| count.to_string())
    }

    fn describe(&self, all: &mut Attributes) {
        let counts = STATES.iter().zip(self.0).map(|((name, _), count)| format!("{name}:{count}"));
        all.set("total_jobs", self.total());
        all.set("state_count", counts.collect::<Vec<_>>().join(" "));
    }
}

/// One line of a table, or one record of `-f`.
struct Item {
    name: String,
    cells: Vec<String>,
    attributes: Attributes,
}

pub fn find<'a>(server: &'a Server, name: &str) -> Result<&'a Partition, Failure> {
    let queue = server.status()?.settings.partitions.iter().find(|queue| queue.name == name);
    let detail = format!("there is no queue {name}; `qstat -Q` lists them");
    queue.ok_or_else(|| RefusalKind::UnknownPartition.because(detail).into())
}

pub fn show(server: &Server, settings: &Settings, operands: &[Bytes]) -> Result<(), Failure> {
    let own = JobFilter { uids: settings.uids.clone(), ..JobFilter::default() };
    let families = Family::group(server.client.jobs(own)?, false);
    let mut names = operands.iter().map(Bytes::to_string);
    let items = if settings.subject == Subject::Server {
        names.try_for_each(|name| server.check_name(Some(&name)))?;
        vec![of_server(server, Counts::of(&families, None))?]
    } else {
        let queues: Vec<&Partition> = match operands {
            [] => server.status()?.settings.partitions.iter().collect(),
            _ => names.map(|name| find(server, &name)).collect::<Result<_, _>>()?,
        };
        let item =
            |queue: &Partition| of_queue(settings, queue, Counts::of(&families, Some(&queue.name)));
        queues.into_iter().map(item).collect()
    };
    let name = server.name()?;
    Ok(with_stdout(|out| Ok(write(out, settings, name, items)?))?)
}

fn of_queue(settings: &Settings, queue: &Partition, counts: Counts) -> Item {
    let enabled = matches!(queue.state, PartitionState::Up | PartitionState::Down);
    let started = matches!(queue.state, PartitionState::Up | PartitionState::Drain);
    let walltime = queue.max_time.seconds().map(clock);
    let mut all = Attributes::default();
    all.set("queue_type", "Execution");
    counts.describe(&mut all);
    all.set("resources_max.nodect", queue.max_nodes);
    all.set("resources_max.walltime", walltime.clone());
    all.set(
        "resources_default.walltime",
        queue.default_time.and_then(|time| time.seconds()).map(clock),
    );
    all.set("enabled", truth(enabled));
    all.set("started", truth(started));
    let mut cells = vec![queue.name.clone()];
    if settings.subject == Subject::Queues {
        let [enabled, started] = [enabled, started].map(|holds| if holds { "yes" } else { "no" });
        cells.extend(["0", &counts.total().to_string(), enabled, started].map(str::to_owned));
        cells.extend(counts.cells().into_iter().chain(["Exec".to_owned()]));
    } else {
        let [queued, running, held, waiting, ..] = counts.0;
        let state =
            format!("{} {}", if enabled { 'E' } else { 'D' }, if started { 'R' } else { 'S' });
        let nodes = queue.max_nodes.map(|nodes| nodes.to_string());
        let [running, queued] = [running, queued + held + waiting].map(|n| Some(n.to_string()));
        let values = [None, None, walltime, nodes, running, queued, None, Some(state)];
        cells.extend(values.map(|value| value.unwrap_or_else(|| "--".to_owned())));
    }
    Item { name: queue.name.clone(), cells, attributes: all }
}

fn of_server(server: &Server, counts: Counts) -> Result<Item, Failure> {
    let (status, name) = (server.status()?, server.name()?.to_owned());
    let default = status.settings.partitions.iter().find(|queue| queue.is_default);
    let mut all = Attributes::default();
    all.set("server_state", "Active");
    all.set("server_host", status.controller.host.as_str());
    counts.describe(&mut all);
    all.set("default_queue", default.map(|queue| queue.name.as_str()));
    all.set("pbs_version", crate::VERSION_LINE.rsplit(' ').next());
    let mut cells = vec![name.clone(), "0".to_owned(), counts.total().to_string()];
    cells.extend(counts.cells().into_iter().chain(["Active".to_owned()]));
    Ok(Item { name, cells, attributes: all })
}

fn write(out: &mut Stdout, settings: &Settings, server: &str, items: Vec<Item>) -> io::Result<()> {
    let (kind, columns) = match settings.subject {
        Subject::Server => ("Server", SERVER),
        Subject::QueueLimits => ("Queue", LIMITS),
        _ => ("Queue", QUEUES),
    };
    let mut items = items.into_iter();
    if settings.json {
        return write_json(out, server, kind, items.map(|item| (item.name, item.attributes)));
    } else if settings.full {
        return items
            .try_for_each(|item| item.attributes.write(out, &format!("{kind}: {}", item.name), 4));
    } else if settings.subject == Subject::QueueLimits {
        writeln!(out, "\nserver: {server}\n")?;
    }
    let table = Table { columns, wide: settings.wide };
    table.write_heading(out)?;
    items.try_for_each(|item| table.write_row(out, item.cells))
}
