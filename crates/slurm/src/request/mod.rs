//! What `sbatch`, `srun` and `salloc` have in common: the options that describe a job, and the
//! way from them to a submission.

mod context;
mod export;
mod gpu_options;
mod job_options;
mod placement;
pub mod queue;
mod resource_options;
mod surroundings;
mod unsupported;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use drover_client::Client;
use drover_model::{Bytes, JobKind, JobSpec, NodeCount};
use drover_wire::call::Submission;

use crate::failure::Failure;
use crate::options::{Given, Grammar, Origin, Value, Word};
use crate::report;
use crate::values::{self, Invalid};

pub use context::check_size;
pub use export::Export;
pub use gpu_options::drop_inherited_counts;
pub use job_options::{array, licences, reservation, switch};
pub use surroundings::{open_named, submit_from_afar};

/// The status with which Slurm's submitting commands refuse an option.
pub const MISUSE_STATUS: u8 = 255;
/// How much of a command line is kept for display.
const DISPLAYED_BYTES: usize = 64 << 10;

const EXCLUSIVE: [[&str; 2]; 4] = [
    ["--mem", "--mem-per-cpu"],
    ["--mem", "--mem-per-gpu"],
    ["--mem-per-cpu", "--mem-per-gpu"],
    ["--cpus-per-gpu", "--cpus-per-task"],
];

/// The settings of a submitting command; `own` holds those that the others lack.
#[derive(Default)]
pub struct Request<Own> {
    pub own: Own,
    pub spec: JobSpec,
    pub hold: bool,
    pub quiet: bool,
    pub test_only: bool,
    /// Seconds to wait for resources before giving up.
    pub immediate: Option<u64>,
    pub export: Export,
    pub login_environment: bool,
    verbose: bool,
    clusters: Vec<String>,
    /// None passes on every resource limit.
    pub propagate: Option<Vec<u32>>,
    /// Each option's last use.
    given: Vec<Use>,
}

struct Use {
    name: &'static str,
    value: Option<Bytes>,
    origin: Origin,
}

impl<Own: Default + 'static> Request<Own> {
    /// Each of `layers` overrides those before it.
    pub fn read(
        grammar: &Grammar<Self>,
        layers: &[&[Given<Self>]],
        submit_line: Bytes,
    ) -> Result<Self, Failure> {
        let mut request = Self::default();
        for layer in layers {
            let typed = |name| {
                layer.iter().any(|given| given.option.name() == name && is_typed(given.origin))
            };
            if let Some([one, other]) =
                EXCLUSIVE.iter().find(|pair| pair.iter().all(|name| typed(*name)))
            {
                return Err(Failure::new(format!("{one} and {other} are mutually exclusive")));
            }
            grammar.apply(&mut request, layer)?;
            for Given { option, value, origin } in *layer {
                let name = option.name();
                request.given.retain(|earlier| earlier.name != name);
                request.given.push(Use { name, value: value.clone(), origin: *origin });
            }
        }
        if request.verbose {
            for Use { name, value, origin } in &request.given {
                let value = value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
                report::note(format!("{name}{value}{origin}"));
            }
        }
        let here = surroundings::current_directory().map_err(|error| {
            Failure::new(format!("cannot tell the current directory ({error}); cd to another"))
        })?;
        let spec = &mut request.spec;
        spec.work_dir = absolute(&here, spec.work_dir.as_path()).into();
        spec.submit_dir = here.into();
        spec.submit_host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        spec.submit_line = submit_line;
        request.settle_node_list()?;
        Ok(request)
    }
}

impl<Own> Request<Own> {
    /// Whether the user wrote this option, as opposed to inheriting it from a variable.
    pub fn is_typed(&self, name: &str) -> bool {
        self.find(name).is_some_and(|given| is_typed(given.origin))
    }

    fn find(&self, name: &str) -> Option<&Use> {
        self.given.iter().find(|given| given.name == name)
    }

    /// A line that `--quiet` turns off.
    pub fn inform(&self, message: impl std::fmt::Display) {
        if !self.quiet {
            report::note(message);
        }
    }

    pub fn names_cluster(&self) -> bool {
        !self.clusters.is_empty()
    }

    pub fn connect(&self) -> Result<Client, Failure> {
        let client = Client::discover()?;
        self.check_against(&client).map(|()| client)
    }

    /// The options that only the cluster can give a meaning.
    pub fn check_against(&self, client: &Client) -> Result<(), Failure> {
        if self.names_cluster() {
            let here = client.cluster()?.settings.cluster_name;
            if !self.clusters.iter().any(|name| *name == here || name == "all") {
                return Err(Failure::new(format!(
                    "--clusters={} is not supported: only this cluster, {here}, can be reached",
                    self.clusters.join(",")
                )));
            }
        }
        if let Some(bound) = self.spec.resources.switches {
            let tree = client.cluster()?.settings.switch_tree;
            if tree.switches.is_empty() {
                report::warning("--switches has no effect here: no switch tree is configured");
            } else if bound.wait > Some(tree.max_wait) {
                report::warning(format!("--switches waits at most {} seconds here", tree.max_wait));
            }
        }
        Ok(())
    }

    /// Every node needs a task, so more nodes than tasks become fewer.
    pub fn fit_nodes_to_tasks(&mut self) {
        let typed = self.is_typed("--nodes");
        let resources = &mut self.spec.resources;
        let (Some(nodes), Some(tasks)) = (resources.nodes, resources.tasks) else { return };
        if tasks < nodes.min && typed && !self.quiet {
            report::warning(format!(
                "can't run {tasks} processes on {} nodes, setting nnodes to {tasks}",
                nodes.min
            ));
        }
        resources.nodes = Some(NodeCount { min: nodes.min.min(tasks), max: nodes.max.min(tasks) });
    }

    /// `default_name` is for a job that was given none.
    pub fn submission(&mut self, kind: JobKind, default_name: Bytes) -> Submission {
        self.fit_nodes_to_tasks();
        let mut spec = JobSpec { kind, ..self.spec.clone() };
        if spec.name.is_empty() {
            spec.name = default_name;
        }
        let resources = &spec.resources;
        if self.is_typed("--gpu-bind")
            && !resources.gpus.wants_any()
            && resources.exclusive.is_none()
        {
            report::warning("--gpu-bind has no effect here: the job asks for no GPUs");
        }
        let immediate = self.gives_up_at_once();
        Submission { spec, array: None, hold: self.hold, payload: None, step: None, immediate }
    }

    /// Slurm takes `--immediate=1` for no wait at all.
    pub fn gives_up_at_once(&self) -> bool {
        self.immediate.is_some_and(|seconds| seconds <= 1)
    }
}

fn is_typed(origin: Origin) -> bool {
    !matches!(origin, Origin::Variable(_))
}

/// The variables of another command, or the job's own, that every submitting command also obeys.
pub fn is_common_variable(name: &str) -> bool {
    matches!(name, "SLURM_HINT" | "SLURM_CLUSTERS")
}

/// `path` as seen from `directory`, without `.` parts or a slash at the end.
pub fn absolute(directory: &Path, path: &Path) -> PathBuf {
    directory.join(path).components().collect()
}

pub fn submit_line(arguments: &[OsString]) -> Bytes {
    let arguments = arguments.iter().map(|argument| argument.as_bytes());
    displayed([report::command().as_bytes()].into_iter().chain(arguments))
}

/// Words joined by spaces, for people to read.
pub fn displayed<'a>(words: impl Iterator<Item = &'a [u8]>) -> Bytes {
    let mut line = words.collect::<Vec<_>>().join(&b' ');
    line.truncate(DISPLAYED_BYTES);
    line.into()
}

pub fn base_name(path: &Bytes) -> Bytes {
    path.as_path().file_name().map_or_else(|| path.clone(), Bytes::from)
}

/// The first file of this name in a directory of `PATH`.
pub fn find_on_path(name: &Bytes) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").filter(|_| !name.contains(&b'/'))?;
    std::env::split_paths(&path).map(|entry| entry.join(name.as_path())).find(|file| file.is_file())
}

/// The command and its arguments.
pub fn command_words(operands: Vec<Word>) -> Result<Vec<Bytes>, Failure> {
    if operands.first().is_some_and(|word| *word.text == *b":") {
        return Err(heterogeneous());
    }
    Ok(operands.into_iter().map(|word| word.text).collect())
}

pub fn heterogeneous() -> Failure {
    Failure::new(
        "heterogeneous jobs are not supported: submit each part as a job of its own, or use \
         `srun --multi-prog`",
    )
}

/// Reads a file that an option names, up to `limit` bytes.
pub fn read_limited(source: impl std::io::Read, limit: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut source.take(limit as u64 + 1), &mut bytes)?;
    if bytes.len() > limit {
        return Err(std::io::Error::other(format!("it is over the limit of {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// A count of tasks, CPUs or the like.
fn count(value: Value<'_>) -> Result<Option<u32>, Invalid> {
    let count = values::count(value.text()?);
    count.map(Some).map_err(|why| values::known("Invalid numeric value", why))
}

/// Lets the user tell Slurm's own failures from a program's, as `SLURM_EXIT_ERROR` is meant to.
pub fn with_chosen_status(failure: Failure) -> Failure {
    if failure.status != 1 { failure } else { status_from("SLURM_EXIT_ERROR", failure) }
}

fn status_from(variable: &str, failure: Failure) -> Failure {
    let chosen = std::env::var(variable).ok().and_then(|status| status.parse().ok());
    match chosen {
        Some(status @ 1..) => failure.with_status(status),
        _ => failure,
    }
}

/// Stores a parsed value: the body of most options.
pub fn set<T>(field: &mut T, value: T) -> Result<(), Invalid> {
    *field = value;
    Ok(())
}
