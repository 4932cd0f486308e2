//! The one binary. Its name or first argument picks a Slurm command, a step's supervisor or a
//! native command. The first two are on every job's path, so nothing is set up before them.

mod checkpoints;
mod cli;
mod daemon;
mod doctor;
mod local;
mod net;
mod output;
mod site;
mod status;
mod switch;
mod why;

use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let slurm_command = |name: &OsStr| drover_slurm::find(name.to_str()?);
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    if let Some(command) = Path::new(&program).file_name().and_then(slurm_command) {
        return command.run(arguments.collect());
    }
    let first = arguments.next().unwrap_or_default();
    if first == drover_node::supervisor::COMMAND {
        return drover_node::supervisor::main();
    }
    if first == drover_node::pmi::pmix::COMMAND {
        return drover_node::pmi::pmix::main();
    }
    if first == drover_node::switch::keeper::COMMAND {
        return drover_node::switch::keeper::main();
    }
    if let Some(main) = drover_node::checkpoint::hidden_command(&first) {
        return main();
    }
    match slurm_command(&first) {
        Some(command) => command.run(arguments.collect()),
        None => cli::main(),
    }
}
