//! `salloc`: gets an allocation, runs a command here with it, and gives it back.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use drover_client::{Client, ClusterDir, Session};
use drover_model::{Bytes, Exit, Job, JobKind, Outcome};
use drover_wire::SOCKET_VARIABLE;
use drover_wire::call::Reply;
use rustix::event::PollFlags;
use uzers::os::unix::UserExt;

use crate::failure::Failure;
use crate::options::{Grammar, Operands, Opt, Parsed, Section};
use crate::report;
use crate::request::queue::{self, Granted};
use crate::request::{self, MISUSE_STATUS, set};
use crate::signals::Signals;
use crate::values::signal;

type Request = request::Request<Allocation>;

/// A wait long enough for the user to have looked away.
const BELL_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Allocation {
    no_shell: bool,
    /// None rings only after a long wait.
    bell: Option<bool>,
    /// For the command, when the allocation is taken away.
    kill_signal: Option<u8>,
}

pub(crate) const GRAMMAR: Grammar<Request> = Grammar {
    synopsis: "[OPTIONS] [COMMAND [ARGUMENTS]]",
    about: "Waits for an allocation, and runs a command or your shell on this machine. `srun` then \
            starts tasks on the allocation's nodes, until the command ends.",
    sections: &[
        Section { title: "General", options: Request::GENERAL_OPTIONS },
        Section { title: "The command", options: OPTIONS },
        Section { title: "Resources", options: Request::RESOURCE_OPTIONS },
        Section { title: "Choice of nodes", options: Request::NODE_OPTIONS },
        Section { title: "Queueing and labels", options: Request::JOB_OPTIONS },
        Section { title: "Waiting", options: Request::WAITING_OPTIONS },
        Section { title: "GPUs", options: Request::GPU_OPTIONS },
        Section { title: "Unsupported", options: Request::UNSUPPORTED_OPTIONS },
    ],
    operands: Operands::EndOptions,
    reads_variable: |name| name.starts_with("SALLOC_") || request::is_common_variable(name),
    misuse_status: MISUSE_STATUS,
};

type Entry = Opt<Request>;

#[rustfmt::skip]
const OPTIONS: &[Entry] = &[
    Entry::flag("--no-shell", "run nothing, and leave the allocation for `srun --jobid`",
        |r| r.own.no_shell = true),
    Entry::optional("-K --kill-command", "SIGNAL", "signal the command if the allocation is taken away",
        |r, v| set(&mut r.own.kill_signal, Some(match v {
            Some(name) => signal::parse(name.text()?)?,
            None if io::stdin().is_terminal() => libc::SIGHUP as u8,
            None => libc::SIGTERM as u8,
        }))).variables("SALLOC_KILL_CMD"),
    Entry::flag("--bell", "ring the terminal's bell when the allocation is granted",
        |r| r.own.bell = Some(true)).variables("SALLOC_BELL"),
    Entry::flag("--no-bell", "do not ring it, even after a long wait",
        |r| r.own.bell = Some(false)).variables("SALLOC_NO_BELL"),
];

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    run(arguments).map_err(request::with_chosen_status)
}

fn run(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let submit_line = request::submit_line(&arguments);
    let Parsed { options, operands } = GRAMMAR.parse_arguments(arguments)?;
    let words = request::command_words(operands)?;
    let layers = [&GRAMMAR.given_by_variables()[..], &options];
    let mut request = Request::read(&GRAMMAR, &layers, submit_line)?;
    let mut submission = match (request.own.no_shell, words.first()) {
        (true, None) => request.submission(JobKind::Unattended, "no-shell".into()),
        (true, Some(word)) => {
            return Err(Failure::new(format!("--no-shell runs no command; leave out {word}")));
        }
        (false, _) => request.submission(JobKind::Attended, "interactive".into()),
    };
    submission.spec.command =
        (!words.is_empty()).then(|| request::displayed(words.iter().map(|word| &word[..])));

    let client = request.connect()?;
    let signals = Signals::catch(&[libc::SIGCHLD])?;
    let asked = Instant::now();
    let Granted { waiting, job, cluster, .. } =
        request.allocate(&client, submission, &signals, |id| {
            request.inform(format!("Pending job allocation {id}"));
        })?;
    request.inform(format!("Granted job allocation {}", job.id));
    if request.own.bell.unwrap_or(asked.elapsed() > BELL_AFTER) && io::stderr().is_terminal() {
        let _ = io::stderr().write_all(b"\x07");
    }
    if request.own.no_shell {
        return Ok(0);
    }

    let mut session = Some(waiting.session);
    let ended = start(&request, &words, &job, &cluster, &client)
        .and_then(|child| Ok(attend(&request, child, &mut session, &signals)?));
    let exit = *ended.as_ref().unwrap_or(&Exit::Code(1));
    if session.is_some() {
        request.inform(format!("Relinquishing job allocation {}", job.id));
        queue::release(&client, job.id, exit);
    }
    match ended? {
        Exit::Code(code) => Ok(code),
        Exit::Signal(signal) => Err(Failure::new(format!("the command died of signal {signal}"))),
    }
}

fn start(
    request: &Request,
    words: &[Bytes],
    job: &Job,
    cluster: &str,
    client: &Client,
) -> Result<Child, Failure> {
    let mut environment = request.exported_variables();
    request.hand_down(&mut environment);
    environment.describe_allocation(job, cluster);
    environment.set_bytes(SOCKET_VARIABLE, client.socket().into());
    // After `drover salloc`, the command's `srun` would otherwise be missing, or Slurm's.
    if let Some(commands) = ClusterDir::around(client.socket()).map(|cluster| cluster.commands())
        && let Some(path) = environment.get("PATH")
        && !std::env::split_paths(OsStr::from_bytes(path)).any(|entry| entry == commands)
    {
        let path = [&Bytes::from(commands), &b":"[..], path].concat();
        environment.set_bytes("PATH", path.into());
    }
    let program = words.first().cloned().unwrap_or_else(users_shell);
    let directory = &request.spec.work_dir;
    Command::new(program.as_os_str())
        .args(words.iter().skip(1).map(Bytes::as_os_str))
        .env_clear()
        .envs(
            environment
                .iter()
                .map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value))),
        )
        .current_dir(directory.as_path())
        .spawn()
        .map_err(|error| Failure::new(format!("Unable to run {program} in {directory}: {error}")))
}

fn users_shell() -> Bytes {
    let of_account = || Some(uzers::get_user_by_uid(uzers::get_current_uid())?.shell().into());
    let chosen = std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).map(Bytes::from);
    chosen.or_else(of_account).unwrap_or_else(|| "/bin/sh".into())
}

/// Waits for the command. `session` is dropped if the allocation ends first.
fn attend(
    request: &Request,
    mut child: Child,
    session: &mut Option<Session>,
    signals: &Signals,
) -> io::Result<Exit> {
    let pid = child.id() as libc::pid_t;
    // SAFETY: `kill` takes no pointers, and the pid is the child's until it is waited for below.
    let send = |signal| unsafe { libc::kill(pid, signal) };
    loop {
        while let Some(signal) = signals.next() {
            // The terminal sends its signals to the command too.
            if !matches!(signal, libc::SIGCHLD | libc::SIGINT | libc::SIGQUIT) {
                send(signal);
            }
            if signal == libc::SIGHUP {
                return Ok(Exit::Signal(libc::SIGHUP as u8));
            }
        }
        if let Some(message) = session.as_mut().and_then(revocation) {
            report::note(message);
            *session = None;
            if let Some(signal) = request.own.kill_signal {
                send(signal.into());
            }
        }
        if let Some(status) = child.try_wait()? {
            let signal = status.signal().map(|signal| Exit::Signal(signal as u8));
            return Ok(signal.unwrap_or(Exit::Code(status.code().unwrap_or(1) as u8)));
        }
        let socket = session.as_ref().and_then(Session::descriptor);
        let readable = socket.map(|socket| (socket, PollFlags::IN));
        signals.wait(readable.as_slice(), session.as_ref().and_then(Session::retry_in))?;
    }
}

/// What to tell the user, if the allocation is over.
fn revocation(session: &mut Session) -> Option<String> {
    loop {
        let job = match session.advance() {
            Ok(Some(Reply::Job(job))) => job,
            Ok(Some(_)) => continue,
            Ok(None) => return None,
            Err(error) => return Some(format!("The allocation is lost: {error}")),
        };
        let Some(ending) = job.ending() else { continue };
        return Some(match &ending.outcome {
            Outcome::TimedOut => format!(
                "Job {} has exceeded its time limit and its allocation has been revoked.",
                job.id
            ),
            Outcome::Preempted { by } => {
                format!("Job allocation {} has been revoked: job {by} preempted it.", job.id)
            }
            Outcome::NodeFailed { node } => {
                format!("Job allocation {} has been revoked: node {node} failed.", job.id)
            }
            _ => format!("Job allocation {} has been revoked.", job.id),
        });
    }
}
