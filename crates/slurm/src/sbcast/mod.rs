//! `sbcast`: copies a file to the nodes of a job.
//!
//! The copy is a step that has no number, whose tasks read the file as their input. So it travels
//! down the same tree as any input, survives the same restarts, and is written as the job's owner.

mod receive;
mod send;

use std::ffi::OsString;

use drover_client::Client;
use drover_model::{NodeName, hostlist};

use crate::failure::Failure;
use crate::options::Arity::{Flag, Optional, Required};
use crate::options::{Grammar, Opt, Section};
use crate::report;
use crate::request::set;
use crate::selection::Target;
use crate::signals::Signals;
pub use receive::RECEIVER;
pub use send::{Manner, Transfer, nodes_of, open};

/// Slurm's status for a job or a file that cannot be found.
const LOOKUP_STATUS: u8 = 255;
pub const NO_LIBRARIES: &str =
    "libraries are not copied; copy each with sbcast, or link statically";
pub const NO_COMPRESSION: &str = "files are sent as they are";

#[derive(Default)]
pub(crate) struct Settings {
    target: Option<Target>,
    nodes: Vec<NodeName>,
    manner: Manner,
    verbose: bool,
}

type O = Opt<Settings>;

pub(crate) const GRAMMAR: Grammar<Settings> = Grammar::new(
    "[OPTIONS] SOURCE DESTINATION",
    "Copies a file to each node of a job. A copy appears whole or not at all.",
    &[Section { title: "Options", options: OPTIONS }],
);

#[rustfmt::skip]
const OPTIONS: &[O] = &[
    O::value("-j --jobid", "JOB[.STEP]", "copy to the nodes of this job or step",
        |s, v| set(&mut s.target, Some(v.text()?.parse()?))).variables("SLURM_JOBID SLURM_JOB_ID"),
    O::value("-w --nodelist", "HOSTS", "copy only to these of the job's nodes", |s, v| set(&mut s.nodes, v.hosts()?)),
    O::flag("-f --force", "replace a file that is there", |s| s.manner.replace = true).variables("SBCAST_FORCE"),
    O::flag("-p --preserve", "keep the file's times, as well as its mode", |s| s.manner.keep_times = true)
        .variables("SBCAST_PRESERVE"),
    O::flag("-v --verbose", "say what was copied where", |s| s.verbose = true),
    O::advice("-C --compress", Optional, NO_COMPRESSION).variables("SBCAST_COMPRESS"),
    O::advice("-F --fanout --treewidth", Required, "the nodes pass a file on themselves")
        .variables("SBCAST_FANOUT SBCAST_TREE_WIDTH"),
    O::advice("-s --size", Required, "a file is sent as a stream").variables("SBCAST_SIZE"),
    O::advice("-t --timeout", Required, "sbcast waits for as long as its job lives").variables("SBCAST_TIMEOUT"),
    O::refused("--send-libs", Optional, NO_LIBRARIES).variables("SBCAST_SEND_LIBS"),
    O::refused("--exclude", Required, NO_LIBRARIES).variables("SBCAST_EXCLUDE"),
    O::refused("-Z --no-allocation", Flag, "every copy needs a job"),
];

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    let operands = GRAMMAR.read(&mut settings, arguments)?;
    let [source, destination] = &operands[..] else {
        return Err(GRAMMAR.misuse(format!("Need two file names, have {} names", operands.len())));
    };
    let Some(target) = settings.target else {
        return Err(Failure::new(
            "Need a job id to run this command; run it in a job, or give --jobid",
        ));
    };
    if destination.ends_with(b"/") {
        return Err(Failure::new("Target filename cannot be a directory; add the file's name"));
    }
    let source_file = send::open(source).map_err(|failure| failure.with_status(LOOKUP_STATUS))?;
    let destination = std::path::absolute(destination.as_path())
        .map_err(|error| Failure::new(format!("cannot copy to `{destination}`: {error}")))?;

    let client = Client::discover()?;
    let entry = target.find_one(&client).map_err(|failure| {
        failure.during(format!("Slurm job {} lookup error", target.job)).with_status(LOOKUP_STATUS)
    })?;
    let nodes = match entry.steps.first() {
        _ if !settings.nodes.is_empty() => settings.nodes,
        Some(step) if target.step.is_some() => step.nodes().cloned().collect(),
        _ => nodes_of(&entry.job),
    };
    let done =
        format!("copied {source} to {} on {}", destination.display(), hostlist::compress(&nodes));
    let transfer = Transfer { source: source_file, destination, nodes, manner: settings.manner };
    transfer.run(&client, &entry.job, &Signals::catch(&[])?)?;
    if settings.verbose {
        report::note(done);
    }
    Ok(0)
}
