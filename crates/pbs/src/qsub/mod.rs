//! `qsub`: queues a script, or starts an interactive job.
//!
//! The command line overrides the script's directives.

mod environment;
mod interactive;
pub(crate) mod options;
pub(crate) mod script;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use drover_client::Error;
use drover_model::{Bytes, JobKind, JobSpec, Payload, PbsPart, Program, Shared, pbs_id};
use drover_slurm::options::Parsed;
use drover_slurm::report;
use drover_slurm::shared::{absolute, base_name, check_size, displayed, submit_line};
use drover_wire::call::{self, Reply, Submission};

use crate::Failure;
use crate::failure::in_pbs_terms;
use crate::request::{Naming, current_directory};
use crate::server::Server;
pub(crate) use options::GRAMMAR;
use options::Request;
use script::Script;

/// What the command line and the script ask for.
struct Order {
    request: Request,
    /// None for a command, and for an interactive job with no script.
    script: Option<Script>,
    command: Vec<Bytes>,
}

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let submit_line = submit_line(&arguments);
    let order = Order::read(arguments)?;
    let here = current_directory()?;
    let spec = JobSpec { submit_line, ..order.spec(&here)? };
    let server = Server::connect()?;
    order.request.check_servers(&server)?;
    let submission = order.submission(spec, &server, &here)?;
    let request = &order.request;
    if request.own.interactive {
        return interactive::run(&server.client, submission);
    }
    let part = if submission.array.is_some() { PbsPart::Array } else { PbsPart::Job };
    let Reply::Submitted { job, cluster, notices } =
        server.client.call(call::Request::Submit(Box::new(submission)))?
    else {
        return Err(Error::UnexpectedReply.into());
    };
    notices.iter().map(in_pbs_terms).for_each(report::warning);
    if !request.own.silent {
        let id = pbs_id(job, part, &cluster);
        writeln!(io::stdout(), "{id}")
            .map_err(|error| Failure::new(format!("job {id} is queued, but stdout: {error}")))?;
    }
    if !request.block {
        return Ok(0);
    }
    match server.client.call(call::Request::Wait(job))? {
        Reply::Ended { status } => Ok(status),
        _ => Err(Error::UnexpectedReply.into()),
    }
}

impl Order {
    fn read(mut arguments: Vec<OsString>) -> Result<Self, Failure> {
        let dashes = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
        let mut command: Vec<Bytes> = arguments.drain(dashes..).skip(1).map(Bytes::from).collect();
        let Parsed { options: typed, operands } = GRAMMAR.parse_arguments(arguments)?;
        let given = |name| typed.iter().rfind(|given| given.option.name() == name);
        let mut operands = operands.into_iter().map(|word| word.text);
        if given("-x").is_some() && command.is_empty() && operands.len() > 0 {
            let line = operands.by_ref().map(|word| word.0).collect::<Vec<_>>().join(&b' ');
            command = vec!["/bin/sh".into(), "-c".into(), line.into()];
        }
        let path = command.is_empty().then(|| operands.next()).flatten();
        if let Some(word) = operands.next() {
            return Err(Failure::misuse(format!(
                "'{word}' is one word too many; give a script its arguments with -F or -v"
            )));
        }
        let has_script = path.is_some() || command.is_empty() && given("-I").is_none();
        let script = has_script.then(|| Script::read(path)).transpose()?;
        let mut request = Request::default();
        if let Some(script) = &script {
            let prefix = given("-C").and_then(|given| given.value.clone());
            let prefix = prefix.or(std::env::var_os("PBS_DPREFIX").map(Bytes::from));
            let written = script.directives(prefix.as_deref().unwrap_or(b"#PBS"))?;
            if written.iter().any(|given| given.option.name() == "-C") {
                report::warning("-C has no effect in a script; give it on the command line");
            }
            GRAMMAR.apply(&mut request, &written)?;
        }
        request.resources.begin_overriding();
        GRAMMAR.apply(&mut request, &typed)?;
        request.check()?;
        if !request.own.arguments.is_empty() && (script.is_none() || request.own.interactive) {
            return Err(Failure::misuse("-F is for a script; put the arguments after the command"));
        }
        Ok(Self { request, script, command })
    }

    /// All of the job that can be told without the server.
    fn spec(&self, here: &Path) -> Result<JobSpec, Failure> {
        let (request, own) = (&self.request, &self.request.own);
        let (resources, pbs) = request.resources.resolve().map_err(Failure::misuse)?;
        let path = self.script.as_ref().and_then(|script| script.path.as_ref());
        let name = request.name.clone().or(path.map(base_name)).unwrap_or_else(|| "STDIN".into());
        let path = path.map(|path| Bytes::from(absolute(here, path.as_path())));
        let words = path.iter().chain(&own.arguments).chain(&self.command).map(|word| &word[..]);
        Ok(JobSpec {
            kind: if own.interactive { JobKind::OneStep } else { JobKind::Batch },
            name,
            partitions: own.queue.iter().cloned().collect(),
            resources,
            time_limit: request.resources.walltime,
            begin: request.begin,
            dependency: request.dependency.clone().unwrap_or_default(),
            cancel_if_dependency_fails: true,
            nice: request.nice.unwrap_or(0),
            requeue: request.rerunnable,
            mail: request.mail.clone().unwrap_or_default(),
            mail_user: request.mail_user.clone(),
            work_dir: environment::start_directory(own, here)?.into(),
            account: request.account.clone(),
            qos: request.resources.qos.clone(),
            licences: request.resources.licences.clone().unwrap_or_default(),
            reservation: request.resources.reservation.clone(),
            wckey: request.project.clone(),
            command: Some(displayed(words)).filter(|line| !line.is_empty()),
            submit_dir: own.submit_dir(here).into(),
            submit_host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            checkpoint: own.checkpoint,
            pbs: Some(pbs),
            ..JobSpec::default()
        })
    }

    fn submission(
        &self,
        mut spec: JobSpec,
        server: &Server,
        here: &Path,
    ) -> Result<Submission, Failure> {
        let (request, own) = (&self.request, &self.request.own);
        if !own.interactive {
            let directory = own.submit_dir(here);
            let index_mark = own.array.as_ref().map(|&(_, mark)| mark);
            let naming = Naming { server, name: &spec.name, directory: &directory, index_mark };
            [spec.stdout, spec.stderr] = request.outputs.patterns(&naming, None)?.map(Some);
        }
        let shell = own.shell.clone().unwrap_or_else(environment::login_shell);
        check_size("command line", &self.command)?;
        let program = match &self.script {
            _ if own.interactive && self.command.is_empty() => {
                Program::Command(vec![shell.clone()])
            }
            _ if own.interactive => Program::Command(self.command.clone()),
            Some(script) => {
                Program::Script { text: script.runnable(&shell), arguments: own.arguments.clone() }
            }
            None => Program::Script {
                text: "#!/bin/sh\nexec \"$@\"\n".into(),
                arguments: self.command.clone(),
            },
        };
        let context = environment::context(request, &spec, shell)?;
        let array = own.array.clone().map(|(mut array, _)| {
            array.throttle = request.throttle.or(array.throttle);
            array
        });
        Ok(Submission {
            spec,
            array,
            hold: own.hold,
            payload: Some(Payload { program: Shared::new(program), context: Shared::new(context) }),
            step: None,
            immediate: false,
        })
    }
}
