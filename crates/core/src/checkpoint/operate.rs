//! What `scontrol checkpoint` and `drover migrate` do.

use drover_model::limits::LABEL_BYTES;
use drover_model::{
    Activity, CheckpointOperation, Checkpoints, Coverage, EventKind, Hold, Job, JobId, JobRef,
    NodeName, Outcome, Refusal, RefusalKind, RequestToken, Requeue, SaveCause, SaveMethod,
    SaveSequel, Shared, StateCode, StepId, StepKey, hostlist,
};

use crate::job::refuse;
use crate::schedule::Shape;
use crate::{Caller, Cluster};

/// Points the job's next start at `to`, or away from where it is.
pub(super) fn redirect(job: &mut Job, to: Vec<NodeName>, away: bool) {
    if away {
        let avoid = job.nodes().cloned().collect();
        job.resumption.get_or_insert_with(|| Shared::new(Default::default())).make_mut().avoid =
            avoid;
    }
    if !to.is_empty() {
        job.spec.make_mut().resources.required_nodes = to;
    }
}

impl Cluster {
    /// The one job that the reference names, if the caller may control it and it can be saved.
    pub fn checkpointable<'a>(
        &'a self,
        caller: Caller,
        reference: &'a JobRef,
    ) -> Result<&'a Job, Refusal> {
        let job = self.resolve(reference)?;
        caller.may_control(job)?;
        if job.spec.checkpoint.is_none() {
            let what = "was submitted with neither --checkpoint nor --checkpoint-signal";
            return refuse(RefusalKind::InvalidRequest, job, what);
        }
        let is_one_task = reference.tasks.as_ref().is_none_or(|tasks| tasks.len() == 1);
        if !is_one_task || reference.covers(job) != Coverage::Whole {
            return Err(RefusalKind::InvalidRequest.because(format!(
                "{reference} is not one task that has started; name such a task"
            )));
        }
        Ok(job)
    }

    /// Returns the job, and the number of the save if one was asked for. A request that has begun
    /// a save before gets that save's number, for a job that saves itself asks again once restored.
    pub fn operate_checkpoints(
        &mut self,
        caller: Caller,
        request: RequestToken,
        (reference, step): (&JobRef, Option<StepId>),
        operation: CheckpointOperation,
    ) -> Result<(JobId, Option<u32>), Refusal> {
        let id = self.checkpointable(caller, reference)?.id;
        let mut begun = None;
        match operation {
            CheckpointOperation::Disable => self.count_disabling(id, step, 1)?,
            CheckpointOperation::Enable => self.count_disabling(id, step, -1)?,
            CheckpointOperation::Save { sequel, max_wait } => {
                begun = Some(self.save_on_request(caller, request, (id, step), sequel, max_wait)?)
            }
            CheckpointOperation::Complete { error: Some((_, text)), .. }
                if text.len() > LABEL_BYTES =>
            {
                return Err(RefusalKind::InvalidRequest
                    .because(format!("ErrorMsg is at most {LABEL_BYTES} bytes; shorten it")));
            }
            CheckpointOperation::Complete { number, rank, error } => {
                self.report_saved(id, (step, rank), number, error)?
            }
            _ if step.is_some() => {
                let what = "can be restarted only whole; leave out the step";
                return refuse(RefusalKind::InvalidRequest, &self.jobs[id], what);
            }
            CheckpointOperation::Restart { same_nodes } => self.restart(caller, id, same_nodes)?,
            CheckpointOperation::Discard(number) => self.discard(id, number)?,
        }
        Ok((id, begun))
    }

    fn check_is_there(&self, job: &Job, step: Option<StepId>) -> Result<(), Refusal> {
        match (job.code(), step) {
            (StateCode::Completing, _) => refuse(RefusalKind::JobFinished, job, "is ending"),
            _ if job.is_finished() => refuse(RefusalKind::JobFinished, job, "has already finished"),
            (_, Some(step)) if self.steps.get(StepKey { run: job.run_id(), step }).is_none() => {
                let what = format!("has no running step {step}; see squeue --steps");
                refuse(RefusalKind::UnknownStep, job, what)
            }
            _ => Ok(()),
        }
    }

    /// Whether the job, or a step of it, could be saved now.
    pub fn check_saveable(&self, job: &Job, step: Option<StepId>) -> Result<(), Refusal> {
        self.check_is_there(job, step)?;
        let blank = Checkpoints::default();
        let record = self.checkpoints.get(job.id).unwrap_or(&blank);
        let is_whole = step.is_none() || job.save_method() == Some(SaveMethod::Transparent);
        let binds =
            |(scope, _): &&(Option<StepId>, u32)| is_whole || scope.is_none() || *scope == step;
        if let Some((scope, count)) = record.disabled.iter().find(binds) {
            let name = scope.map_or(job.id.to_string(), |step| format!("{}.{step}", job.id));
            let what = format!(
                "has checkpoints disabled; it takes {count} more `scontrol checkpoint enable {name}`"
            );
            return refuse(RefusalKind::InvalidRequest, job, what);
        }
        match (job.code(), &record.activity) {
            (StateCode::Pending, _) => refuse(RefusalKind::JobNotRunning, job, "is not running"),
            (StateCode::Suspended, _) => {
                refuse(RefusalKind::JobSuspended, job, "is suspended; have it resumed first")
            }
            (_, Some(Activity::Saving(save))) => {
                let number = save.progress.number;
                refuse(RefusalKind::Busy, job, format!("is in the middle of save {number}"))
            }
            (_, Some(Activity::Restoring(_))) => {
                refuse(RefusalKind::Busy, job, "is being restored")
            }
            (_, None) => Ok(()),
        }
    }

    fn count_disabling(&mut self, id: JobId, step: Option<StepId>, by: i32) -> Result<(), Refusal> {
        let job = &self.jobs[id];
        self.check_is_there(job, step)?;
        if job.array.is_some() && job.array_task().is_none() {
            let what = "is an array that waits; name a task that has started";
            return refuse(RefusalKind::JobNotRunning, job, what);
        }
        // The caller must not take itself to be safe while it is being frozen.
        if by > 0 && self.is_held_still(id) {
            return refuse(RefusalKind::Busy, job, "is being saved or restored");
        }
        self.checkpoints.edit(id, |record| {
            let earlier = record.disabled.extract_if(.., |(scope, _)| *scope == step).next();
            let count = earlier.map_or(0, |(_, count)| count).saturating_add_signed(by);
            record.disabled.extend((count > 0).then_some((step, count)));
        });
        Ok(())
    }

    fn save_on_request(
        &mut self,
        caller: Caller,
        request: RequestToken,
        (id, step): (JobId, Option<StepId>),
        mut sequel: SaveSequel,
        max_wait: Option<u32>,
    ) -> Result<u32, Refusal> {
        let (job, cause) = (&self.jobs[id], SaveCause::Asked(request));
        let earlier = self.checkpoints.get(id).and_then(|record| {
            let ended = record.verdicts.iter().map(|verdict| (verdict.cause, verdict.number));
            let open = record.save().map(|save| (save.cause, save.progress.number));
            ended.chain(open).find(|(known, _)| *known == cause)
        });
        if let Some((_, number)) = earlier {
            return Ok(number);
        }
        if step.is_some() && job.save_method() == Some(SaveMethod::Transparent) {
            let what = "is saved by CRIU, which saves whole jobs; leave out the step, or submit with --checkpoint-signal";
            return refuse(RefusalKind::InvalidRequest, job, what);
        }
        self.check_saveable(job, step)?;
        let step = step.filter(|&step| step != StepId::Batch || sequel == SaveSequel::Continue);
        match &mut sequel {
            SaveSequel::Requeue { .. } | SaveSequel::Move { .. } | SaveSequel::CarryOn
                if step.is_some() =>
            {
                let what = "can be requeued only whole; leave out the step";
                return refuse(RefusalKind::InvalidRequest, job, what);
            }
            SaveSequel::Vacate { by_uid } | SaveSequel::Requeue { by_uid } => *by_uid = caller.uid,
            SaveSequel::Move { to, away } if *away || !to.is_empty() => {
                self.check_move(job, to, *away)?
            }
            SaveSequel::Move { .. } | SaveSequel::Continue | SaveSequel::CarryOn => {}
        }
        let max_wait = max_wait.filter(|&seconds| seconds > 0);
        let deadline = max_wait.map(|seconds| self.now.plus_seconds(seconds.into()));
        Ok(self.begin_save(id, cause, sequel, step, deadline))
    }

    /// A job is not taken off its nodes for others that could never have it.
    fn check_move(&self, job: &Job, to: &[NodeName], away: bool) -> Result<(), Refusal> {
        self.nodes.check_names(to)?;
        let mut moved = job.clone();
        if job.save_method() == Some(SaveMethod::Transparent) {
            let resumption =
                moved.resumption.get_or_insert_with(|| Shared::new(Default::default()));
            resumption.make_mut().layout = job.allocation().to_vec();
        }
        redirect(&mut moved, to.to_vec(), away);
        let shape = Shape::of(&moved)?;
        let has_room = |name: &String| {
            let offers: Vec<_> =
                self.nodes.members_of(name).map(|node| node.idle_offer()).collect();
            self.partition(name).is_ok_and(|partition| {
                shape.place(&offers, self.rules_of(partition), |at| offers[at].takes_work).is_some()
            })
        };
        if job.spec.partitions.iter().any(has_room) {
            return Ok(());
        }
        let what = match to {
            [] => {
                "fits no other nodes that are in service and that it may use; name some with --to"
                    .to_owned()
            }
            _ => format!(
                "cannot run on {}: it needs {} node(s) in service, each with room for its share",
                hostlist::compress(to),
                job.allocation().len()
            ),
        };
        refuse(RefusalKind::ImpossibleRequest, job, what)
    }

    fn restart(&mut self, caller: Caller, id: JobId, same_nodes: bool) -> Result<(), Refusal> {
        let job = &self.jobs[id];
        let Some(image) = self.checkpoints.get(id).and_then(|record| record.images.last()) else {
            return refuse(RefusalKind::InvalidRequest, job, "has no checkpoint to restart from");
        };
        let nodes = image.allocation.iter().map(|share| share.node.clone());
        let only: Vec<NodeName> = nodes.filter(|_| same_nodes).collect();
        match (job.code(), job.waiting().and_then(|waiting| waiting.hold)) {
            (StateCode::Running | StateCode::Suspended, _) => {
                let what = "is running; `scontrol requeue` takes it back to its checkpoint";
                return refuse(RefusalKind::JobNotPending, job, what);
            }
            (StateCode::Completing, _) => return refuse(RefusalKind::Busy, job, "is still ending"),
            (_, Some(Hold::Admin)) => caller.may_administer("change an administrator's hold")?,
            _ if job.ending().is_some_and(|ending| ending.outcome == Outcome::Completed) => {
                let what = "has already finished; `scontrol requeue` runs it again from the start";
                return refuse(RefusalKind::JobFinished, job, what);
            }
            _ if job.is_finished() => self.begin_next_attempt(id, Requeue { hold: None }),
            _ => {}
        }
        self.checkpoints.edit(id, |record| record.restore_error = None);
        self.jobs.edit(id, |job| {
            if let Some(resumption) = job.resumption.as_mut().map(Shared::make_mut) {
                (resumption.only, resumption.avoid) = (only, Vec::new());
            }
        });
        self.set_hold(id, None);
        self.scheduler.rouse();
        self.record(self.jobs[id].run_id(), EventKind::Released { by_uid: caller.uid });
        Ok(())
    }

    fn discard(&mut self, id: JobId, number: u32) -> Result<(), Refusal> {
        let job = &self.jobs[id];
        if job.run().is_some() && !job.is_finished() {
            let what = "is running; its checkpoints can be discarded while it is held";
            return refuse(RefusalKind::JobNotPending, job, what);
        }
        let images = self.checkpoints.get(id).map_or(&[][..], |record| &record.images);
        if images.iter().all(|image| image.number != number) {
            return refuse(RefusalKind::InvalidRequest, job, format!("has no checkpoint {number}"));
        }
        self.checkpoints.edit(id, |record| record.images.retain(|image| image.number != number));
        self.follow_latest_image(id);
        self.prune(id);
        self.scheduler.rouse();
        Ok(())
    }
}
