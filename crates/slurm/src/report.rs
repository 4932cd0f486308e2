//! Lines for stderr, under the command's name.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use drover_model::Escaped;

static COMMAND: OnceLock<&str> = OnceLock::new();
static RELEASE: OnceLock<&str> = OnceLock::new();

pub(crate) fn speak_as(command: &'static str) {
    let _ = COMMAND.set(command);
}

/// For a command that is not Slurm's. `release` is what `--version` claims.
pub fn speak_for(release: &'static str, command: &'static str) {
    let _ = RELEASE.set(release);
    speak_as(command);
}

pub(crate) fn release() -> String {
    RELEASE.get().map_or_else(|| format!("slurm {}", crate::SLURM_VERSION), |&other| other.into())
}

pub fn command() -> &'static str {
    COMMAND.get().copied().unwrap_or("drover")
}

/// `sbatch: MESSAGE`, always as one line.
pub fn line(message: impl Display) -> String {
    format!("{}: {}\n", command(), Escaped(message.to_string().as_bytes()))
}

pub fn note(message: impl Display) {
    // One write keeps the line whole among other processes' output, and if stderr is closed there
    // is nobody left to tell.
    let _ = io::stderr().write_all(line(message).as_bytes());
}

pub fn warning(message: impl Display) {
    note(format_args!("warning: {message}"));
}

pub fn error(message: impl Display) {
    note(format_args!("error: {message}"));
}
