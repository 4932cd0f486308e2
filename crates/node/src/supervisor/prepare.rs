//! What a task does before its program, when that takes more than system calls.
//!
//! All of this runs in the task's own process, after a real fork: as the user, inside the
//! container, where it can take as long as it likes and still be cancelled.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};

use drover_model::environment::Environment;
use drover_model::{Bytes, IndexSet};
use uzers::os::unix::UserExt;

use super::protocol::Assignment;
use super::spawn::{Entries, Image, Reporter, Stage};
use super::variables;

/// A login script may print anything, so the variables come between two of these.
const FENCE: &str = "DROVER-LOGIN-ENVIRONMENT";
/// What describes the login shell itself, and not the user's settings.
const SHELL_STATE: [&str; 3] = ["_", "SHLVL", "OLDPWD"];

pub fn is_needed(assignment: &Assignment) -> bool {
    let launch = &assignment.launch;
    launch.payload.context.login_environment
        || launch.job.own_checkpoint_dir().is_some()
        || launch.step.spec.task_prolog.is_some()
        || assignment.gpus.first().is_some_and(|gpus| gpus.report.is_some())
        || launch.step.spec.cpu_bind.as_ref().is_some_and(|bind| bind.verbose)
}

pub fn and_execute(
    assignment: &Assignment,
    (rank, local): (u32, usize),
    words: &[Bytes],
    reporter: Reporter,
) -> ! {
    let launch = &assignment.launch;
    let login = match launch.payload.context.login_environment {
        true => login_environment(launch.job.owner.uid),
        false => Ok(Environment::default()),
    };
    let login = login.unwrap_or_else(|detail| reporter.fail(Stage::LoginShell, detail));
    let mut environment = variables::of_part(login, assignment);
    environment.set_all(variables::of_task(assignment, rank, local).iter());
    environment.set("SLURM_TASK_PID", std::process::id());
    if launch.step.spec.cpu_bind.as_ref().is_some_and(|bind| bind.verbose) {
        report_binding(assignment, rank, local);
    }
    if let Some(line) = assignment.gpus.get(local).and_then(|gpus| gpus.report.as_ref()) {
        let _ = io::stderr().write_all(line.as_bytes());
    }
    if let Some(directory) = launch.job.own_checkpoint_dir() {
        std::fs::create_dir_all(directory.as_path())
            .unwrap_or_else(|error| reporter.fail(Stage::CheckpointDir, error_number(error)));
    }
    if let Some(prolog) = &launch.step.spec.task_prolog {
        run_prolog(prolog, &mut environment)
            .unwrap_or_else(|detail| reporter.fail(Stage::Prolog, detail));
    }
    environment.remove("SLURM_TASK_PID");
    let error = match Image::new(words, &Entries::new(&environment), &Environment::default()) {
        Ok(image) => image.execute().raw_os_error(),
        Err(error) => error_number(error),
    };
    reporter.fail(Stage::Program, error)
}

fn error_number(error: io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EINVAL)
}

fn negated_status(status: ExitStatus) -> i32 {
    -status.code().or(status.signal().map(|signal| signal + 128)).unwrap_or(1)
}

/// A user with no account on the node, or whose shell lets nobody log in, gets only the basics.
fn login_environment(uid: u32) -> Result<Environment, i32> {
    let mut environment = Environment::default();
    let Some(account) = uzers::get_user_by_uid(uid) else { return Ok(environment) };
    let shell = Some(account.shell()).filter(|shell| shell.is_absolute());
    let shell = shell.unwrap_or("/bin/sh".as_ref());
    environment.set_bytes("HOME", account.home_dir().into());
    environment.set_bytes("SHELL", shell.into());
    environment.set_bytes("USER", account.name().into());
    environment.set_bytes("LOGNAME", account.name().into());
    environment.set("PATH", "/usr/local/bin:/usr/bin:/bin");

    // A leading dash makes any shell a login shell; csh takes no `-l` beside `-c`.
    let mut name = OsStr::new("-").to_owned();
    name.push(shell.file_name().unwrap_or_default());
    let fence = format!(r"/usr/bin/printf '\000{FENCE}\000'");
    let mut command = command_in(shell.as_os_str(), &environment);
    command.arg0(name).arg("-c").arg(format!("{fence}; /usr/bin/env -0; {fence}"));
    if account.home_dir().is_dir() {
        command.current_dir(account.home_dir());
    }
    let mut shell = command.stderr(Stdio::null()).spawn().map_err(error_number)?;
    // Not to the end of the pipe, which an agent that the profile started may hold open.
    let output = shell.stdout.take().into_iter().flat_map(|pipe| BufReader::new(pipe).split(0));
    let is_entry = |entry: &Vec<u8>| entry != FENCE.as_bytes();
    let entries = output.map_while(Result::ok).skip_while(is_entry).skip(1).take_while(is_entry);
    environment.extend(&entries.map(Bytes).collect::<Vec<_>>());
    shell.wait().map_err(error_number)?;
    SHELL_STATE.into_iter().for_each(|name| environment.remove(name));
    Ok(environment)
}

fn command_in(program: &OsStr, environment: &Environment) -> Command {
    let mut command = Command::new(program);
    let variables =
        environment.iter().map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value)));
    command.env_clear().envs(variables).stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

/// Its output may `export NAME=value`, `unset NAME`, or `print` a line to the task's output.
fn run_prolog(prolog: &Bytes, environment: &mut Environment) -> Result<(), i32> {
    let mut command = command_in(prolog.as_os_str(), environment);
    let output = command.stderr(Stdio::inherit()).output().map_err(error_number)?;
    for line in output.stdout.split(|&byte| byte == b'\n') {
        let line = line.strip_suffix(b"\r").unwrap_or(line).trim_ascii_start();
        if let Some(entry) = line.strip_prefix(b"export ") {
            environment.extend(&[entry.trim_ascii_start().into()]);
        } else if let Some(name) = line.strip_prefix(b"unset ") {
            environment.remove(name.trim_ascii());
        } else if let Some(text) = line.strip_prefix(b"print ") {
            let _ = io::stdout().write_all(&[text, b"\n"].concat());
        }
    }
    if output.status.success() { Ok(()) } else { Err(negated_status(output.status)) }
}

fn report_binding(assignment: &Assignment, rank: u32, local: usize) {
    let launch = &assignment.launch;
    let Some(part) = launch.step.parts.get(launch.node_id as usize) else { return };
    let Ok(allowed) = rustix::thread::sched_getaffinity(None) else { return };
    let cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let mask = variables::hexadecimal_mask(&cpus.map(|cpu| cpu as u32).collect::<IndexSet>());
    let (kind, set) = if assignment.bindings.is_empty() { ("NONE", "") } else { ("MASK", " set") };
    let (node, pid) = (&part.node, std::process::id());
    let line =
        format!("cpu-bind={kind} - {node}, task {rank:2} {local:2} [{pid}]: mask {mask}{set}\n");
    let _ = io::stderr().write_all(line.as_bytes());
}
