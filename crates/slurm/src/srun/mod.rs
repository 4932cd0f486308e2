//! `srun`: runs a command as the tasks of a step, and stays with them.

mod broadcast;
mod cpu_bind;
mod input;
mod interrupt;
mod multi_prog;
mod options;
mod output;
mod routing;
mod shape;
mod shell;
mod start;
mod tasks;
mod terminal;
mod watch;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::Command;

use drover_model::environment::Environment;
use drover_model::{Bytes, Exit, JobKind, Payload, Program, Shared};

use crate::failure::Failure;
use crate::options::Parsed;
use crate::report;
use crate::request::{self, queue};
use crate::signals::Signals;
use broadcast::Broadcast;
pub use input::Feed;
pub(crate) use options::GRAMMAR;
use options::Request;
pub use output::Printer;
use routing::Routing;
pub use routing::duplicate;
pub use shell::Shell;
pub use tasks::Tasks;
pub use terminal::RawMode;

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    run(arguments).map_err(request::with_chosen_status)
}

fn run(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let submit_line = request::submit_line(&arguments);
    let Parsed { options: typed, operands } = GRAMMAR.parse_arguments(arguments)?;
    let words = request::command_words(operands)?;
    let mut variables = GRAMMAR.given_by_variables();
    shape::drop_foreign_variables(&mut variables, &typed);
    let mut request = Request::read(&GRAMMAR, &[&variables, &typed], submit_line)?;
    if request.own.list_mpi {
        io::stdout().write_all(b"MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix\n")?;
        return Ok(0);
    }
    let name =
        request::base_name(words.first().ok_or(Failure::new("No command given to execute."))?);
    let payload = payload(&mut request, &words)?;
    let broadcast = Broadcast::of(&request, &words)?;
    let routing = Routing::of(&request)?;
    let stdio = routing.stdio.clone();
    let resizes: &[_] = if stdio.terminal.is_some() { &[libc::SIGWINCH] } else { &[] };

    let client = request.connect()?;
    let begin = |request: &Request| {
        run_hook("--prolog", request.own.prolog.as_ref(), &words, None)?;
        Ok::<_, Failure>(Signals::catch(resizes)?)
    };
    let (signals, mut started) = match request.own.job.clone() {
        Some(_) if request.test_only => {
            return Err(Failure::new("--test-only tests a new job; run it outside this one"));
        }
        Some(job) => {
            let spec = shape::within_job(&mut request, name, stdio);
            let signals = begin(&request)?;
            let step = (&job, spec, payload);
            let started = match broadcast {
                Some(broadcast) => broadcast.in_job(&request, &client, &signals, step)?,
                None => start::in_job(&request, &client, &signals, step)?,
            };
            (signals, started)
        }
        None if request.own.relative.is_some() => {
            return Err(Failure::new("--relative counts the nodes of a job; use it inside one"));
        }
        None => {
            shape::drop_impossible_tasks_per_node(&mut request);
            let mut submission = request.submission(JobKind::OneStep, name.clone());
            submission.spec.command = Some(request::displayed(words.iter().map(|word| &word[..])));
            submission.step = Some(shape::whole_job(&request, name, stdio));
            submission.payload = Some(payload);
            if request.test_only {
                return queue::test(&client, submission);
            }
            let signals = begin(&request)?;
            let started = match broadcast {
                Some(broadcast) => broadcast.in_new_job(&request, &client, &signals, submission)?,
                None => start::in_new_job(&request, &client, &signals, submission)?,
            };
            (signals, started)
        }
    };
    let status = watch::until_ended(&request, &client, &signals, &mut started, &routing)?;
    if started.allocation.is_some() {
        let exit = started.step.ending.as_ref().map_or(Exit::Code(status), |ending| ending.exit);
        queue::release(&client, started.job.id, exit);
    }
    run_hook("--epilog", request.own.epilog.as_ref(), &words, Some(&started))?;
    Ok(status)
}

/// What the tasks learn of options that their step's record does not hold.
fn describe_request(request: &Request, environment: &mut Environment) {
    let resources = &request.spec.resources;
    let counts = [
        ("SLURM_NTASKS_PER_NODE", resources.tasks_per_node),
        ("SLURM_NTASKS_PER_SOCKET", resources.tasks_per_socket),
        ("SLURM_NTASKS_PER_CORE", resources.tasks_per_core),
        ("SLURM_THREADS_PER_CORE", resources.threads_per_core),
        ("SLURM_OVERCOMMIT", resources.overcommit.then_some(1)),
    ];
    for (name, count) in counts {
        count.inspect(|count| environment.set(name, count));
    }
    if request.is_typed("--job-name") {
        environment.set_bytes("SLURM_JOB_NAME", request.spec.name.clone());
    }
}

fn payload(request: &mut Request, words: &[Bytes]) -> Result<Payload, Failure> {
    if words.iter().any(|word| **word == *b":") {
        return Err(request::heterogeneous());
    }
    request::check_size("command line", words)?;
    let mut environment = request.exported_variables();
    request.describe_options(&mut environment);
    describe_request(request, &mut environment);
    let program = match words {
        [file, arguments @ ..] if request.own.multi_prog => {
            Program::PerRank(multi_prog::read(file, arguments, &mut request.spec.resources.tasks)?)
        }
        // The tasks would have no PATH to find the program on.
        [program, arguments @ ..] if environment.get("PATH").is_none() => {
            let found = request::find_on_path(program).map_or_else(|| program.clone(), Bytes::from);
            Program::Command([&[found], arguments].concat())
        }
        _ => Program::Command(words.to_vec()),
    };
    let context = request.process_context(&environment)?;
    Ok(Payload { program: Shared::new(program), context: Shared::new(context) })
}

/// A hook gets the step's command as its arguments. As with Slurm, its exit status changes nothing.
fn run_hook(
    option: &str,
    program: Option<&Bytes>,
    words: &[Bytes],
    started: Option<&start::Started>,
) -> Result<(), Failure> {
    let Some(program) = program else { return Ok(()) };
    let mut command = Command::new(program.as_os_str());
    command.args(words.iter().map(Bytes::as_os_str));
    if let Some(started) = started {
        command.env("SLURM_JOB_ID", started.job.id.to_string());
        command.env("SLURM_STEP_ID", started.step.key.step.to_string());
    }
    let status = command
        .status()
        .map_err(|error| Failure::new(format!("Unable to run {option} {program}: {error}")))?;
    if !status.success() {
        report::warning(format!("{option} {program} failed with {status}"));
    }
    Ok(())
}
