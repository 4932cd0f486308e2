//! A command that cannot hang a test or outlive it.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

pub struct Running {
    description: String,
    /// Of the command's process group too. None once it has been waited for.
    pid: Option<Pid>,
    output: Receiver<Output>,
}

#[derive(Debug)]
pub struct Ran {
    pub description: String,
    /// As a shell would have it in `$?`.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let description = command.get_args().last().unwrap_or_default().display().to_string();
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(0).spawn().unwrap();
        let pid = Some(Pid::from_child(&child));
        let (sender, output) = mpsc::channel();
        std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
        Self { description, pid, output }
    }

    /// Waits for its exit, and for everything that holds its output to let go.
    #[track_caller]
    pub fn wait(self) -> Ran {
        self.wait_for(super::DEADLINE)
    }

    #[track_caller]
    pub fn wait_for(mut self, deadline: Duration) -> Ran {
        let description = self.description.clone();
        let Ok(output) = self.output.recv_timeout(deadline) else {
            self.kill();
            let so_far = self.output.recv_timeout(Duration::from_secs(5)).ok();
            panic!("gave up waiting for `{description}`: {so_far:?}");
        };
        self.pid = None;
        Ran {
            description,
            status: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    fn kill(&mut self) {
        if let Some(pid) = self.pid.take() {
            let _ = kill_process_group(pid, Signal::KILL);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.output.try_recv().is_err() {
            self.kill();
        }
    }
}

impl Ran {
    /// The output, without its last line end, of a command that must have succeeded.
    #[track_caller]
    pub fn succeeded(self) -> String {
        let Self { description, status, stdout, stderr } = self;
        assert!(status == 0, "`{description}` exited with {status}:\n{stdout}{stderr}");
        stdout.strip_suffix('\n').unwrap_or(&stdout).to_owned()
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeded()).unwrap()
    }

    /// The command must have failed, without a panic, and said this on stderr.
    #[track_caller]
    pub fn failed_saying(self, phrase: &str) {
        let is_refusal = self.status != 0 && !self.stderr.contains("panicked");
        assert!(is_refusal && self.stderr.contains(phrase), "expected {phrase:?}: {self:#?}");
    }
}
