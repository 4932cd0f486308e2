//! `sbatch`: queues a script.
//!
//! The script's `#SBATCH` lines are overridden by its `#PBS` lines, those by `SBATCH_*` variables,
//! and those by the command line.

mod checkpoint;
pub mod delegate;
pub(crate) mod directives;
pub(crate) mod options;
pub(crate) mod pbs;
pub(crate) mod script;

use std::ffi::OsString;
use std::io::{self, Write};

use drover_client::Error;
use drover_model::environment::Environment;
use drover_model::{Bytes, JobKind, Payload, Program, Shared};
use drover_wire::call::{self, Reply, Submission};

use crate::failure::Failure;
use crate::options::{Given, Parsed};
use crate::report;
use crate::request::{self, queue};
pub(crate) use options::GRAMMAR;
use options::Request;
use script::Script;

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    run(arguments).map_err(request::with_chosen_status)
}

fn run(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let (request, submission) = prepare(arguments)?;
    let client = request.connect()?;
    if request.test_only {
        return queue::test(&client, submission);
    }
    let reply = client.call(call::Request::Submit(Box::new(submission)));
    let Reply::Submitted { job, cluster, notices } =
        reply.map_err(|error| Failure::from(error).during("Batch job submission failed"))?
    else {
        return Err(Error::UnexpectedReply.into());
    };
    notices.iter().for_each(report::warning);
    let acknowledgement = match (request.own.parsable, request.names_cluster()) {
        _ if request.quiet => String::new(),
        (true, false) => format!("{job}\n"),
        (true, true) => format!("{job};{cluster}\n"),
        (false, false) => format!("Submitted batch job {job}\n"),
        (false, true) => format!("Submitted batch job {job} on cluster {cluster}\n"),
    };
    io::stdout()
        .write_all(acknowledgement.as_bytes())
        .map_err(|error| Failure::from(error).during(format!("job {job} is queued, but stdout")))?;
    if !request.own.wait {
        return Ok(0);
    }
    match client.call(call::Request::Wait(job))? {
        Reply::Ended { status } => Ok(status),
        _ => Err(Error::UnexpectedReply.into()),
    }
}

fn prepare(arguments: Vec<OsString>) -> Result<(Request, Submission), Failure> {
    let submit_line = request::submit_line(&arguments);
    let Parsed { options: typed, operands } = GRAMMAR.parse_arguments(arguments)?;
    let words = request::command_words(operands)?;
    let wrapped = typed.iter().rfind(|given| given.option.name() == "--wrap");
    let script = match (wrapped.and_then(|given| given.value.as_ref()), words.first()) {
        (Some(command), None) => Script::wrapping(command),
        (Some(_), Some(word)) => {
            return Err(Failure::new(format!(
                "Script arguments not permitted with --wrap option; '{word}' is one, so quote the \
                 whole command"
            )));
        }
        (None, path) => Script::read(path)?,
    };
    let mut request = interpret(&script, wrapped.is_some(), &typed, submit_line)?;
    let submission = assemble(&mut request, script, words.get(1..).unwrap_or_default().to_vec())?;
    Ok((request, submission))
}

fn interpret(
    script: &Script,
    is_wrapped: bool,
    typed: &[Given<Request>],
    submit_line: Bytes,
) -> Result<Request, Failure> {
    let found = if is_wrapped { Default::default() } else { directives::find(&script.text)? };
    let written = directives::parse(&GRAMMAR, &found.words)?;
    let variables = GRAMMAR.given_by_variables();
    let mut given = written.iter().chain(&variables).chain(typed);
    let translated = match given.any(|given| given.option.name() == "--ignore-pbs") {
        true => Vec::new(),
        false => found
            .pbs_words()
            .and_then(|words| directives::parse(&pbs::GRAMMAR, &words))
            .map_err(|mut failure| {
                failure.lines.push("submit a PBS script with qsub, or add --ignore-pbs".into());
                failure
            })?,
    };
    let layers = [&written[..], &translated, &variables, typed];
    let request = Request::read(&GRAMMAR, &layers, submit_line)?;
    found.warnings().iter().for_each(report::warning);
    Ok(request)
}

fn assemble(
    request: &mut Request,
    script: Script,
    arguments: Vec<Bytes>,
) -> Result<Submission, Failure> {
    request::check_size("command line", &arguments)?;
    request.login_environment |= request.export.wants_login();
    let mut context = request.process_context(&environment(request))?;
    context.umask = request.own.umask.unwrap_or(context.umask);
    let mut submission = request.submission(JobKind::Batch, script.name);
    submission.spec.checkpoint = request.own.checkpoint.spec()?;
    submission.array = request.own.array.take();
    submission.spec.command = script.path.map(|path| {
        let path = request::absolute(request.spec.submit_dir.as_path(), &path);
        let path = Bytes::from(path);
        request::displayed([&path].into_iter().chain(&arguments).map(|word| &word[..]))
    });
    let program = Program::Script { text: script.text.into(), arguments };
    submission.payload =
        Some(Payload { program: Shared::new(program), context: Shared::new(context) });
    Ok(submission)
}

fn environment(request: &Request) -> Environment {
    let mut environment = match &request.own.export_file {
        Some(file) => {
            request.export.select(file.iter().map(|(name, value)| (name.into(), value.into())))
        }
        None => request.exported_variables(),
    };
    request.hand_down(&mut environment);
    environment
}
