//! The one binary. Its name or first argument picks a Slurm or PBS command, a step's supervisor
//! or a native command. The first two are on every job's path, so nothing is set up before them.

mod checkpoints;
mod cli;
mod daemon;
mod doctor;
mod generate;
mod import;
mod local;
mod nest;
mod net;
mod operands;
mod output;
mod place;
mod replay;
mod site;
mod status;
mod store;
mod switch;
mod timeout;
mod watch;
mod web;
mod why;
mod words;

use std::env::ArgsOs;
use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitCode;

// The unwinder, linked in: loading it as a library would cost every command a tenth of its start.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "+whole-archive")]
unsafe extern "C" {}

fn main() -> ExitCode {
    drover_node::checkpoint::switch_to_jobs_program();
    abort_on_panic();
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    if let Some(status) = Path::new(&program).file_name().and_then(|name| run(name, &mut arguments))
    {
        return status;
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
    if first == drover_slurm::delegate::COMMAND {
        return drover_slurm::delegate::main();
    }
    if let Some(main) = drover_node::checkpoint::hidden_command(&first) {
        return main();
    }
    run(&first, &mut arguments).unwrap_or_else(cli::main)
}

/// Runs Slurm's or PBS's command of this name, if there is one.
fn run(name: &OsStr, arguments: &mut ArgsOs) -> Option<ExitCode> {
    let name = name.to_str()?;
    match drover_slurm::find(name) {
        Some(command) => Some(command.run(arguments.collect())),
        None => drover_pbs::find(name).map(|command| command.run(arguments.collect())),
    }
}

/// A daemon must not carry on with one of its threads or tasks gone.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
