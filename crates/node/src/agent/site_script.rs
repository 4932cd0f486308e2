//! Running one of the site's scripts, as the agent's own user.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use drover_model::environment::Environment;
use drover_model::{Bytes, Escaped};
use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;

/// How much of the end of a script's output is kept, to find its last line in.
const KEPT_BYTES: usize = 512;

/// Kills the script and whatever it started, however the wait for it ends.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|leader| rustix::process::kill_process_group(leader, Signal::KILL));
    }
}

/// The error says how it failed, with the last line that it wrote.
pub async fn run(program: &Bytes, variables: &Environment, limit: Duration) -> Result<(), String> {
    let mut output = Vec::new();
    let failure = match tokio::time::timeout(limit, wait_for(program, variables, &mut output)).await
    {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => format!("ended with {status}"),
        Ok(Err(error)) => format!("could not be run: {error}"),
        Err(_) => format!("took more than {} seconds", limit.as_secs()),
    };
    Err(match output.trim_ascii().rsplit(|&byte| byte == b'\n').next() {
        None | Some([]) => format!("{program} {failure}"),
        Some(line) => format!("{program} {failure}: {}", Escaped(line)),
    })
}

async fn wait_for(
    program: &Bytes,
    variables: &Environment,
    output: &mut Vec<u8>,
) -> io::Result<ExitStatus> {
    let (reader, writer) = io::pipe()?;
    let mut reader = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
    let mut child = Command::new(program.as_path())
        .env_clear()
        .envs(
            variables
                .iter()
                .map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value))),
        )
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    let _group = Group(child.id().and_then(|pid| Pid::from_raw(pid as i32)));
    let mut chunk = [0; KEPT_BYTES];
    loop {
        tokio::select! {
            biased;
            Ok(count @ 1..) = reader.read(&mut chunk) => {
                output.extend_from_slice(&chunk[..count]);
                output.drain(..output.len().saturating_sub(KEPT_BYTES));
            }
            status = child.wait() => return status,
        }
    }
}
