//! `--bcast`: copying the program to the job's nodes before the step that runs it.
//!
//! The copy needs a job that has no step yet. So a new job is made as `salloc` makes one, and is
//! given back when the step has ended.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use drover_client::Client;
use drover_model::{Bytes, Exit, Job, JobKind, JobRef, Payload, Program, Shared, StepSpec};
use drover_wire::call::Submission;

use super::options::Request;
use super::start::{self, Started};
use crate::failure::Failure;
use crate::request;
use crate::request::queue::{self, Granted};
use crate::sbcast::{self, Manner, Transfer};
use crate::selection::Target;
use crate::signals::Signals;

pub struct Broadcast {
    source: std::fs::File,
    arguments: Vec<Bytes>,
    /// Empty, or ending in `/`, if the name is ours to choose.
    destination: Bytes,
}

impl Broadcast {
    /// None without `--bcast`.
    pub fn of(request: &Request, words: &[Bytes]) -> Result<Option<Self>, Failure> {
        let (Some(destination), [program, arguments @ ..]) = (request.own.broadcast.clone(), words)
        else {
            return Ok(None);
        };
        if request.own.multi_prog {
            return Err(Failure::new("--bcast copies one program; for --multi-prog use sbcast"));
        }
        let on_path = (!program.contains(&b'/')).then(|| request::find_on_path(program)).flatten();
        let path =
            on_path.unwrap_or_else(|| request.spec.work_dir.as_path().join(program.as_path()));
        Ok(Some(Self {
            source: sbcast::open(&path.into())?,
            arguments: arguments.to_vec(),
            destination,
        }))
    }

    pub fn in_job(
        self,
        request: &Request,
        client: &Client,
        signals: &Signals,
        (id, spec, payload): (&JobRef, StepSpec, Payload),
    ) -> Result<Started, Failure> {
        let found = Target { job: id.clone(), step: None }.find_one(client);
        let job = found
            .map_err(|failure| {
                failure.during(format!("Unable to confirm allocation for job {id}"))
            })?
            .job;
        let destination = self.path(&job, &spec);
        let words = [destination.clone().into()].into_iter().chain(self.arguments);
        let payload =
            Payload { program: Shared::new(Program::Command(words.collect())), ..payload };
        let manner = Manner { replace: true, keep_times: true };
        Transfer { source: self.source, destination, nodes: sbcast::nodes_of(&job), manner }
            .run(client, &job, signals)?;
        start::in_job(request, client, signals, (id, spec, payload))
    }

    pub fn in_new_job(
        self,
        request: &Request,
        client: &Client,
        signals: &Signals,
        mut submission: Submission,
    ) -> Result<Started, Failure> {
        let step = submission.step.take().zip(submission.payload.take());
        let (spec, payload) = step.ok_or(Failure::new("No command given to execute."))?;
        submission.spec.kind = JobKind::Attended;
        let Granted { waiting, job, .. } = request.allocate(client, submission, signals, |_| {})?;
        match self.in_job(request, client, signals, (&job.reference(), spec, payload)) {
            Ok(started) => Ok(Started { allocation: Some(waiting.session), ..started }),
            Err(failure) => {
                queue::release(client, job.id, Exit::Code(failure.status));
                Err(failure)
            }
        }
    }

    fn path(&self, job: &Job, spec: &StepSpec) -> PathBuf {
        let path = spec.work_dir.as_path().join(self.destination.as_path());
        if !path.as_os_str().as_bytes().ends_with(b"/") {
            return path;
        }
        // The step has no number yet, and others may be starting beside it.
        path.join(format!("slurm_bcast_{}.{}_{}", job.id, std::process::id(), spec.submit_host))
    }
}
