//! A launcher that is a program, and passes its standard input on to keepers.
//!
//! That input carries the briefing and, later, the request to end. It closes when the nest dies.
//! Output goes to a file, so that the program outlives the nest for as long as its keepers need.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use drover_model::Exit;
use rustix::process::Signal;

use crate::local::files;
use crate::nest::process;
use crate::output::shown;
use crate::timeout::within;

pub struct Piped {
    child: Child,
    pub log: PathBuf,
}

impl Piped {
    pub fn start(mut command: Command, briefing: &str, log: &Path) -> Result<Self> {
        let output = files::open_private(log)?;
        // In a group of its own, Ctrl-C in the user's shell does not reach it.
        command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output).process_group(0);
        let child = command.spawn();
        let child = child
            .with_context(|| format!("cannot run {}", shown(command.get_program().as_ref())))?;
        let mut piped = Self { child, log: log.to_owned() };
        piped.say(briefing);
        Ok(piped)
    }

    /// A program that does not listen has failed, which its exit tells.
    fn say(&mut self, line: &str) {
        if let Some(input) = &mut self.child.stdin {
            let _ = input.write_all(format!("{line}\n").as_bytes());
        }
    }

    pub fn ask_to_end(&mut self) {
        self.say("end");
    }

    pub fn signal(&mut self, signal: Signal) {
        process::signal(&mut self.child, signal);
    }

    pub fn exit(&mut self) -> Option<Exit> {
        self.child.try_wait().ok()?.map(process::exit_of)
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        within(process::KILL_TIME, || self.exit().is_some());
    }
}
