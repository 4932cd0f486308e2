//! A job's attributes, and its lines in the two tables.

use drover_model::file_pattern::{self, Place};
use drover_model::{
    Bytes, Condition, DependencyEvent, Hold, Job, JobKind, JobState, Licence, MailEvent, NodeShare,
    Outcome, PbsPart, StepId, Timestamp, WaitReason, pbs_id,
};
use drover_slurm::shared::Clock;

use super::rows::Row;
use crate::attributes::{Attributes, kilobytes, moment, text, truth};
use crate::table::Column;
use crate::table::Fit::{Cut, Left, Right};
use crate::values::clock;

#[rustfmt::skip]
pub const BRIEF: &[Column] = &[
    ("Job id", 17, Left), ("Name", 16, Cut), ("User", 17, Cut), ("Time Use", 8, Right),
    ("S", 1, Left), ("Queue", 5, Left),
];
#[rustfmt::skip]
pub const ALTERNATIVE: &[Column] = &[
    ("Job ID", 15, Left), ("Username", 8, Cut), ("Queue", 8, Cut), ("Jobname", 10, Cut),
    ("SessID", 6, Right), ("NDS", 3, Right), ("TSK", 3, Right), ("Req'd/Memory", 6, Right),
    ("Req'd/Time", 5, Left), ("S", 1, Left), ("Elap/Time", 5, Left),
];

pub struct View<'a> {
    pub server: &'a str,
    pub now: Timestamp,
    pub clock: Clock,
}

impl View<'_> {
    pub fn id(&self, row: &Row<'_>) -> String {
        pbs_id(row.job.family(), row.part, self.server)
    }

    fn elapsed(&self, row: &Row<'_>) -> Option<u64> {
        row.single().filter(|job| job.run().is_some()).map(|job| job.elapsed(self.now))
    }

    pub fn brief(&self, row: &Row<'_>) -> [String; 6] {
        let job = row.job;
        let used = self.elapsed(row).map_or("0".to_owned(), clock);
        [self.id(row), word(job), job.owner.name.clone(), used, row.state.into(), queue(job)]
    }

    pub fn alternative(&self, row: &Row<'_>) -> Vec<String> {
        let job = row.job;
        let minutes = |seconds: Option<u64>| match seconds {
            Some(seconds) => format!("{:02}:{:02}", seconds / 3600, seconds / 60 % 60),
            None => "--".to_owned(),
        };
        let (nodes, cpus, memory) = size(job);
        vec![
            self.id(row),
            job.owner.name.clone(),
            queue(job),
            word(job),
            "--".to_owned(),
            nodes.to_string(),
            cpus.to_string(),
            memory,
            minutes(job.time_limit.seconds()),
            row.state.into(),
            minutes(self.elapsed(row)),
        ]
    }

    pub fn attributes(&self, row: &Row<'_>) -> Attributes {
        let (job, spec, mut all) = (row.job, &row.job.spec, Attributes::default());
        let run = row.single().and_then(Job::run);
        let at = |time: Timestamp| moment(&self.clock, time);
        let label = |label: &Option<Bytes>| label.as_deref().map(text);
        all.set("Job_Name", text(&spec.name));
        all.set("Job_Owner", format!("{}@{}", job.owner.name, spec.submit_host));
        if let Some(used) = row.single().and_then(|job| row.family.used.get(&job.id)) {
            let micros = used.user_micros.saturating_add(used.system_micros);
            all.set("resources_used.cput", clock(micros / 1_000_000));
            all.set("resources_used.mem", format!("{}kb", used.peak_memory_bytes / 1024));
        }
        all.set("resources_used.ncpus", run.map(|_| size(job).1));
        all.set("resources_used.walltime", self.elapsed(row).map(clock));
        all.set("job_state", row.state.to_string());
        all.set("queue", queue(job));
        all.set("server", self.server);
        all.set("Account_Name", label(&spec.account));
        let interval = spec.checkpoint.map(|checkpoint| checkpoint.interval);
        let periodic = |seconds: u64| format!("w={}", seconds.div_ceil(60));
        all.set(
            "Checkpoint",
            interval.map_or("n".into(), |every| every.map_or("enabled".into(), periodic)),
        );
        all.set("ctime", at(job.submitted));
        all.set("depend", self.dependency(job));
        all.set("exec_host", exec_host(row));
        all.set(
            "exec_vnode",
            each_share(row, |share| {
                let gpus = Some(share.gpus.len()).filter(|&gpus| gpus > 0);
                let gpus = gpus.map(|gpus| format!(":ngpus={gpus}")).unwrap_or_default();
                let (cpus, memory) = (share.cpus.len(), kilobytes(share.memory_mb));
                format!("({}:ncpus={cpus}:mem={memory}{gpus})", share.node)
            }),
        );
        all.set("Execution_Time", spec.begin.map(at));
        all.set("Hold_Types", holds(job));
        if spec.kind == JobKind::Batch {
            let output = file_pattern::batch_output(job);
            let error = spec.stderr.as_ref().unwrap_or(&output);
            all.set("Join_Path", if *error == output { "oe" } else { "n" });
            all.set("Output_Path", path(row, &output));
            all.set("Error_Path", path(row, error));
        } else {
            all.set("interactive", truth(true));
        }
        all.set("Mail_Points", mail_points(&spec.mail));
        all.set("Mail_Users", spec.mail_user.clone());
        all.set("Priority", spec.nice.saturating_neg());
        all.set("qtime", at(job.submitted));
        all.set("Rerunable", truth(spec.is_requeueable()));
        resource_list(&mut all, job);
        all.set("stime", run.map(|run| at(run.started)));
        all.set("obittime", row.single().and_then(Job::ending).map(|ending| at(ending.at)));
        all.set("jobdir", text(&spec.work_dir));
        let (directory, host) = (text(&spec.submit_dir), spec.submit_host.as_str());
        all.set("Variable_List", format!("PBS_O_WORKDIR={directory},PBS_O_HOST={host}"));
        all.set("comment", self.comment(row));
        all.set("etime", job.eligible.map(at));
        all.set("run_count", run.map(|_| job.attempt.saturating_add(1)));
        all.set("Exit_status", row.exit_status());
        let line = text(&spec.submit_line);
        all.set("Submit_arguments", line.split_once(' ').map(|(_, arguments)| arguments));
        self.array(&mut all, row);
        all.set("project", label(&spec.wckey));
        all.set("Submit_Host", host);
        all
    }

    fn array(&self, all: &mut Attributes, row: &Row<'_>) {
        let Some(part) = &row.job.array else { return };
        if let PbsPart::Subjob(index) = row.part {
            all.set("array_id", pbs_id(part.array, PbsPart::Array, self.server));
            return all.set("array_index", index);
        }
        let [queued, running, exiting] = ["QHW", "RS", "E"].map(|states| row.family.count(states));
        let expired = part.extent.count.saturating_sub(queued + running + exiting);
        let extent = part.extent;
        let step = if extent.step > 1 { format!(":{}", extent.step) } else { String::new() };
        all.set("array", truth(true));
        all.set(
            "array_state_count",
            format!("Queued:{queued} Running:{running} Exiting:{exiting} Expired:{expired}"),
        );
        all.set("array_indices_submitted", format!("{}-{}{step}", extent.min, extent.max));
        all.set("max_run_subjobs", part.throttle);
    }

    fn dependency(&self, job: &Job) -> Option<String> {
        let term = |condition: &Condition| {
            let Condition::On { job, event } = condition else { return "singleton".to_owned() };
            let kind = match event {
                DependencyEvent::Started { .. } => "after",
                DependencyEvent::Ended => "afterany",
                DependencyEvent::Succeeded => "afterok",
                DependencyEvent::Failed => "afternotok",
                DependencyEvent::CorrespondingSucceeded => "aftercorr",
            };
            let tasks = job.tasks.as_ref().map(|tasks| format!("[{tasks}]")).unwrap_or_default();
            format!("{kind}:{}{tasks}.{}", job.id, self.server)
        };
        let terms: Vec<String> = job.spec.dependency.conditions.iter().map(term).collect();
        (!terms.is_empty()).then(|| terms.join(","))
    }

    pub fn comment(&self, row: &Row<'_>) -> Option<String> {
        let job = row.single().or((row.state != 'B' && row.state != 'F').then_some(row.job))?;
        let see_why = format!("see `drover why {}`", job.id);
        let ran = job.run().map(|run| format!("Job run at {}", moment(&self.clock, run.started)));
        let how = match (&job.state, job.ending().map(|ending| &ending.outcome)) {
            (JobState::Pending(waiting), _) => {
                let why = match waiting.reason {
                    WaitReason::Held(_) => "it is held; `qrls` releases it",
                    WaitReason::Dependency => "it depends on other jobs",
                    WaitReason::BeginTime => "its start time has not come",
                    WaitReason::ArrayThrottle => "as many subjobs run as may",
                    WaitReason::Resources => "Insufficient amount of resources are free",
                    WaitReason::Priority { .. } => "other jobs are ahead of it",
                    _ => &see_why,
                };
                return Some(format!("Not Running: {why}"));
            }
            (_, None) => return ran,
            (_, Some(Outcome::Completed)) => "finished",
            (_, Some(Outcome::Cancelled { .. })) => "terminated",
            (_, Some(Outcome::TimedOut)) => "exceeded resource walltime",
            (_, Some(Outcome::OutOfMemory { .. })) => "exceeded resource mem",
            (_, Some(Outcome::DependencyFailed)) => "was deleted, as its dependency cannot be met",
            (_, Some(_)) => &format!("failed; {see_why}"),
        };
        Some(ran.map_or_else(|| format!("Job {how}"), |ran| format!("{ran} and {how}")))
    }
}

/// The name as one word, since scripts take the tables apart at spaces.
fn word(job: &Job) -> String {
    text(&job.spec.name).replace(' ', "_")
}

fn queue(job: &Job) -> String {
    job.partitions().join(",")
}

/// Nodes, CPUs and memory.
fn size(job: &Job) -> (u32, u32, String) {
    let nodes = job.run().map_or(job.needs.nodes, |run| run.allocation.len() as u32);
    let memory = match job.needs.memory_mb {
        megabytes if megabytes.is_multiple_of(1024) => format!("{}gb", megabytes / 1024),
        megabytes => format!("{megabytes}mb"),
    };
    (nodes, job.needs.cpus, memory)
}

/// The totals, and then the entries as they were written.
fn resource_list(all: &mut Attributes, job: &Job) {
    let (nodes, cpus, memory) = size(job);
    all.set("Resource_List.mem", memory);
    all.set("Resource_List.ncpus", cpus);
    all.set("Resource_List.ngpus", Some(job.gpu_count()).filter(|&gpus| gpus > 0));
    all.set("Resource_List.nodect", nodes);
    all.set("Resource_List.qos", job.spec.qos.as_deref().map(text));
    all.set("Resource_List.software", Licence::list(&job.spec.licences));
    all.set("Resource_List.advres", job.spec.reservation.clone());
    let written = job.spec.pbs.iter().flat_map(|pbs| &pbs.resource_list);
    for (name, value) in written.filter(|(name, _)| name != "ncpus" && name != "ngpus") {
        let name = Bytes::from(name.as_str());
        all.set(&format!("Resource_List.{name}"), value.as_str());
    }
    all.set("Resource_List.walltime", job.time_limit.seconds().map(clock));
}

fn each_share(row: &Row<'_>, describe: impl Fn(&NodeShare) -> String) -> Option<String> {
    let shares: Vec<String> = row.single()?.run()?.allocation.iter().map(describe).collect();
    Some(shares.join("+"))
}

pub fn exec_host(row: &Row<'_>) -> Option<String> {
    each_share(row, |share| match (share.cpus.first().unwrap_or(0), share.cpus.len()) {
        (first, 1) => format!("{}/{first}", share.node),
        (first, count) => format!("{}/{first}*{count}", share.node),
    })
}

fn holds(job: &Job) -> &'static str {
    match job.waiting().map(|waiting| (waiting.hold, &waiting.reason)) {
        Some((Some(Hold::User), _)) => "u",
        Some((Some(_), _) | (_, WaitReason::Dependency)) => "s",
        _ => "n",
    }
}

fn mail_points(events: &[MailEvent]) -> String {
    let letters = [
        (MailEvent::Fail, 'a'),
        (MailEvent::Begin, 'b'),
        (MailEvent::End, 'e'),
        (MailEvent::ArrayTasks, 'j'),
    ];
    let points: String =
        letters.iter().filter(|(event, _)| events.contains(event)).map(|pair| pair.1).collect();
    if points.is_empty() { "n".to_owned() } else { points }
}

fn path(row: &Row<'_>, pattern: &[u8]) -> String {
    let index = match row.part {
        PbsPart::Subjob(index) => index.to_string(),
        _ => "^array_index^".to_owned(),
    };
    // A record may stand for many subjobs, so the row's index goes in first.
    let pattern = text(pattern);
    let parts: Vec<String> = pattern.split("%%").map(|part| part.replace("%a", &index)).collect();
    let node = row.job.nodes().next().map_or("%N", |node| node);
    let place = Place { step: StepId::Batch, node, node_id: 0, rank: 0 };
    let name = file_pattern::expand(parts.join("%%").as_bytes(), row.job, place);
    let spec = &row.job.spec;
    format!("{}:{}", spec.submit_host, spec.work_dir.as_path().join(name.as_path()).display())
}
