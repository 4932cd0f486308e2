//! `qdel`, `qhold`, `qrls` and `qsig`: one action on each job that is named.

use std::ffi::OsString;

use drover_model::units::Invalid;
use drover_model::{
    IndexSet, Job, JobAction, JobFilter, RefusalKind, SaveSequel, SignalTarget, StateCode,
};
use drover_slurm::options::{Arity, Grammar, Opt, Section, Value};
use drover_slurm::report;
use drover_slurm::shared::set;
use drover_slurm::values::signal;

use crate::failure::status_after;
use crate::job_id::TypedId;
use crate::server::{Server, job_ids};
use crate::{Failure, grammar};

#[derive(Default)]
pub(crate) struct Settings {
    /// None is the command's usual one.
    action: Option<JobAction>,
    subjobs: Option<IndexSet>,
    hold: HoldKind,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub enum HoldKind {
    None,
    #[default]
    User,
    Administrator,
}

type Entry = Opt<Settings>;

const SUBJOBS: Entry = Entry::value("-t", "INDICES", "only these subjobs of an array", |s, v| {
    set(&mut s.subjobs, Some(v.text()?.parse()?))
});
const HOLD: Entry = Entry::value("-h", "u|o|s", "a user's hold, or an administrator's", |s, v| {
    set(&mut s.hold, hold_kind(v)?)
});
const KILL: JobAction = signal_action(libc::SIGKILL as u8);

#[rustfmt::skip]
pub(crate) const QDEL: Grammar<Settings> = grammar(
    "[OPTIONS] JOB... | all",
    "Deletes jobs, or all of your own. A running job gets SIGTERM, and later SIGKILL.",
    &[Section { title: "Options", options: &[
        SUBJOBS,
        Entry::value("-W", "force", "send SIGKILL at once", |s, v| match v.lowercase()?.as_str() {
            "force" => set(&mut s.action, Some(KILL)),
            _ => Err("write force; the time until SIGKILL is the cluster's kill_wait".into()),
        }),
        Entry::flag("-p", "the same as -W force", |s| s.action = Some(KILL)),
        Entry::advice("-x", Arity::Flag, "a job's history is kept for accounting"),
    ] }],
);

pub(crate) const QHOLD: Grammar<Settings> = grammar(
    "[OPTIONS] JOB...",
    "Keeps jobs from starting. A running job that was submitted with -c is saved and gives up its \
     nodes, and `qrls` lets it carry on.",
    &[Section { title: "Options", options: &[HOLD, SUBJOBS] }],
);

pub(crate) const QRLS: Grammar<Settings> = grammar(
    "[OPTIONS] JOB...",
    "Releases held jobs. A job has one hold, which is lifted whichever kind is named.",
    &[Section { title: "Options", options: &[HOLD, SUBJOBS] }],
);

#[rustfmt::skip]
pub(crate) const QSIG: Grammar<Settings> = grammar(
    "[OPTIONS] JOB...",
    "Sends a signal to every process of running jobs.",
    &[Section { title: "Options", options: &[
        Entry::value("-s", "SIGNAL|suspend|resume", "a name or number; SIGTERM by default",
            |s, v| set(&mut s.action, Some(match v.lowercase()?.as_str() {
                "suspend" => JobAction::Suspend,
                "resume" => JobAction::Resume,
                name => signal_action(signal::parse(name)?),
            }))),
        SUBJOBS,
    ] }],
);

const fn signal_action(signal: u8) -> JobAction {
    JobAction::Signal { signal, target: SignalTarget::Everything }
}

pub fn hold_kind(value: Value<'_>) -> Result<HoldKind, Invalid> {
    match value.lowercase()?.as_str() {
        "n" => Ok(HoldKind::None),
        "u" => Ok(HoldKind::User),
        letters if !letters.is_empty() && letters.chars().all(|letter| "uos".contains(letter)) => {
            Ok(HoldKind::Administrator)
        }
        _ => Err("write n, or some of u, o and s".into()),
    }
}

impl HoldKind {
    pub fn action(self, server: &Server) -> Result<JobAction, Failure> {
        if self == Self::Administrator {
            let (uid, status) = (rustix::process::geteuid().as_raw(), server.status()?);
            if ![0, status.controller.uid]
                .iter()
                .chain(&status.settings.administrators)
                .any(|&u| u == uid)
            {
                let detail = "only an administrator may set such a hold; write -h u";
                return Err(RefusalKind::PermissionDenied.because(detail).into());
            }
        }
        Ok(match self {
            Self::None => JobAction::Release,
            kind => JobAction::Hold { as_user: kind == Self::User },
        })
    }
}

fn for_each_job(
    settings: &Settings,
    mut ids: Vec<TypedId>,
    act: impl Fn(&Server, &TypedId, &[Job]) -> Result<(), Failure>,
) -> Result<u8, Failure> {
    let server = Server::connect()?;
    Ok(status_after(ids.iter_mut().map(|id| {
        id.job.tasks = id.job.tasks.take().or(settings.subjobs.clone());
        act(&server, id, &server.unfinished(id)?)
    })))
}

fn read(
    grammar: &Grammar<Settings>,
    arguments: Vec<OsString>,
) -> Result<(Settings, Vec<TypedId>), Failure> {
    let mut settings = Settings::default();
    let operands = grammar.read(&mut settings, arguments)?;
    if settings.hold == HoldKind::None {
        return Err(Failure::misuse("-h n names no hold; write u, o or s"));
    }
    Ok((settings, job_ids(&operands)?))
}

pub fn qdel(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    let operands = QDEL.read(&mut settings, arguments)?;
    let action = settings.action.clone().unwrap_or(JobAction::Cancel);
    if matches!(&operands[..], [word] if word.eq_ignore_ascii_case(b"all"))
        && settings.subjobs.is_none()
    {
        let own =
            JobFilter { uids: vec![rustix::process::geteuid().as_raw()], ..Default::default() };
        Server::connect()?.client.act(own, action)?;
        return Ok(0);
    }
    for_each_job(&settings, job_ids(&operands)?, |server, id, _| server.act(id, action.clone()))
}

pub fn qhold(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let (settings, ids) = read(&QHOLD, arguments)?;
    for_each_job(&settings, ids, |server, id, jobs| {
        // First, so that an array's waiting subjobs do not take the nodes that the others give up.
        let hold = settings.hold.action(server)?;
        server.act(id, hold.clone())?;
        let running = jobs.iter().filter(|job| job.run().is_some() && job.ending().is_none());
        let (saved, others): (Vec<&Job>, Vec<&Job>) =
            running.partition(|job| job.spec.checkpoint.is_some());
        if !others.is_empty() {
            report::warning(format!(
                "job {id} runs on, for it was not submitted with -c; it is held only if it is rerun"
            ));
        }
        let client = &server.client;
        let vacate = SaveSequel::Vacate { by_uid: rustix::process::geteuid().as_raw() };
        let saves =
            saved.iter().map(|job| client.begin_save(&job.reference(), None, vacate.clone(), None));
        for saving in saves.collect::<Vec<_>>() {
            let saving = saving?;
            client.await_vacated(saving.job, client.await_save(saving)?)?;
        }
        // Vacating leaves a user's hold.
        match settings.hold {
            HoldKind::Administrator if !saved.is_empty() => server.act(id, hold),
            _ => Ok(()),
        }
    })
}

pub fn qrls(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let (settings, ids) = read(&QRLS, arguments)?;
    for_each_job(&settings, ids, |server, id, _| server.act(id, JobAction::Release))
}

pub fn qsig(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let (settings, ids) = read(&QSIG, arguments)?;
    let action = settings.action.clone().unwrap_or(signal_action(libc::SIGTERM as u8));
    for_each_job(&settings, ids, |server, id, jobs| {
        // SIGKILL would otherwise delete what waits.
        let states = vec![StateCode::Running, StateCode::Suspended, StateCode::Completing];
        if !jobs.iter().any(|job| states.contains(&job.code())) {
            return Err(Failure::of_job(
                id,
                RefusalKind::JobNotRunning.because("it has not started"),
            ));
        }
        server.act_within(id, JobFilter { states, ..JobFilter::default() }, action.clone())
    })
}
