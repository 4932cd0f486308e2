//! The one job or running step that a command is to work with.

use drover_client::{Client, JobWithSteps};
use drover_model::{JobFilter, RefusalKind};

use crate::failure::Failure;
use crate::selection::Target;

impl Target {
    /// If a step is named, it is the only one listed. An array's id names the task that has that id.
    pub fn find_one(&self, client: &Client) -> Result<JobWithSteps, Failure> {
        let mut entries =
            client.list(JobFilter::job(self.job.clone()), None, self.step.is_some())?;
        entries.retain(|entry| self.job.tasks.is_some() || entry.job.id == self.job.id);
        let Ok([mut entry]) = <[_; 1]>::try_from(entries) else {
            let detail = format!("{} does not name one job in the queue; see squeue", self.job);
            return Err(RefusalKind::UnknownJob.because(detail).into());
        };
        entry.steps.retain(|step| Some(step.key.step) == self.step);
        match self.step {
            Some(step) if entry.steps.is_empty() => {
                let detail = format!("step {}.{step} is not running; see squeue --steps", self.job);
                Err(RefusalKind::UnknownStep.because(detail).into())
            }
            _ => Ok(entry),
        }
    }
}
