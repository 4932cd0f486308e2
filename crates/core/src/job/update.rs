//! `scontrol update` of a job. Changes are tried on a copy, so that all are made or none.

use drover_model::{
    Coverage, EventKind, Hold, Job, JobChange, JobId, JobSpec, JobState, Refusal, RefusalKind,
    Resources, TimeLimit,
};

use super::admit::check_labels;
use super::refuse;
use super::submit::priority_of;
use super::timers::warning_time;
use crate::{Caller, Cluster};

impl Cluster {
    pub(crate) fn update(
        &mut self,
        caller: Caller,
        id: JobId,
        coverage: Coverage,
        changes: &[JobChange],
        past: &[Job],
    ) -> Result<(), Refusal> {
        let before = self.jobs[id].clone();
        let mut job = before.clone();
        for change in changes {
            self.change(caller, &mut job, change, past)?;
        }
        if job.waiting().is_some() && changes.iter().any(bears_on_placement) {
            if changes
                .iter()
                .any(|change| matches!(change, JobChange::Account(_) | JobChange::Qos(_)))
            {
                self.associate(caller, &mut job)?;
            }
            self.admit(&mut job)?;
            self.admit_within_limits(&mut job, Some(&before))?;
        }
        check_labels(&job.spec)?;
        if job.time_limit > before.time_limit && changes.iter().any(is_time_limit) {
            caller.may_administer("raise a job's time limit")?;
        }
        let warning_is_ahead = warning_time(&job).is_some_and(|at| at > self.now);
        match &mut job.state {
            JobState::Pending(waiting) => job.priority = priority_of(&job.spec, waiting.hold),
            JobState::Running(run) if warning_is_ahead => run.warned = false,
            _ => {}
        }

        let id = self.isolate(id, coverage);
        self.jobs.edit(id, |record| *record = Job { id, array: record.array.take(), ..job });
        self.record(self.jobs[id].run_id(), EventKind::Updated { by_uid: caller.uid });
        self.scheduler.rouse();
        for change in changes {
            match change {
                JobChange::ArrayThrottle(throttle) => {
                    self.set_throttle(before.family(), throttle.filter(|&limit| limit > 0))
                }
                JobChange::Dependency(_) => self.apply_dependency(id, past),
                JobChange::Name(_) => self.release_singletons(&before),
                _ => {}
            }
        }
        self.reconsider(id);
        Ok(())
    }

    fn set_throttle(&mut self, array: JobId, throttle: Option<u32>) {
        let members = self.jobs.array(array).into_iter().flat_map(|array| array.unfinished());
        let differs = |id: &JobId| {
            self.jobs[*id].array.as_ref().is_some_and(|part| part.throttle != throttle)
        };
        for id in members.filter(differs).collect::<Vec<_>>() {
            self.jobs
                .edit(id, |job| job.array.iter_mut().for_each(|part| part.throttle = throttle));
        }
    }

    fn change(
        &self,
        caller: Caller,
        job: &mut Job,
        change: &JobChange,
        past: &[Job],
    ) -> Result<(), Refusal> {
        let invalid = |what: &str| refuse(RefusalKind::InvalidRequest, job, what);
        match change.clone() {
            JobChange::Name(name) => {
                let old = std::mem::replace(&mut job.spec.make_mut().name, name);
                if let JobState::Running(run) | JobState::Completing { run, .. } = &mut job.state {
                    run.first_name.get_or_insert(old);
                }
            }
            JobChange::Comment(comment) => job.spec.make_mut().comment = comment,
            JobChange::AdminComment(comment) => {
                caller.may_administer("write an administrator's comment")?;
                job.spec.make_mut().admin_comment = comment;
            }
            JobChange::Requeue(requeue) => job.spec.make_mut().requeue = Some(requeue),
            JobChange::Mail(events) => job.spec.make_mut().mail = events,
            JobChange::MailUser(address) => job.spec.make_mut().mail_user = address,
            JobChange::ArrayThrottle(_) if job.array.is_none() => {
                return invalid("is not an array");
            }
            JobChange::ArrayThrottle(_) => {}
            JobChange::TimeLimit(limit) => set_time_limit(job, limit),
            JobChange::ExtendTimeLimit(seconds) => {
                match job.time_limit.seconds().map(|limit| limit.checked_add_signed(seconds)) {
                    Some(Some(limit @ 1..)) => set_time_limit(job, TimeLimit::Seconds(limit)),
                    Some(_) => return invalid("would have no time left; take less away"),
                    None => return invalid("has no time limit to add to or take from; set one"),
                }
            }
            JobChange::EndTime(end) => match job.run() {
                Some(run) if end > self.now => set_time_limit(
                    job,
                    TimeLimit::Seconds(
                        end.seconds_since(run.started.plus_millis(run.suspended_millis)),
                    ),
                ),
                Some(_) => return invalid("cannot end in the past; use scancel"),
                None => {
                    return Err(RefusalKind::JobNotRunning
                        .because("only a running job has an end time; set TimeLimit"));
                }
            },
            JobChange::Deadline(deadline) => job.spec.make_mut().deadline = deadline,
            JobChange::Nice(nice) => {
                if nice < job.spec.nice.min(0) {
                    caller.may_administer("raise a job's priority")?;
                }
                job.spec.make_mut().nice = nice;
            }
            // It takes effect if the job is requeued, and 0 then holds it.
            JobChange::Priority(wanted) if job.waiting().is_none() => {
                if wanted > job.priority {
                    caller.may_administer("raise a job's priority")?;
                }
                job.priority = wanted;
                if wanted > 0 {
                    job.spec.make_mut().priority = Some(wanted);
                }
            }
            change => return self.change_waiting(caller, job, change, past),
        }
        Ok(())
    }

    fn change_waiting(
        &self,
        caller: Caller,
        job: &mut Job,
        change: JobChange,
        past: &[Job],
    ) -> Result<(), Refusal> {
        if let JobChange::Dependency(dependency) = &change
            && self.is_circular(job, dependency)
        {
            return Err(RefusalKind::InvalidDependency.because(format!(
                "job {} would wait for itself: Circular job dependency",
                job.reference()
            )));
        }
        let (reference, priority) = (job.reference(), job.priority);
        let JobState::Pending(waiting) = &mut job.state else {
            return Err(RefusalKind::JobNotPending.because(format!(
                "job {reference} has started, and only a waiting job can be changed so"
            )));
        };
        let spec = job.spec.make_mut();
        match change {
            JobChange::Begin(at) => (spec.begin, waiting.not_before) = (Some(at), Some(at)),
            JobChange::Dependency(dependency) => {
                waiting.progress = self.initial_progress(&dependency, past)?;
                spec.dependency = dependency;
            }
            JobChange::Priority(0) if caller.is_administrator => waiting.hold = Some(Hold::Admin),
            JobChange::Priority(0) => waiting.hold = waiting.hold.or(Some(Hold::User)),
            JobChange::Priority(wanted) => {
                if wanted > priority {
                    caller.may_administer("raise a job's priority")?;
                }
                (spec.priority, waiting.hold) = (Some(wanted), None);
            }
            JobChange::Cpus(count) => set_cpus(&mut spec.resources, count)?,
            change => change_request(spec, change),
        }
        Ok(())
    }
}

fn change_request(spec: &mut JobSpec, change: JobChange) {
    let resources = &mut spec.resources;
    match change {
        JobChange::Account(account) => spec.account = account,
        JobChange::Qos(qos) => spec.qos = qos,
        JobChange::Licences(licences) => spec.licences = licences,
        JobChange::Reservation(name) => spec.reservation = name,
        JobChange::Wckey(wckey) => spec.wckey = wckey,
        JobChange::TimeMin(least) => spec.time_min = Some(least),
        JobChange::Partitions(partitions) => spec.partitions = partitions,
        JobChange::WorkDir(path) => spec.work_dir = path,
        JobChange::Stdin(pattern) => spec.stdin = Some(pattern),
        JobChange::Stdout(pattern) => spec.stdout = Some(pattern),
        JobChange::Stderr(pattern) => spec.stderr = Some(pattern),
        JobChange::Nodes(count) => {
            resources.nodes = Some(count);
            resources.tasks = resources.tasks.map(|tasks| tasks.max(count.min));
        }
        JobChange::Tasks(count) => resources.tasks = Some(count),
        JobChange::TasksPerNode(count) => resources.tasks_per_node = Some(count),
        JobChange::CpusPerTask(count) => resources.cpus_per_task = Some(count),
        JobChange::MinCpusPerNode(count) => resources.min_cpus_per_node = Some(count),
        JobChange::Memory(memory) => resources.memory = Some(memory),
        JobChange::TmpDisk(megabytes) => resources.tmp_disk_mb = Some(megabytes),
        JobChange::RequiredNodes(nodes) => resources.required_nodes = nodes,
        JobChange::ExcludedNodes(nodes) => resources.excluded_nodes = nodes,
        JobChange::Constraint(features) => resources.constraint = features,
        JobChange::Prefer(features) => resources.prefer = features,
        JobChange::Exclusive(exclusive) => resources.exclusive = exclusive,
        JobChange::Contiguous(contiguous) => resources.contiguous = contiguous,
        JobChange::Reshape(request, pbs) => (*resources, spec.pbs) = (*request, Some(pbs)),
        JobChange::Name(_)
        | JobChange::Comment(_)
        | JobChange::AdminComment(_)
        | JobChange::Requeue(_)
        | JobChange::Mail(_)
        | JobChange::MailUser(_)
        | JobChange::ArrayThrottle(_)
        | JobChange::TimeLimit(_)
        | JobChange::ExtendTimeLimit(_)
        | JobChange::EndTime(_)
        | JobChange::Deadline(_)
        | JobChange::Nice(_)
        | JobChange::Begin(_)
        | JobChange::Dependency(_)
        | JobChange::Cpus(_)
        | JobChange::Priority(_) => {}
    }
}

fn set_cpus(resources: &mut Resources, count: u32) -> Result<(), Refusal> {
    let per_task = resources.cpus_per_task.unwrap_or(1);
    let counts =
        [resources.tasks, resources.tasks_per_node, resources.nodes.map(|nodes| nodes.min)];
    if counts.into_iter().flatten().all(|count| count == 1) {
        resources.cpus_per_task = Some(count);
    } else if count > 0 && count.is_multiple_of(per_task) {
        resources.tasks = Some(count / per_task);
    } else {
        return Err(RefusalKind::InvalidRequest.because(format!(
            "{count} CPUs cannot be shared among tasks of {per_task} each; set CPUsPerTask first"
        )));
    }
    Ok(())
}

fn set_time_limit(job: &mut Job, limit: TimeLimit) {
    job.spec.make_mut().time_limit = Some(limit);
    job.time_limit = limit;
}

fn is_time_limit(change: &JobChange) -> bool {
    matches!(
        change,
        JobChange::TimeLimit(_) | JobChange::ExtendTimeLimit(_) | JobChange::EndTime(_)
    )
}

/// A job in a closed partition can still be renamed or reordered.
fn bears_on_placement(change: &JobChange) -> bool {
    !matches!(
        change,
        JobChange::Name(_)
            | JobChange::Comment(_)
            | JobChange::AdminComment(_)
            | JobChange::Mail(_)
            | JobChange::MailUser(_)
            | JobChange::ArrayThrottle(_)
            | JobChange::Nice(_)
            | JobChange::Priority(_)
            | JobChange::Dependency(_)
    )
}
