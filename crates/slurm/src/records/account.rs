//! The fields of `sacct` and `sstat`. A row is a job or one of its steps.

use std::rc::Rc;

use drover_client::JobWithSteps;
use drover_model::{Bytes, Ending, Job, Outcome, StateCode, Step, StepId, Timestamp, Traffic};

use super::job_facts::{self as facts, Stream};
use super::runs::Spent;
use super::state::{self, ExitCode};
use super::step::layout;
use super::traffic;
use super::tres::Tres;
use super::usage::{self, StepUsage};
use crate::output::json::Key::{Count, Minutes, Number, Text};
use crate::output::{Context, Field, Table, Value as V, cpu_time};

pub struct Account {
    pub job: Rc<Job>,
    pub step: Option<Step>,
    /// Empty in a job's own row.
    pub usage: StepUsage,
    /// For a job, the sums over its steps.
    pub user_micros: u64,
    pub system_micros: u64,
    pub traffic: Traffic,
    pub earlier: Spent,
    /// `--truncate`: only the time between these counts.
    pub window: Option<(Timestamp, Timestamp)>,
}

impl Account {
    pub fn of_step(job: &Rc<Job>, step: Step, usage: StepUsage) -> Self {
        Self {
            job: Rc::clone(job),
            step: Some(step),
            user_micros: usage.sum(|usage| usage.user_micros),
            system_micros: usage.sum(|usage| usage.system_micros),
            traffic: traffic::own_total(usage.traffic.iter().map(|part| &part.traffic)),
            usage,
            earlier: Spent::default(),
            window: None,
        }
    }

    /// The job's row, and those of its steps.
    pub fn rows(entry: JobWithSteps, window: Option<(Timestamp, Timestamp)>) -> (Self, Vec<Self>) {
        let job = Rc::new(entry.job);
        let of_step = |step: Step| {
            let usage = StepUsage::recorded(&step);
            Self { window, ..Self::of_step(&job, step, usage) }
        };
        let steps: Vec<Self> = entry.steps.into_iter().map(of_step).collect();
        let sum = |micros: fn(&Self) -> u64| steps.iter().map(micros).fold(0, u64::saturating_add);
        let (user_micros, system_micros) =
            (sum(|step| step.user_micros), sum(|step| step.system_micros));
        (
            Self {
                job,
                step: None,
                usage: StepUsage::default(),
                traffic: traffic::own_total(
                    steps.iter().filter(|step| step.ending().is_some()).map(|step| &step.traffic),
                ),
                user_micros,
                system_micros,
                earlier: Spent::default(),
                window,
            },
            steps,
        )
    }

    pub fn step_id(&self) -> Option<StepId> {
        self.step.as_ref().map(|step| step.key.step)
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.step.as_ref().map_or(self.job.ending(), |step| step.ending.as_ref())
    }

    pub fn tres(&self) -> Tres {
        self.step
            .as_ref()
            .map_or_else(|| Tres::of_job(&self.job), |step| Tres::of_step(&self.job, step))
    }

    pub fn cpu_micros(&self) -> u64 {
        self.user_micros.saturating_add(self.system_micros)
    }

    fn within_window(&self, time: Timestamp) -> Timestamp {
        self.window.map_or(time, |(from, until)| time.min(until).max(from))
    }

    pub fn start(&self) -> Option<Timestamp> {
        let start =
            self.step.as_ref().map(|step| step.started).or(self.job.run().map(|run| run.started));
        start.map(|start| self.within_window(start))
    }

    pub fn end(&self) -> Option<Timestamp> {
        let end = self
            .ending()
            .map(|ending| ending.at)
            .or(self.start().and(self.window).map(|(_, until)| until));
        end.map(|end| self.within_window(end))
    }

    fn span(&self, now: Timestamp) -> u64 {
        self.start().map_or(0, |start| self.end().unwrap_or(now).seconds_since(start))
    }

    pub fn elapsed(&self, now: Timestamp) -> u64 {
        self.own_elapsed(now).saturating_add(self.earlier.seconds)
    }

    fn own_elapsed(&self, now: Timestamp) -> u64 {
        let running = if self.step.is_some() { u64::MAX } else { self.job.elapsed(now) };
        running.min(self.span(now))
    }

    pub fn suspended(&self, now: Timestamp) -> u64 {
        self.span(now) - self.own_elapsed(now)
    }

    pub fn cpu_seconds_held(&self, now: Timestamp) -> u64 {
        let own = self.own_elapsed(now).saturating_mul(self.tres().cpus);
        own.saturating_add(self.earlier.cpu_seconds)
    }

    /// Seconds from becoming eligible to starting.
    fn planned(&self, now: Timestamp) -> u64 {
        let until = self.start().or(self.end()).unwrap_or(now);
        self.job.eligible.map_or(0, |eligible| until.seconds_since(eligible))
    }

    fn planned_cpu_seconds(&self, now: Timestamp) -> u64 {
        self.planned(now).saturating_mul(self.job.needs.cpus.into())
    }

    /// A job is accounted by how it ended even while its nodes are being cleared. Steps that were
    /// ended along with their job are cancelled, whatever ended it.
    pub fn code(&self) -> StateCode {
        match self.ending().map(|ending| &ending.outcome) {
            None if self.job.code() == StateCode::Completing => StateCode::Running,
            None => self.job.code(),
            Some(
                Outcome::TimedOut
                | Outcome::Requeued
                | Outcome::Preempted { .. }
                | Outcome::MissedDeadline,
            ) if self.ended_with_job() => StateCode::Cancelled,
            Some(outcome) => self.step.as_ref().map_or(outcome.code(), Step::code),
        }
    }

    fn ended_with_job(&self) -> bool {
        let outcomes = self.ending().zip(self.job.ending());
        self.step.is_some() && outcomes.is_some_and(|(step, job)| step.outcome == job.outcome)
    }

    pub fn cancelled_by(&self) -> Option<u32> {
        match self.ending()?.outcome {
            _ if self.ended_with_job() => None,
            Outcome::Cancelled { by_uid } => Some(by_uid),
            Outcome::Abandoned => Some(self.job.owner.uid),
            _ => None,
        }
    }

    pub fn exit_code(&self) -> ExitCode {
        use StateCode::{Cancelled, Deadline, Requeued, Timeout};
        match self.ending() {
            // The signal that Drover sent shows on the steps that it ended.
            Some(_)
                if self.step.is_none()
                    && matches!(self.code(), Cancelled | Timeout | Deadline | Requeued) =>
            {
                ExitCode::default()
            }
            Some(ending) => ExitCode::of(&ending.outcome, ending.exit),
            None => ExitCode::default(),
        }
    }

    fn id(&self, job: String) -> V<'static> {
        V::word(self.step_id().map(|step| format!("{job}.{step}")).unwrap_or(job))
    }

    fn nodes(&self) -> V<'_> {
        self.step
            .as_ref()
            .map_or_else(|| V::hosts(self.job.nodes()), |step| V::hosts(step.nodes()))
            .or("None assigned")
    }

    /// For a field that a step's row leaves blank.
    fn job_only<'a>(&'a self, read: impl FnOnce(&'a Job) -> V<'a>) -> V<'a> {
        if self.step.is_some() { V::BLANK } else { read(&self.job) }
    }

    fn label<'a>(&'a self, read: fn(&Job) -> &Option<Bytes>) -> V<'a> {
        self.job_only(|job| V::label(read(job)).or(""))
    }

    fn time_limit<'a>(&'a self, value: fn(u64) -> V<'a>) -> V<'a> {
        self.job_only(|job| match job.time_limit.seconds() {
            _ if job.spec.time_limit.is_none() && job.run().is_none() => {
                V::Absent("Partition_Limit")
            }
            Some(seconds) => value(seconds),
            None => V::Unlimited("UNLIMITED"),
        })
    }
}

fn state_text<'a>(row: &Account, _: &Context) -> V<'a> {
    let name = row.code().name();
    row.cancelled_by().map_or(V::word(name), |uid| V::word(format!("{name} by {uid}")))
}

type F = Field<Account>;

pub const SACCT: Table<Account> = Table {
    subject: "job",
    sections: &[IDENTITY, TIMES, RESOURCES, ABSENT, usage::FIELDS, traffic::FIELDS],
};
pub const SSTAT: Table<Account> =
    Table { subject: "job step", sections: &[RUNNING, usage::FIELDS, traffic::FIELDS] };

const JOB_ID: F = F::sized("JobID", -12, |row, c| row.id(facts::display_id(&row.job, c)));
const TASKS: F =
    F::sized("NTasks", 8, |row, _| V::number_or(row.step.as_ref().map(Step::task_count), ""));

#[rustfmt::skip]
const RUNNING: &[F] = &[
    JOB_ID,
    TASKS,
    F::sized("Nodelist", 20, |row, _| row.nodes()),
    F::sized("Pids", 20, |row, _| V::word(row.usage.pids.iter().map(u32::to_string).collect::<Vec<_>>().join(","))),
];

#[rustfmt::skip]
const IDENTITY: &[F] = &[
    JOB_ID,
    F::sized("JobIDRaw", -12, |row, _| row.id(row.job.id.to_string())),
    F::sized("JobName", 10, |row, _| V::text(row.step.as_ref().map_or(&row.job.spec.name, |step| &step.spec.name))).json(Text("name")),
    F::sized("User", 9, |row, _| row.job_only(|job| V::word(&job.owner.name))).json(Text("user")),
    F::sized("UID", 6, |row, _| row.job_only(|job| V::number(job.owner.uid))),
    F::sized("Group", 9, |row, c| row.job_only(|job| V::word(c.group_name(job.owner.gid)))).json(Text("group")),
    F::sized("GID", 6, |row, _| row.job_only(|job| V::number(job.owner.gid))),
    F::sized("Account", 10, |row, _| V::label(&row.job.spec.account).or("")).json(Text("account")),
    F::sized("QOS", 10, |row, _| row.label(|job| &job.spec.qos)).json(Text("qos")),
    F::sized("QOSREQ", 10, |row, _| row.label(|job| &job.spec.qos)).json(Text("qosreq")),
    F::sized("WCKey", 10, |row, _| row.label(|job| &job.spec.wckey)).json(Text("wckey.wckey")),
    F::sized("Comment", 14, |row, _| row.label(|job| &job.spec.comment)).json(Text("comment.job")),
    F::sized("AdminComment", 15, |row, _| row.label(|job| &job.spec.admin_comment)).json(Text("comment.administrator")),
    F::sized("Cluster", 10, |_, c| V::word(&c.cluster)).json(Text("cluster")),
    F::sized("Partition", 10, |row, _| row.job_only(|job| V::list(job.partitions()))).json(Text("partition")),
    F::sized("Priority", 10, |row, _| row.job_only(|job| V::number(job.priority))).json(Number("priority")),
    F::sized("State", 10, state_text),
    F::sized("Reason", 22, |row, _| {
        row.job_only(|job| V::word(if job.run().is_some() { "None" } else { state::reason(job) }))
    }).json(Text("state.reason")),
    F::sized("ExitCode", 8, |row, _| V::shown(row.exit_code())),
    F::sized("DerivedExitCode", 15, |row, _| row.job_only(|job| V::shown(facts::derived_exit_code(job)))),
    F::sized("FailedNode", 10, |row, _| row.job_only(|job| match job.ending().map(|ending| &ending.outcome) {
        Some(Outcome::NodeFailed { node }) => V::word(&**node),
        _ => V::BLANK,
    })).json(Text("failed_node")),
    F::sized("Restarts", 8, |row, _| row.job_only(|job| V::number(job.attempt))).json(Count("restart_cnt")),
    F::sized("Flags", 19, |row, _| row.job_only(|job| V::word(job.run().map_or("", |_| "SchedMain")))),
    F::sized("SubmitLine", 20, |row, _| {
        V::text(row.step.as_ref().map_or(&row.job.spec.submit_line, |step| &step.spec.submit_line))
    }).json(Text("submit_line")),
    F::sized("WorkDir", 20, |row, _| row.job_only(|job| V::text(&job.spec.work_dir))).json(Text("working_directory")),
    F::sized("StdIn", 20, |row, c| row.job_only(|job| facts::stream_path(job, Stream::In, c.expand_patterns))).json(Text("stdin_expanded")),
    F::sized("StdOut", 20, |row, c| row.job_only(|job| facts::stream_path(job, Stream::Out, c.expand_patterns))).json(Text("stdout_expanded")),
    F::sized("StdErr", 20, |row, c| row.job_only(|job| facts::stream_path(job, Stream::Error, c.expand_patterns))).json(Text("stderr_expanded")),
];

#[rustfmt::skip]
const TIMES: &[F] = &[
    F::sized("Submit", 19, |row, _| V::Time(row.step.as_ref().map_or(row.job.submitted, |step| step.started))).json(Count("time.submission")),
    F::sized("Eligible", 19, |row, _| {
        V::time_or(row.step.as_ref().map(|step| step.started).or(facts::eligible_time(&row.job)), "Unknown")
    }).json(Count("time.eligible")),
    F::sized("Start", 19, |row, _| V::time_or(row.start(), row.ending().map_or("Unknown", |_| "None"))).json(Count("time.start")),
    F::sized("End", 19, |row, _| V::time_or(row.end(), "Unknown")).json(Count("time.end")),
    F::sized("Elapsed", 10, |row, c| V::Seconds(row.elapsed(c.now))).json(Count("time.elapsed")),
    F::sized("ElapsedRaw", 10, |row, c| V::number(row.elapsed(c.now))),
    F::sized("Suspended", 10, |row, c| V::Seconds(row.suspended(c.now))).json(Count("time.suspended")),
    F::sized("Timelimit", 10, |row, _| row.time_limit(V::Seconds)).json(Minutes("time.limit")),
    F::sized("TimelimitRaw", 10, |row, _| row.time_limit(|seconds| V::number(seconds.div_ceil(60)))),
    F::sized("CPUTime", 10, |row, c| V::Seconds(row.cpu_seconds_held(c.now))),
    F::sized("CPUTimeRAW", 10, |row, c| V::number(row.cpu_seconds_held(c.now))),
    F::sized("TotalCPU", 10, |row, _| V::word(cpu_time(row.cpu_micros()))),
    F::sized("UserCPU", 10, |row, _| V::word(cpu_time(row.user_micros))),
    F::sized("SystemCPU", 10, |row, _| V::word(cpu_time(row.system_micros))),
    F::sized("Planned", 10, |row, c| row.job_only(|_| V::Seconds(row.planned(c.now)))).json(Number("time.planned")),
    F::sized("PlannedCPU", 10, |row, c| row.job_only(|_| V::Seconds(row.planned_cpu_seconds(c.now)))),
    F::sized("PlannedCPURAW", 13, |row, c| row.job_only(|_| V::number(row.planned_cpu_seconds(c.now)))),
    // The names of those three before Slurm 23.02.
    F::sized("Reserved", 10, |row, c| row.job_only(|_| V::Seconds(row.planned(c.now)))),
    F::sized("ResvCPU", 10, |row, c| row.job_only(|_| V::Seconds(row.planned_cpu_seconds(c.now)))),
    F::sized("ResvCPURAW", 10, |row, c| row.job_only(|_| V::number(row.planned_cpu_seconds(c.now)))),
];

#[rustfmt::skip]
const RESOURCES: &[F] = &[
    TASKS,
    F::sized("NodeList", 15, |row, _| row.nodes()).json(Text("nodes")),
    F::sized("NNodes", 8, |row, _| V::number(row.tres().nodes)),
    F::sized("NCPUS", 10, |row, _| V::number(row.tres().cpus)),
    F::sized("AllocCPUS", 10, |row, _| V::number(row.tres().cpus)),
    F::sized("AllocNodes", 10, |row, _| V::number(row.job.run().map_or(0, |_| row.tres().nodes))).json(Count("allocation_nodes")),
    F::sized("AllocTRES", 10, |row, c| row.job.run().map_or(V::BLANK, |_| row.tres().sorted_text(c))),
    F::sized("ReqCPUS", 8, |row, _| {
        V::number(row.step.as_ref().map_or(row.job.needs.cpus.into(), |_| row.tres().cpus))
    }).json(Count("required.CPUs")),
    F::sized("ReqNodes", 8, |row, _| V::number(row.step.as_ref().map_or(row.job.needs.nodes.into(), |_| row.tres().nodes))),
    F::sized("ReqMem", 10, |row, _| row.job_only(|job| V::megabytes(job.needs.memory_mb))),
    F::sized("ReqTRES", 10, |row, c| row.job_only(|job| Tres::requested(job).sorted_text(c))),
    F::sized("Constraints", 19, |row, _| row.job_only(|job| V::expression(&job.spec.resources.constraint).or(""))).json(Text("constraints")),
    F::sized("Layout", 9, |row, _| V::word(row.step.as_ref().map_or("", layout))),
];

/// What Drover has no counterpart of.
#[rustfmt::skip]
const ABSENT: &[F] = &[
    F::sized("AssocID", 7, |_, _| V::Number(0)).json(Count("association.id")),
    F::sized("BlockID", 16, |_, _| V::BLANK).json(Text("block")),
    F::sized("Container", 19, |_, _| V::BLANK).json(Text("container")),
    F::sized("DBIndex", 10, |row, _| V::number(row.job.id.0)),
    F::sized("Extra", 14, |_, _| V::BLANK).json(Text("extra")),
    F::sized("Licenses", 10, |row, _| row.job_only(|job| super::job_facts::licences(job).or(""))).json(Text("licenses")),
    F::sized("McsLabel", 12, |_, _| V::BLANK).json(Text("mcs.label")),
    F::sized("QOSRAW", 6, |row, _| row.job_only(|_| V::Number(0))),
    F::sized("ReqReservation", 20, |row, _| row.job_only(|job| V::expression(&job.spec.reservation).or(""))).json(Text("reservation.requested")),
    F::sized("Reservation", 20, |row, _| row.job_only(|job| V::expression(&job.spec.reservation).or(""))).json(Text("reservation.name")),
    F::sized("ReservationId", 8, |_, _| V::BLANK).json(Count("reservation.id")),
    F::sized("SegmentSize", 11, |_, _| V::BLANK).json(Count("segment_size")),
    F::sized("SLUID", 14, |_, _| V::BLANK),
    F::sized("SystemComment", 15, |_, _| V::BLANK).json(Text("comment.system")),
    F::sized("WCKeyID", 10, |row, _| row.job_only(|_| V::Number(0))),
];
