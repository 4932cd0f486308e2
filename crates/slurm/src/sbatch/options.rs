//! The options that only `sbatch` has, and its whole table.

use drover_model::environment::Environment;
use drover_model::{ArraySpec, Bytes, limits};

use crate::options::{Arity, Grammar, Operands, Opt, Section, Value};
use crate::request::{self, MISUSE_STATUS, set};
use crate::values::{self, Invalid};

pub type Request = request::Request<Batch>;

#[derive(Default)]
pub struct Batch {
    pub array: Option<ArraySpec>,
    pub checkpoint: super::checkpoint::Wishes,
    pub parsable: bool,
    pub wait: bool,
    /// The lists of every `#PBS -v` so far.
    pub pbs_exports: Bytes,
    pub umask: Option<u32>,
    /// Takes the place of this process's variables.
    pub export_file: Option<Environment>,
}

pub const GRAMMAR: Grammar<Request> = Grammar {
    synopsis: "[OPTIONS] [SCRIPT [ARGUMENTS]]",
    about: "Queues a script, from stdin if none is named. Options may also stand on #SBATCH lines \
            before its first command; variables override those, and the command line overrides both.",
    sections: &[
        Section { title: "General", options: Request::GENERAL_OPTIONS },
        Section { title: "Batch jobs", options: OPTIONS },
        Section { title: "Checkpoints", options: super::checkpoint::OPTIONS },
        Section { title: "Resources", options: Request::RESOURCE_OPTIONS },
        Section { title: "Choice of nodes", options: Request::NODE_OPTIONS },
        Section { title: "Queueing and labels", options: Request::JOB_OPTIONS },
        Section { title: "Launch", options: Request::LAUNCH_OPTIONS },
        Section { title: "GPUs", options: Request::GPU_OPTIONS },
        Section { title: "Unsupported", options: Request::UNSUPPORTED_OPTIONS },
    ],
    operands: Operands::EndOptions,
    reads_variable: |name| name.starts_with("SBATCH_") || request::is_common_variable(name),
    misuse_status: MISUSE_STATUS,
};

type Entry = Opt<Request>;

#[rustfmt::skip]
const OPTIONS: &[Entry] = &[
    Entry::value("-o --output", "PATTERN", "the file for stdout; slurm-%j.out by default",
        |r, v| set(&mut r.spec.stdout, file(v))).variables("SBATCH_OUTPUT"),
    Entry::value("-e --error", "PATTERN", "the file for stderr; the output file by default",
        |r, v| set(&mut r.spec.stderr, file(v))).variables("SBATCH_ERROR"),
    Entry::value("-i --input", "PATTERN", "the file for stdin",
        |r, v| set(&mut r.spec.stdin, file(v))).variables("SBATCH_INPUT"),
    Entry::value("-a --array", "INDICES[%MOST]", "run once for each index: 1-100, 0-20:4, 1,5,9",
        |r, v| set(&mut r.own.array, Some(request::array(v)?))).variables("SBATCH_ARRAY_INX"),
    // It decides which script is read, so it is looked for before any option is applied.
    Entry::value("--wrap", "COMMAND", "run this shell command in place of a script", |_, _| Ok(())),
    Entry::flag("--parsable", "print only the job's id", |r| r.own.parsable = true),
    Entry::flag("-W --wait", "return when the job has ended, with its exit status",
        |r| r.own.wait = true).variables("SBATCH_WAIT"),
    Entry::flag("--requeue", "let the job be run again, as it is by default",
        |r| r.spec.requeue = Some(true)).variables("SBATCH_REQUEUE"),
    Entry::flag("--no-requeue", "never run the job again",
        |r| r.spec.requeue = Some(false)).variables("SBATCH_NO_REQUEUE"),
    Entry::value("--kill-on-invalid-dep", "yes|no", "cancel the job if its dependency can never be met",
        |r, v| set(&mut r.spec.cancel_if_dependency_fails, values::yes_or_no(v.text()?)?)),
    Entry::value("--export-file", "FILE|FD", "take the variables from here: NAME=VALUE, each ended by NUL",
        |r, v| set(&mut r.own.export_file, Some(variables_in(v)?))),
    Entry::optional("--get-user-env", "yes|no", "start from the variables of a fresh login on the node",
        |r, v| set(&mut r.login_environment, login_mode(v)?)).variables("SBATCH_GET_USER_ENV"),
    // It decides which directives are read, so it too is looked for beforehand.
    Entry::flag("--ignore-pbs", "pass over the script's #PBS lines", |_| {}).variables("SBATCH_IGNORE_PBS"),
    Entry::refused("--batch", Arity::Required, "the script runs on the first node; use --constraint")
        .variables("SBATCH_BATCH"),
    Entry::refused("--workdir", Arity::Required, "it is now called --chdir"),
];

pub fn file(value: Value<'_>) -> Option<Bytes> {
    match value.0 {
        [] => None,
        name if name.eq_ignore_ascii_case(b"none") => Some("/dev/null".into()),
        _ => Some(value.bytes()),
    }
}

/// Older releases of Slurm took a timeout and a mode here, as in `10L`, and scripts still give them.
fn login_mode(value: Option<Value<'_>>) -> Result<bool, Invalid> {
    let mode = value.map(Value::lowercase).transpose()?.unwrap_or_default();
    match mode.trim_start_matches(|digit: char| digit.is_ascii_digit()) {
        "" | "l" | "s" => Ok(true),
        word => values::yes_or_no(word).map_err(|_| "write --get-user-env with no value".into()),
    }
}

fn variables_in(source: Value<'_>) -> Result<Environment, Invalid> {
    let path = match source.number::<u32>() {
        Ok(descriptor) => format!("/dev/fd/{descriptor}").into(),
        Err(_) => source.bytes(),
    };
    let bytes =
        request::read_limited(request::open_named(path.as_path())?, limits::ENVIRONMENT_BYTES)?;
    let entries = bytes.split(|&byte| byte == 0).filter(|entry| !entry.trim_ascii().is_empty());
    let entries: Vec<Bytes> = entries.map(Bytes::from).collect();
    match entries.iter().position(|entry| !entry.contains(&b'=')) {
        Some(index) => Err(format!("entry {} of the file is not NAME=VALUE", index + 1).into()),
        None => Ok(Environment::from_entries(&entries)),
    }
}
