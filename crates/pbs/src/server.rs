//! The cluster as PBS's commands know it: one server, whose name ends every job's id.

use std::cell::OnceCell;

use drover_client::Client;
use drover_model::{Bytes, Job, JobAction, JobFilter, Refusal, RefusalKind};
use drover_wire::call::{ClusterStatus, History};

use crate::Failure;
use crate::job_id::TypedId;

/// All that the store has.
pub const HISTORY: History = History { from: None, until: None, all_attempts: false };

pub struct Server {
    pub client: Client,
    /// It lists every node, so it is asked for only when it is needed.
    status: OnceCell<ClusterStatus>,
}

impl Server {
    pub fn connect() -> Result<Self, Failure> {
        Ok(Self { client: Client::discover()?, status: OnceCell::new() })
    }

    pub fn status(&self) -> Result<&ClusterStatus, Failure> {
        if let Some(status) = self.status.get() {
            return Ok(status);
        }
        let status = self.client.cluster()?;
        Ok(self.status.get_or_init(|| status))
    }

    pub fn name(&self) -> Result<&str, Failure> {
        Ok(&self.status()?.settings.cluster_name)
    }

    /// An id of another server's must not pass for the job that has its number here.
    pub fn check_name(&self, name: Option<&str>) -> Result<(), Failure> {
        let Some(name) = name else { return Ok(()) };
        let (own, host) = (self.name()?, &self.status()?.controller.host);
        let first_label = |name: &str| name.split(['.', ':']).next().map(str::to_ascii_lowercase);
        if [own, host, "localhost"].iter().any(|known| first_label(known) == first_label(name)) {
            return Ok(());
        }
        Err(Failure::new(format!("cannot connect to server {name}: the only one here is {own}")))
    }

    /// The records of a job or array that have not finished. There is at least one.
    pub fn unfinished(&self, id: &TypedId) -> Result<Vec<Job>, Failure> {
        self.check_name(id.server.as_deref())?;
        let mut jobs = self.client.jobs(JobFilter::job(id.job.clone()))?;
        let is_remembered = !jobs.is_empty();
        jobs.retain(|job| !job.is_finished());
        if !jobs.is_empty() {
            return Ok(jobs);
        }
        let stored = || self.client.list(JobFilter::job(id.job.clone()), Some(HISTORY), false);
        let refusal = match is_remembered || !stored()?.is_empty() {
            true => RefusalKind::JobFinished
                .because("use qstat -x or -H to obtain historical job information"),
            false => unknown_job(),
        };
        Err(Failure::of_job(id, refusal))
    }

    pub fn act(&self, id: &TypedId, action: JobAction) -> Result<(), Failure> {
        self.act_within(id, JobFilter::default(), action)
    }

    /// Passes over the subjobs that the filter does not match.
    pub fn act_within(
        &self,
        id: &TypedId,
        filter: JobFilter,
        action: JobAction,
    ) -> Result<(), Failure> {
        self.check_name(id.server.as_deref())?;
        match self.client.act(JobFilter { jobs: vec![id.job.clone()], ..filter }, action)?.pop() {
            Some((_, refusal)) => Err(Failure::of_job(id, refusal)),
            None => Ok(()),
        }
    }
}

pub fn unknown_job() -> Refusal {
    RefusalKind::UnknownJob.because("")
}

/// The jobs that a command is to act on, of which there must be one at least.
pub fn job_ids(operands: &[Bytes]) -> Result<Vec<TypedId>, Failure> {
    if operands.is_empty() {
        return Err(Failure::misuse("name at least one job; `qstat` lists them"));
    }
    operands.iter().map(|word| word.to_string().parse().map_err(Failure::new)).collect()
}
