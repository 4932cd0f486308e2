//! The options that only `qsub` has, and its whole table.

use std::path::{Path, PathBuf};

use drover_model::units::Invalid;
use drover_model::{ArraySpec, Bytes, CheckpointSpec, DEFAULT_MAX_RESTARTS, SaveMethod, Timestamp};
use drover_slurm::options::{Arity, Grammar, Opt, Section, Value};
use drover_slurm::report;
use drover_slurm::shared::{Syntax, absolute, array, set, words};
use drover_slurm::values::{count, signal, user};

use super::environment::{self, Variable};
use crate::Failure;

pub type Request = crate::request::Request<Submit>;

/// Seconds between saves for `-c c`, `-c w` and `-c periodic`, which name no interval.
const USUAL_INTERVAL: u64 = 3600;

#[derive(Default)]
pub struct Submit {
    pub queue: Option<String>,
    /// With the mark that comes before the index in its files' names.
    pub array: Option<(ArraySpec, char)>,
    pub hold: bool,
    pub interactive: bool,
    pub runs_command: bool,
    pub silent: bool,
    pub exports_all: bool,
    pub variables: Vec<Variable>,
    pub shell: Option<Bytes>,
    pub arguments: Vec<Bytes>,
    pub start_dir: Option<Bytes>,
    pub work_dir: Option<Bytes>,
    pub checkpoint: Option<CheckpointSpec>,
}

pub const GRAMMAR: Grammar<Request> = crate::grammar(
    "[OPTIONS] [SCRIPT | -- COMMAND [ARGUMENTS]]",
    "Queues a script, from stdin if none is named, and prints the job's id. Options may also stand \
     on #PBS lines before its first command; the command line overrides those.",
    &[
        Section { title: "The job", options: Request::OPTIONS },
        Section { title: "Submitting", options: OPTIONS },
    ],
);

type Entry = Opt<Request>;

#[rustfmt::skip]
const OPTIONS: &[Entry] = &[
    Entry::value("-q", "QUEUE", "run in this partition", |r, v| destination(r, v.text()?)),
    Entry::value("-J", "FIRST-LAST[:STEP][%MOST]", "an array, with files named as by OpenPBS",
        |r, v| set(&mut r.own.array, Some((array(v)?, '.')))),
    Entry::value("-t", "INDICES[%MOST]", "an array, with files named as by Torque",
        |r, v| set(&mut r.own.array, Some((array(v)?, '-')))),
    Entry::flag("-I", "run a shell on the job's first node, joined to this terminal",
        |r| r.own.interactive = true),
    Entry::flag("-x", "with -I, run the command that follows in place of a shell",
        |r| r.own.runs_command = true),
    Entry::flag("-h", "wait for `qrls`", |r| r.own.hold = true),
    Entry::flag("-n", "share no node with other jobs", |r| r.resources.set("naccesspolicy", "singlejob")),
    Entry::flag("-V", "pass on every variable", |r| r.own.exports_all = true),
    Entry::value("-v", "NAME[=VALUE],...", "pass on these variables",
        |r, v| environment::add_variables(&mut r.own.variables, v.0)),
    Entry::value("-d", "DIRECTORY", "start here, in place of the home directory",
        |r, v| set(&mut r.own.start_dir, Some(v.bytes()))),
    Entry::value("-w", "DIRECTORY", "the job's PBS_O_WORKDIR, and the place of its output",
        |r, v| set(&mut r.own.work_dir, Some(v.bytes()))),
    Entry::value("-S", "SHELL", "for a script with no #! line; your login shell by default",
        |r, v| set(&mut r.own.shell, Some(shell(v)?))),
    Entry::value("-F", "ARGUMENTS", "the script's arguments",
        |r, v| set(&mut r.own.arguments, words(v.0, Syntax::PbsDirective)?)),
    Entry::value("-c", "enabled|c=MINUTES|n", "save the job for qhold and at its walltime, and also that often",
        |r, v| set(&mut r.own.checkpoint, checkpoint(v)?)),
    // It decides which lines are directives, so it is looked for before any option is applied.
    Entry::value("-C", "PREFIX", "what marks a directive, in place of #PBS or $PBS_DPREFIX", |_, _| Ok(())),
    Entry::value("-u", "USER", "fail unless this is you", |_, v| yourself(v)),
    Entry::flag("-z", "do not print the job's id", |r| r.own.silent = true),
    Entry::advice("-f", Arity::Flag, "qsub never forks, and a job ends or is rerun when one of its nodes fails"),
    Entry::refused("-X", Arity::Flag, "X11 is not forwarded; use ssh -X to the job's node"),
    Entry::refused("-D", Arity::Required, "jobs do not change their root directory; use a container"),
    Entry::refused("-L", Arity::Required, "describe the job with -l nodes or -l select"),
    Entry::refused("-T", Arity::Required, "run a prologue from the script"),
];

impl Submit {
    /// `PBS_O_WORKDIR`, where relative output paths start too.
    pub fn submit_dir(&self, here: &Path) -> PathBuf {
        let named = self.work_dir.as_ref().or(self.start_dir.as_ref());
        named.map_or_else(|| here.to_owned(), |path| absolute(here, path.as_path()))
    }
}

impl Request {
    /// Refuses options that do not go together.
    pub(super) fn check(&self) -> Result<(), Failure> {
        let own = &self.own;
        let conflicts = [
            (own.interactive && own.array.is_some(), "an interactive job cannot be an array"),
            (own.interactive && own.checkpoint.is_some(), "-c cannot save an interactive job"),
            (own.runs_command && !own.interactive, "-x is for an interactive job; add -I"),
            (self.throttle.is_some() && own.array.is_none(), "max_run_subjobs needs -J or -t"),
            (
                own.checkpoint.is_some() && self.rerunnable == Some(false),
                "a job is rerun to resume from a checkpoint; drop -r n, or -c",
            ),
        ];
        if let Some((_, conflict)) = conflicts.into_iter().find(|&(holds, _)| holds) {
            return Err(Failure::misuse(conflict));
        }
        if own.interactive && self.outputs.are_named() {
            report::warning("-o, -e and -j have no effect with -I: the output comes here");
        }
        Ok(())
    }
}

fn destination(request: &mut Request, text: &str) -> Result<(), Invalid> {
    let (queue, server) = text.split_once('@').unwrap_or((text, ""));
    request.servers.extend((!server.is_empty()).then(|| server.to_owned()));
    set(&mut request.own.queue, (!queue.is_empty()).then(|| queue.to_owned()))
}

fn shell(value: Value<'_>) -> Result<Bytes, Invalid> {
    match value.text()? {
        path if path.starts_with('/') && !path.contains(['@', ',', '\n']) => Ok(path.into()),
        _ => Err("write one full path, such as /bin/bash".into()),
    }
}

fn yourself(value: Value<'_>) -> Result<(), Invalid> {
    for name in value.list()?.filter_map(|entry| entry.split('@').next()) {
        if user::uid(name)? != rustix::process::geteuid().as_raw() {
            return Err("a job runs as the user who submits it; run qsub as that user".into());
        }
    }
    Ok(())
}

/// OpenPBS's letters, Torque's words, and `signal=` for a program that saves itself.
fn checkpoint(value: Value<'_>) -> Result<Option<CheckpointSpec>, Invalid> {
    let mut spec = CheckpointSpec {
        method: SaveMethod::Transparent,
        interval: None,
        max_restarts: DEFAULT_MAX_RESTARTS,
        series: Timestamp::default(),
    };
    let text = value.lowercase()?;
    if let "n" | "none" | "u" = text.as_str() {
        return Ok(None);
    }
    for word in text.split(',').map(str::trim) {
        match word.split_once('=').unwrap_or((word, "")) {
            ("enabled" | "s" | "shutdown", "") => {}
            ("c" | "w" | "periodic", "") => spec.interval = spec.interval.or(Some(USUAL_INTERVAL)),
            ("c" | "w" | "interval", minutes) => {
                spec.interval = Some(u64::from(count(minutes)?) * 60)
            }
            ("signal", name) => {
                spec.method = SaveMethod::Signal { signal: signal::parse(name)?, batch_only: false }
            }
            ("dir" | "depth", _) => {
                return Err(format!("{word} is not supported: the cluster keeps the images").into());
            }
            _ => return Err("write none, enabled, c=MINUTES or signal=SIGNAL".into()),
        }
    }
    Ok(Some(spec))
}
