//! PBS's commands, in the dialects of Torque and OpenPBS at once.
//!
//! They call the controller as Slurm's do. From that front end they take only machinery: option
//! tables, the reading of text files, and the terminal of an interactive job.

mod attributes;
mod control;
mod failure;
mod job_id;
pub mod parsers;
pub mod pbs_config;
mod pbsdsh;
mod pbsnodes;
mod qalter;
mod qstat;
mod qsub;
mod request;
mod server;
mod table;
mod values;

use std::ffi::OsString;
use std::process::ExitCode;

use drover_slurm::options::{Documented, Grammar, Section};
use drover_slurm::report;

pub use failure::Failure;

/// The release of OpenPBS whose output the commands follow.
const VERSION_LINE: &str = "pbs_version = 23.06.06";

pub struct Command {
    pub name: &'static str,
    /// Gives the exit status.
    main: fn(Vec<OsString>) -> Result<u8, Failure>,
    pub options: &'static dyn Documented,
}

pub const COMMANDS: &[Command] = &[
    Command { name: "qsub", main: qsub::main, options: &qsub::GRAMMAR },
    Command { name: "qstat", main: qstat::main, options: &qstat::GRAMMAR },
    Command { name: "qdel", main: control::qdel, options: &control::QDEL },
    Command { name: "qhold", main: control::qhold, options: &control::QHOLD },
    Command { name: "qrls", main: control::qrls, options: &control::QRLS },
    Command { name: "qsig", main: control::qsig, options: &control::QSIG },
    Command { name: "qalter", main: qalter::main, options: &qalter::GRAMMAR },
    Command { name: "pbsnodes", main: pbsnodes::main, options: &pbsnodes::GRAMMAR },
    Command { name: "pbsdsh", main: pbsdsh::main, options: &pbsdsh::GRAMMAR },
    Command { name: "pbs-config", main: pbs_config::main, options: &pbs_config::GRAMMAR },
];

pub fn find(name: &str) -> Option<&'static Command> {
    COMMANDS.iter().find(|command| command.name == name)
}

impl Command {
    /// `arguments` leave out the command's own name.
    pub fn run(&self, arguments: Vec<OsString>) -> ExitCode {
        report::speak_for(VERSION_LINE, self.name);
        ExitCode::from((self.main)(arguments).unwrap_or_else(|failure| failure.report()))
    }
}

const fn grammar<S>(
    synopsis: &'static str,
    about: &'static str,
    sections: &'static [Section<S>],
) -> Grammar<S> {
    Grammar { misuse_status: failure::MISUSE_STATUS, ..Grammar::new(synopsis, about, sections) }
}
