//! The columns of the tables of nodes and jobs, and what each cell says.

use drover_model::{Escaped, Job, NodeStatus, StateCode, Timestamp, hostlist};
use drover_slurm::shared::{DurationStyle, NodeState, duration, reason};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

use super::charts::{self, Amounts};
use super::overview::JOBS;
use super::pane::Column;
use super::usage::{METERS, Meter, Usage, User};

#[derive(Clone, Copy)]
pub enum NodeField {
    Name,
    State,
    Allocated(Meter),
    Use(Meter),
    Remark,
}

#[derive(Clone, Copy)]
pub enum JobField {
    Id,
    Name,
    User,
    State,
    Time,
    Nodes,
    Use(Meter),
    Partition,
    Asks(Meter),
    Limit,
    Reason,
}

fn use_columns<F>(field: fn(Meter) -> F, has_gpus: bool) -> impl Iterator<Item = Column<F>> {
    METERS.into_iter().filter(move |&meter| has_gpus || meter != Meter::Gpu).map(move |meter| {
        let (title, rank) = [("CPU", 3), ("MEM", 4), ("GPU", 5), ("NET", 7)][meter as usize];
        let line = if meter == Meter::Cpu { 6 } else { 0 };
        Column::right(field(meter), title, meter.width() + line, rank).up_to(meter.width() + 17)
    })
}

pub fn node_columns(name_width: usize, has_gpus: bool) -> Vec<Column<NodeField>> {
    let mut columns = vec![
        Column::left(NodeField::Name, "NODE", name_width.clamp(4, 24), 0),
        Column::left(NodeField::State, "STATE", 10, 1),
        Column::left(NodeField::Allocated(Meter::Cpu), "ALLOC CPUS", 11, 2).up_to(18),
        Column::left(NodeField::Allocated(Meter::Memory), "ALLOC MEM", 11, 6).up_to(22),
    ];
    columns.extend(
        has_gpus.then(|| Column::left(NodeField::Allocated(Meter::Gpu), "GPUS", 4, 5).up_to(8)),
    );
    columns.extend(use_columns(NodeField::Use, has_gpus));
    columns.push(Column::left(NodeField::Remark, "NOTE", 10, 2).up_to(40));
    columns
}

/// `need` gives the width of a field's longest text in view.
pub fn job_columns(
    pane: usize,
    has_gpus: bool,
    need: impl Fn(JobField) -> usize,
) -> Vec<Column<JobField>> {
    let text = |field, title: &'static str, least: usize, most: usize, rank| {
        let need = need(field).max(title.len());
        Column::left(field, title, need.min(least), rank).up_to(need.min(most))
    };
    let figure = |field, title: &'static str, rank| {
        Column::right(field, title, need(field).max(title.len()), rank)
    };
    let mut columns = vec![
        text(JobField::Id, "JOB", 16, 28, 0),
        text(JobField::Name, "NAME", 12, 40, 1),
        text(JobField::User, "USER", 8, 16, 6),
    ];
    if pane == JOBS {
        columns.extend([
            Column::left(JobField::State, "STATE", need(JobField::State).max(9), 1),
            figure(JobField::Time, "TIME", 2),
            text(JobField::Nodes, "NODES", 8, 30, 5),
        ]);
        columns.extend(use_columns(JobField::Use, has_gpus));
    } else {
        columns.extend([
            text(JobField::Partition, "PARTITION", 9, 20, 8),
            figure(JobField::Asks(Meter::Cpu), "CPUS", 3),
            figure(JobField::Asks(Meter::Memory), "MEM", 7),
        ]);
        columns.extend(has_gpus.then(|| figure(JobField::Asks(Meter::Gpu), "GPUS", 5)));
        columns.extend([
            figure(JobField::Limit, "LIMIT", 7),
            figure(JobField::Time, "WAITED", 4),
            text(JobField::Reason, "REASON", 24, 40, 1),
        ]);
    }
    columns
}

pub fn node_state(status: &NodeStatus) -> String {
    let [long, _] = NodeState::of(status).names();
    long
}

/// What is allocated, and what there is.
pub fn node_amounts(status: &NodeStatus) -> (Amounts, Amounts) {
    let (facts, gpus) = (&status.node.facts, status.allocated_gpus.len().into());
    let (cpus, memory_mb) = (status.allocated_cpus.into(), status.allocated_memory_mb);
    let whole = Amounts {
        cpus: facts.topology.cpus().into(),
        memory_mb: facts.memory_mb,
        gpus: status.gpus.len() as u64,
    };
    (Amounts { cpus, memory_mb, gpus }, whole)
}

pub fn node_cell(status: &NodeStatus, usage: &Usage, column: &Column<NodeField>) -> Line<'static> {
    let ((part, whole), name) = (node_amounts(status), &status.node.name);
    match column.field {
        NodeField::Name => text(name),
        NodeField::State => node_state(status)
            .fg(match NodeState::of(status) {
                state if state.silent || state.is_out() && !state.drain => Color::Red,
                state if state.drain || state.reserved => Color::Yellow,
                state if state.is_busy() => Color::Green,
                _ => Color::Reset,
            })
            .into(),
        NodeField::Allocated(Meter::Gpu) if whole.gpus == 0 => Line::default(),
        NodeField::Allocated(meter) => {
            let count = |it: Amounts| [it.cpus, it.memory_mb, it.gpus, 0][meter as usize];
            let figures = [part, whole].map(|it| it.shown(meter).unwrap_or_default()).join("/");
            let width = column.width.saturating_sub([8, 12, 4, 0][meter as usize]);
            let gauge = charts::gauge(count(part), count(whole), meter, width).into_iter();
            let spans = gauge.chain([" ".into()]).filter(|_| width > 0);
            spans.chain([figures.into()]).collect()
        }
        NodeField::Use(meter) => {
            charts::cell(usage, &User::Node(name.clone()), meter, whole, column.width)
        }
        NodeField::Remark => match (&status.node.outage, &status.reservation) {
            (Some(outage), _) => outage.reason.to_string().yellow().into(),
            _ if !status.responding => "not responding".red().into(),
            (None, Some(reservation)) => text(reservation).yellow(),
            (None, None) => text(&status.partitions.join(",")).dim(),
        },
    }
}

pub fn text(own: &str) -> Line<'static> {
    Escaped(own.as_bytes()).to_string().into()
}

pub fn job_state(job: &Job) -> Span<'static> {
    job.code().name().to_lowercase().fg(match job.code() {
        StateCode::Running => Color::Green,
        StateCode::Completed => Color::Blue,
        StateCode::Pending | StateCode::Suspended | StateCode::Completing => Color::Yellow,
        StateCode::Cancelled | StateCode::Requeued | StateCode::Preempted => Color::Reset,
        _ => Color::Red,
    })
}

pub fn job_cell(
    job: &Job,
    usage: &Usage,
    now: Timestamp,
    field: JobField,
    width: usize,
) -> Line<'static> {
    let time = |seconds| Line::from(duration(seconds, DurationStyle::Short).to_string());
    let line = match field {
        JobField::State => return job_state(job).into(),
        JobField::Id => job.reference().to_string().into(),
        JobField::Name => job.spec.name.to_string().into(),
        JobField::User => text(&job.owner.name),
        JobField::Time if job.waiting().is_some() => time(now.seconds_since(job.submitted)),
        JobField::Time => time(job.elapsed(now)),
        JobField::Nodes => text(&hostlist::compress(job.nodes())),
        JobField::Use(meter) => {
            let held = Amounts::of_shares(job.allocation());
            charts::cell(usage, &User::Job(job.id), meter, held, width)
        }
        JobField::Partition => text(&job.partitions().join(",")),
        JobField::Asks(meter) => {
            let (cpus, gpus) = (job.needs.cpus.into(), job.needs.gpus.into());
            let asked = Amounts { cpus, memory_mb: job.needs.memory_mb, gpus };
            asked.shown(meter).unwrap_or_default().into()
        }
        JobField::Limit => job.time_limit.seconds().map_or("none".dim().into(), time),
        JobField::Reason => reason(job).yellow().into(),
    };
    if job.is_finished() { line.dim() } else { line }
}
