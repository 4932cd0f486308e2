//! What `qsub` and `qalter` have in common: the options that describe a job.

mod attributes;
mod chunks;
mod outputs;
mod placement;
mod resource_list;

use drover_model::units::Invalid;
use drover_model::{Bytes, Dependency, MailEvent, Timestamp};
use drover_slurm::options::{Arity, Opt, Value};
use drover_slurm::shared::set;
use drover_slurm::values::yes_or_no;

pub use outputs::{Naming, Outputs};
pub use resource_list::ResourceList;

use crate::Failure;
use crate::server::Server;
use crate::values;

/// `None` means "not asked for". `own` holds the settings that the other command lacks.
#[derive(Default)]
pub struct Request<Own> {
    pub own: Own,
    pub name: Option<Bytes>,
    pub resources: ResourceList,
    pub outputs: Outputs,
    pub begin: Option<Timestamp>,
    pub account: Option<Bytes>,
    pub project: Option<Bytes>,
    pub mail: Option<Vec<MailEvent>>,
    pub mail_user: Option<String>,
    pub nice: Option<i32>,
    pub rerunnable: Option<bool>,
    pub dependency: Option<Dependency>,
    /// The most subjobs that run at once.
    pub throttle: Option<u32>,
    pub umask: Option<u32>,
    pub block: bool,
    /// The servers that ids and the destination named.
    pub servers: Vec<String>,
}

// One option to a few lines reads better than one argument to a line.
#[rustfmt::skip]
impl<Own: 'static> Request<Own> {
    pub const OPTIONS: &'static [Opt<Self>] = &[
        Opt::<Self>::value("-l", "RESOURCES",
            "nodes=2:ppn=8 or select=2:ncpus=8:mpiprocs=8, place, walltime, mem, pmem, ncpus, procs",
            |r, v| r.resources.add(v.text()?)),
        Opt::<Self>::value("-N", "NAME", "the job's name, which also names its output files",
            |r, v| set(&mut r.name, Some(name(v)?))),
        Opt::<Self>::value("-o", "PATH", "the file or directory for stdout; NAME.oID by default",
            |r, v| set(&mut r.outputs.output, Some(v.bytes()))),
        Opt::<Self>::value("-e", "PATH", "the file or directory for stderr; NAME.eID by default",
            |r, v| set(&mut r.outputs.error, Some(v.bytes()))),
        Opt::<Self>::value("-j", "oe|eo|n", "join both streams in the output file, or in the error file",
            |r, v| set(&mut r.outputs.join, Some(outputs::join(v)?))),
        Opt::<Self>::value("-k", "n|oed", "write the output in place as the job runs, as it always is",
            |_, v| outputs::keep(v)),
        Opt::<Self>::value("-a", "TIME", "start no sooner than [[[[CC]YY]MM]DD]hhmm[.SS]",
            |r, v| set(&mut r.begin, Some(values::start_time(v.text()?)?))),
        Opt::<Self>::value("-A", "NAME", "the account to charge", |r, v| set(&mut r.account, v.label()?)),
        Opt::<Self>::value("-P", "NAME", "label the job with a project", |r, v| set(&mut r.project, v.label()?)),
        Opt::<Self>::value("-m", "n|abej", "send mail when it aborts, begins or ends; with j, for each subjob",
            |r, v| set(&mut r.mail, Some(mail(v)?))),
        Opt::<Self>::value("-M", "ADDRESSES", "who gets the mail",
            |r, v| set(&mut r.mail_user, Some(v.text()?.to_owned()))),
        Opt::<Self>::value("-p", "N", "the priority, from -1024 to 1023; above 0 for administrators only",
            |r, v| set(&mut r.nice, Some(-priority(v)?))),
        Opt::<Self>::value("-r", "y|n", "whether the job may be run again, as after a node fails",
            |r, v| set(&mut r.rerunnable, Some(yes_or_no(v.text()?)?))),
        Opt::<Self>::value("-W", "ATTRIBUTES", "depend=afterok:JOB, max_run_subjobs=N, umask=MASK, block=true",
            |r, v| attributes::add(r, v.text()?)),
        Opt::<Self>::advice("-R", Arity::Required, "output files are kept; write -o /dev/null for none"),
    ];
}

impl<Own> Request<Own> {
    pub fn check_servers(&self, server: &Server) -> Result<(), Failure> {
        self.servers.iter().try_for_each(|name| server.check_name(Some(name)))
    }
}

pub fn current_directory() -> Result<std::path::PathBuf, Failure> {
    let failure = |error| format!("cannot tell the current directory ({error}); cd to another");
    std::env::current_dir().map_err(failure).map_err(Failure::new)
}

/// PSI/J writes `-N="name"`.
fn name(value: Value<'_>) -> Result<Bytes, Invalid> {
    let name = Value(value.0.strip_prefix(b"=").unwrap_or(value.0)).label()?;
    name.ok_or_else(|| "give the job a name".into())
}

fn priority(value: Value<'_>) -> Result<i32, Invalid> {
    let priority = Some(value.number()?).filter(|priority| (-1024..=1023).contains(priority));
    priority.ok_or_else(|| "write a number from -1024 to 1023".into())
}

fn mail(value: Value<'_>) -> Result<Vec<MailEvent>, Invalid> {
    let mut events = Vec::new();
    for letter in value.lowercase()?.chars() {
        events.extend(match letter {
            'a' | 'f' => Some(MailEvent::Fail),
            'b' => Some(MailEvent::Begin),
            'e' => Some(MailEvent::End),
            'j' => Some(MailEvent::ArrayTasks),
            'n' | 'p' | ',' => None,
            _ => return Err("write n, or some of a, b, e and j".into()),
        });
    }
    events.sort();
    events.dedup();
    Ok(events)
}
