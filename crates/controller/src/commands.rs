//! Requests that change jobs, with what the core needs from the store to judge them.

use drover_core::{Caller, NewJob};
use drover_model::limits::SPEC_BYTES;
use drover_model::{
    Condition, Dependency, DependencyEvent, Job, JobAction, JobChange, JobFilter, Outcome, Refusal,
    User,
};
use drover_wire::call::{Reply, Submission};

use crate::engine::Engine;
use crate::mail;
use crate::payloads::{Packed, check_size, pack};
use crate::store_errors::unreadable;

impl Engine {
    pub fn submit(
        &mut self,
        caller: Caller,
        owner: User,
        submission: Submission,
    ) -> Result<Reply, Refusal> {
        let past = self.past_of(&submission.spec.dependency)?;
        let settings = self.cluster.settings();
        let mut notices = Vec::new();
        if !submission.spec.mail.is_empty() && mail::program(settings).is_none() {
            notices.push("no mail will be sent, because the controller's machine has no mail program; set mail_program in the configuration".to_owned());
        }
        let cluster = settings.cluster_name.clone();
        let (new, packed) = new_job(owner, submission)?;
        let job = self.cluster.submit(caller, new, &past)?;
        notices.extend(self.limit_notice(job));
        self.turn
            .blobs
            .extend(packed.into_iter().flat_map(|packed| packed.blobs).map(|blob| (job, blob)));
        notices.extend(self.cluster.reservation_notice(job));
        Ok(Reply::Submitted { job, cluster, notices })
    }

    pub fn test_submit(
        &mut self,
        caller: Caller,
        owner: User,
        submission: Submission,
    ) -> Result<Reply, Refusal> {
        let past = self.past_of(&submission.spec.dependency)?;
        let forecast = self.cluster.forecast(caller, new_job(owner, submission)?.0, &past)?;
        Ok(Reply::WouldStart {
            job: forecast.job,
            at: forecast.at,
            cpus: forecast.cpus,
            nodes: forecast.nodes,
            partition: forecast.partition,
        })
    }

    pub fn act(
        &mut self,
        caller: Caller,
        filter: &JobFilter,
        action: &JobAction,
    ) -> Result<Reply, Refusal> {
        check_size("request", minicbor::len(action), SPEC_BYTES)?;
        let mut past = Vec::new();
        if let JobAction::Update(changes) = action {
            for change in changes {
                if let JobChange::Dependency(dependency) = change {
                    past.extend(self.past_of(dependency)?);
                }
            }
        }
        let acted = self.cluster.act(caller, filter, action, &past);
        Ok(Reply::Acted { changed: acted.changed, refused: acted.refused })
    }

    /// Of the records that a dependency names and that the core has forgotten, those that decide it.
    fn past_of(&self, dependency: &Dependency) -> Result<Vec<Job>, Refusal> {
        let mut past: Vec<Job> = Vec::new();
        for condition in &dependency.conditions {
            let Condition::On { job: target, event } = condition else { continue };
            let first = past.len();
            let has_failed =
                |job: &Job| job.ending().is_some_and(|own| own.outcome != Outcome::Completed);
            let began =
                |job: &Job| job.run().map(|run| run.started).or(job.ending().map(|own| own.at));
            let keep = |job: Job| {
                let is_failure = has_failed(&job);
                match (event, past.get_mut(first)) {
                    (DependencyEvent::CorrespondingSucceeded, _) | (_, None) => past.push(job),
                    (DependencyEvent::Started { .. }, Some(last)) if began(&job) > began(last) => {
                        *last = job
                    }
                    (DependencyEvent::Succeeded | DependencyEvent::Failed, Some(kept))
                        if is_failure =>
                    {
                        *kept = job
                    }
                    _ => {}
                }
                match event {
                    DependencyEvent::CorrespondingSucceeded | DependencyEvent::Started { .. } => {
                        true
                    }
                    DependencyEvent::Succeeded | DependencyEvent::Failed => !is_failure,
                    DependencyEvent::Ended => false,
                }
            };
            let is_held = |id| self.cluster.job(id).is_some();
            self.store.visit_named_except(target, is_held, keep).map_err(unreadable)?;
        }
        Ok(past)
    }
}

fn new_job(owner: User, submission: Submission) -> Result<(NewJob, Option<Packed>), Refusal> {
    let Submission { spec, array, hold, payload, step, immediate } = submission;
    check_size(
        "job's options",
        minicbor::len(&spec) + minicbor::len(&step) + minicbor::len(&array),
        SPEC_BYTES,
    )?;
    let packed = payload.as_ref().map(pack).transpose()?;
    let payload = packed.as_ref().map(|packed| packed.reference);
    Ok((NewJob { owner, spec, array, hold, payload, step, immediate }, packed))
}
