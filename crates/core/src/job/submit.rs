//! Accepting a new job.

use drover_model::limits::ARRAY_SIZE;
use drover_model::{
    ArrayExtent, ArrayPart, ArraySpec, EventKind, Hold, Job, JobId, JobKind, JobSpec, JobState,
    Needs, NodeName, ORDINARY_PRIORITY, PayloadRef, Refusal, RefusalKind, Shared, StepSpec,
    TimeLimit, Timestamp, User, Waiting,
};

use crate::{Caller, Cluster};

pub struct NewJob {
    pub owner: User,
    pub spec: JobSpec,
    pub array: Option<ArraySpec>,
    pub hold: bool,
    pub payload: Option<PayloadRef>,
    pub step: Option<StepSpec>,
    pub immediate: bool,
}

/// Where and when a job would start.
pub struct Forecast {
    pub job: JobId,
    pub at: Option<Timestamp>,
    pub cpus: u32,
    pub nodes: Vec<NodeName>,
    pub partition: String,
}

impl Cluster {
    /// `past` holds the stored records of the jobs that the dependency names, since the core may
    /// have forgotten them.
    pub fn submit(&mut self, caller: Caller, new: NewJob, past: &[Job]) -> Result<JobId, Refusal> {
        let immediate = new.immediate;
        let job = self.draft(caller, new, past)?;
        if immediate && self.forecast_for(&job).at != Some(self.now) {
            return Err(RefusalKind::Busy
                .because("the job cannot start now; leave out --immediate to wait for it"));
        }
        let id = job.id;
        self.record(job.run_id(), EventKind::Submitted);
        self.jobs.insert(job);
        self.apply_dependency(id, past);
        if immediate {
            self.schedule();
        }
        Ok(id)
    }

    /// Checks a job as `submit` would, and queues nothing.
    pub fn forecast(
        &mut self,
        caller: Caller,
        new: NewJob,
        past: &[Job],
    ) -> Result<Forecast, Refusal> {
        let job = self.draft(caller, new, past)?;
        Ok(self.forecast_for(&job))
    }

    fn draft(&self, caller: Caller, new: NewJob, past: &[Job]) -> Result<Job, Refusal> {
        check_parts(&new)?;
        if new.spec.nice < 0 || new.spec.priority.is_some() {
            caller.may_administer("raise a job's priority")?;
        }
        if new.spec.admin_comment.is_some() {
            caller.may_administer("write an administrator's comment")?;
        }
        let id = self.jobs.next_id();
        let hold = (new.hold || new.spec.priority == Some(0)).then_some(Hold::User);
        let progress = self.initial_progress(&new.spec.dependency, past)?;
        let mut job = Job {
            id,
            attempt: 0,
            owner: Shared::new(new.owner),
            array: new.array.map(|array| array_part(id, array)).transpose()?,
            payload: new.payload,
            submitted: self.now,
            eligible: None,
            priority: priority_of(&new.spec, hold),
            time_limit: TimeLimit::Unlimited,
            needs: Needs::default(),
            state: JobState::Pending(Waiting {
                hold,
                progress,
                not_before: new.spec.begin,
                ..Waiting::default()
            }),
            spec: Shared::new(new.spec),
            step: new.step.map(Shared::new),
            resumption: None,
        };
        if let Some(checkpoint) = &mut job.spec.make_mut().checkpoint {
            checkpoint.series = self.now;
        }
        self.associate(caller, &mut job)?;
        self.admit(&mut job)?;
        self.admit_within_limits(&mut job, None)?;
        job.priority = self.jobs.books.priority(&job);
        Ok(job)
    }

    fn forecast_for(&mut self, job: &Job) -> Forecast {
        self.schedule();
        let mut forecast = self.forecast_placement(job);
        forecast.job = self.jobs.next_id();
        if job.waiting().is_some_and(|waiting| waiting.hold.is_some())
            || !self.dependency_holds(job)
        {
            forecast.at = None;
        }
        forecast.at = forecast.at.map(|at| at.max(job.spec.begin.unwrap_or(at)));
        forecast
    }
}

/// Before any points for age, fair share and the like, which the job table adds.
pub fn priority_of(spec: &JobSpec, hold: Option<Hold>) -> u32 {
    match (hold, spec.priority) {
        (Some(_), _) => 0,
        (None, Some(priority @ 1..)) => priority,
        (None, _) => ORDINARY_PRIORITY.saturating_sub_signed(spec.nice).max(1),
    }
}

fn check_parts(new: &NewJob) -> Result<(), Refusal> {
    let kind = new.spec.kind;
    let runs_something = matches!(kind, JobKind::Batch | JobKind::OneStep);
    if new.payload.is_some() != runs_something || new.step.is_some() != (kind == JobKind::OneStep) {
        return Err(RefusalKind::InvalidRequest.because("the job's program does not suit its kind"));
    }
    if new.array.is_some() && kind != JobKind::Batch {
        return Err(RefusalKind::InvalidArray
            .because("only a batch job can be an array; submit it with sbatch"));
    }
    Ok(())
}

fn array_part(id: JobId, ArraySpec { indices, throttle }: ArraySpec) -> Result<ArrayPart, Refusal> {
    let (Some(min), Some(max @ ..ARRAY_SIZE)) = (indices.first(), indices.last()) else {
        return Err(RefusalKind::InvalidArray
            .because(format!("an array needs at least one index, each below {ARRAY_SIZE}")));
    };
    let extent =
        ArrayExtent { min, max, step: indices.stride().unwrap_or(1), count: indices.len() };
    Ok(ArrayPart {
        array: id,
        tasks: indices,
        throttle: throttle.filter(|&limit| limit > 0),
        extent,
    })
}
