//! Which events a user asked to be told of. An array counts as one job unless they said otherwise.

use drover_model::{Job, JobId, JobState, MailEvent, Outcome};

use crate::{Cluster, Effect};

impl Cluster {
    pub(crate) fn mail(&mut self, id: JobId, event: MailEvent) {
        let job = &self.jobs[id];
        if job.spec.mail.contains(&event) {
            self.outbox.effects.push(Effect::Mail { job: Box::new(job.clone()), event });
        }
    }

    /// Whether the start of this job, which is still pending, is worth a mail.
    pub(crate) fn start_is_news(&self, job: &Job) -> bool {
        job.spec.mail.contains(&MailEvent::ArrayTasks)
            || self.jobs.array(job.family()).is_none_or(|array| !array.has_begun)
    }

    pub(crate) fn mail_about_end(&mut self, id: JobId) {
        if self.jobs[id].spec.mail.is_empty() {
            return;
        }
        let mut job = self.jobs[id].clone();
        let whole_array = self
            .jobs
            .array(job.family())
            .filter(|_| !job.spec.mail.contains(&MailEvent::ArrayTasks));
        let JobState::Finished { ending, .. } = &mut job.state else { return };
        if let Some(array) = whole_array {
            if array.unfinished().next().is_some() {
                return;
            }
            ending.outcome = array.failure.clone().unwrap_or(Outcome::Completed);
        }
        let fitting: &[MailEvent] = match ending.outcome {
            Outcome::Completed => &[MailEvent::End],
            Outcome::TimedOut => &[MailEvent::TimeLimit, MailEvent::Fail, MailEvent::End],
            _ => &[MailEvent::Fail, MailEvent::End],
        };
        if let Some(&event) = fitting.iter().find(|event| job.spec.mail.contains(event)) {
            self.outbox.effects.push(Effect::Mail { job: Box::new(job), event });
        }
    }
}
