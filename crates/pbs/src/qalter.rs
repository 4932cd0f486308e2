//! `qalter`: changes jobs, with the options of `qsub`. Each job takes all of the changes, or none.

use std::ffi::OsString;

use drover_model::{Job, JobAction, JobChange, Resources, file_pattern};
use drover_slurm::options::{Grammar, Opt, Section};
use drover_slurm::shared::set;

use crate::control::{HoldKind, hold_kind};
use crate::failure::status_after;
use crate::job_id::TypedId;
use crate::request::{self, Naming, ResourceList};
use crate::server::{Server, job_ids};
use crate::{Failure, grammar};

type Request = request::Request<Option<HoldKind>>;

#[rustfmt::skip]
pub(crate) const GRAMMAR: Grammar<Request> = grammar(
    "OPTIONS JOB...",
    "Changes jobs. Of one that runs, only the name, walltime, mail and -r can be changed.",
    &[
        Section { title: "The job", options: Request::OPTIONS },
        Section { title: "Holds", options: &[
            Opt::<Request>::value("-h", "n|u|o|s", "no hold, a user's, or an administrator's",
                |r, v| set(&mut r.own, Some(hold_kind(v)?))),
        ] },
    ],
);

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut request = Request::default();
    let ids = job_ids(&GRAMMAR.read(&mut request, arguments)?)?;
    if request.umask.is_some() || request.block {
        return Err(Failure::misuse("-W umask and block can be given only to qsub"));
    }
    let server = Server::connect()?;
    request.check_servers(&server)?;
    Ok(status_after(ids.iter().map(|id| alter(&server, &request, id))))
}

fn alter(server: &Server, request: &Request, id: &TypedId) -> Result<(), Failure> {
    let jobs = server.unfinished(id)?;
    let Some(job) = jobs.iter().find(|job| job.waiting().is_some()).or(jobs.first()) else {
        return Ok(());
    };
    let hold = request.own.map(|kind| kind.action(server)).transpose()?;
    let mut changes: Vec<JobChange> = [
        request.name.clone().map(JobChange::Name),
        request.resources.walltime.map(JobChange::TimeLimit),
        request.resources.qos.clone().map(Some).map(JobChange::Qos),
        request.resources.licences.clone().map(JobChange::Licences),
        request.resources.reservation.clone().map(Some).map(JobChange::Reservation),
        request.begin.map(JobChange::Begin),
        request.account.clone().map(Some).map(JobChange::Account),
        request.project.clone().map(Some).map(JobChange::Wckey),
        request.mail.clone().map(JobChange::Mail),
        request.mail_user.clone().map(Some).map(JobChange::MailUser),
        request.nice.map(JobChange::Nice),
        request.rerunnable.map(JobChange::Requeue),
        request.dependency.clone().map(JobChange::Dependency),
        request.throttle.map(Some).map(JobChange::ArrayThrottle),
        request.resources.changes_shape().then(|| reshape(request, id, job)).transpose()?,
    ]
    .into_iter()
    .flatten()
    .collect();
    if request.outputs.are_named() {
        changes.extend(redirect(server, request, job)?);
    }
    if !changes.is_empty() {
        server.act(id, JobAction::Update(changes))?;
    } else if hold.is_none() {
        return Err(Failure::misuse("no option says what to change; see `qalter --help`"));
    }
    hold.map_or(Ok(()), |hold| server.act(id, hold))
}

/// The entries that are not named stay as they were.
fn reshape(request: &Request, id: &TypedId, job: &Job) -> Result<JobChange, Failure> {
    let Some(pbs) = &job.spec.pbs else {
        return Err(Failure::new(format!(
            "job {id} did not come from qsub; change its size with `scontrol update`"
        )));
    };
    let mut list = ResourceList::of(pbs);
    list.override_with(&request.resources);
    let (resources, pbs) = list.resolve().map_err(Failure::misuse)?;
    let network = job.spec.resources.network.clone();
    Ok(JobChange::Reshape(Box::new(Resources { network, ..resources }), pbs))
}

fn redirect(server: &Server, request: &Request, job: &Job) -> Result<[JobChange; 2], Failure> {
    let output = file_pattern::batch_output(job);
    let error = job.spec.stderr.clone().unwrap_or_else(|| output.clone());
    let naming = Naming {
        server,
        name: request.name.as_ref().unwrap_or(&job.spec.name),
        directory: &request::current_directory()?,
        index_mark: job.array.as_ref().map(|_| if output.ends_with(b"-%a") { '-' } else { '.' }),
    };
    let [output, error] = request.outputs.patterns(&naming, Some([output, error]))?;
    Ok([JobChange::Stdout(output), JobChange::Stderr(error)])
}
