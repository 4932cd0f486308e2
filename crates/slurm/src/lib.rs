//! Slurm's commands: option tables in, Slurm's text out.

pub mod failure;
pub mod options;
pub mod parsers;
pub mod report;
mod request;
mod salloc;
mod sattach;
mod sbatch;
mod sbcast;
pub mod shared;
mod signals;
mod srun;
mod text_file;
pub mod values;

mod lookup;
mod output;
mod records;
mod report_style;
mod sacct;
mod sacctmgr;
mod sampling;
mod scancel;
mod scontrol;
mod sdiag;
mod seff;
mod selection;
mod sinfo;
mod sprio;
mod squeue;
mod sreport;
mod sshare;
mod sstat;
mod view;

use std::ffi::OsString;
use std::process::ExitCode;

use failure::Failure;
use options::Documented;
pub use sbatch::delegate;
use sbcast::RECEIVER;

/// The release of Slurm whose behaviour the commands follow. Tools choose their flags by it.
pub const SLURM_VERSION: &str = "25.05.0";

pub struct Command {
    pub name: &'static str,
    /// Gives the exit status.
    main: fn(Vec<OsString>) -> Result<u8, Failure>,
    pub options: &'static dyn Documented,
}

pub const COMMANDS: &[Command] = &[
    Command { name: "sbatch", main: sbatch::main, options: &sbatch::GRAMMAR },
    Command { name: "srun", main: srun::main, options: &srun::GRAMMAR },
    Command { name: "salloc", main: salloc::main, options: &salloc::GRAMMAR },
    Command { name: "sacct", main: sacct::main, options: &sacct::GRAMMAR },
    Command { name: "sacctmgr", main: sacctmgr::main, options: &sacctmgr::GRAMMAR },
    Command { name: "sattach", main: sattach::main, options: &sattach::GRAMMAR },
    Command { name: "sbcast", main: sbcast::main, options: &sbcast::GRAMMAR },
    Command { name: "scancel", main: scancel::main, options: &scancel::GRAMMAR },
    Command { name: "scontrol", main: scontrol::main, options: &scontrol::GRAMMAR },
    Command { name: "sdiag", main: sdiag::main, options: &sdiag::GRAMMAR },
    Command { name: "seff", main: seff::main, options: &seff::GRAMMAR },
    Command { name: "sinfo", main: sinfo::main, options: &sinfo::GRAMMAR },
    Command { name: "sprio", main: sprio::main, options: &sprio::GRAMMAR },
    Command { name: "squeue", main: squeue::main, options: &squeue::GRAMMAR },
    Command { name: "sreport", main: sreport::main, options: &sreport::GRAMMAR },
    Command { name: "sshare", main: sshare::main, options: &sshare::GRAMMAR },
    Command { name: "sstat", main: sstat::main, options: &sstat::GRAMMAR },
];

pub fn find(name: &str) -> Option<&'static Command> {
    COMMANDS.iter().chain([&RECEIVER]).find(|command| command.name == name)
}

impl Command {
    /// `arguments` leave out the command's own name.
    pub fn run(&self, arguments: Vec<OsString>) -> ExitCode {
        report::speak_as(self.name);
        ExitCode::from((self.main)(arguments).unwrap_or_else(|failure| failure.report()))
    }
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
