//! Where a step's input and output go.
//!
//! A file that each task or node has to itself is opened on the node. Any other is opened here,
//! since several nodes would race to truncate it.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;

use drover_client::Readers;
use drover_model::file_pattern::{self, Place};
use drover_model::{Bytes, Input, Job, Output, Stdio, Step};

use super::options::Request;
use super::terminal;
use crate::failure::Failure;
use crate::report;

const NULL_DEVICE: &str = "/dev/null";

pub struct Routing {
    /// What the nodes are told.
    pub stdio: Stdio,
    /// The patterns of the files that are opened here.
    input: Option<Bytes>,
    output: Option<Bytes>,
    error: Option<Bytes>,
}

/// This command's ends of the step's streams.
pub struct Ends {
    pub input: Option<File>,
    pub readers: Readers,
    pub output: File,
    pub error: File,
}

/// What `--input`, `--output` or `--error` names.
#[derive(Clone, PartialEq)]
enum Target {
    Nowhere,
    /// This command's own stream, for one rank or all.
    Standard(Option<u32>),
    FileHere(Bytes),
    FileOnNode(Bytes),
}

impl Target {
    /// A number is a rank if the step may have one so high, and otherwise a file's name.
    fn of(text: &Bytes, tasks: Option<u32>) -> Self {
        let rank = str::from_utf8(text).ok().and_then(|digits| digits.parse().ok());
        match &text.to_ascii_lowercase()[..] {
            b"" | b"all" | b"-" => Self::Standard(None),
            b"none" => Self::Nowhere,
            _ if **text == *NULL_DEVICE.as_bytes() => Self::Nowhere,
            _ if rank.is_some_and(|rank| tasks.is_none_or(|tasks| rank < tasks)) => {
                Self::Standard(rank)
            }
            _ if file_pattern::varies_within_step(text) => Self::FileOnNode(text.clone()),
            _ => Self::FileHere(text.clone()),
        }
    }

    fn output(&self) -> Output {
        match self {
            Self::Nowhere => Output::Null,
            Self::Standard(rank) => Output::Client { rank: *rank },
            Self::FileHere(_) => Output::Client { rank: None },
            Self::FileOnNode(pattern) => Output::File(pattern.clone()),
        }
    }

    fn file_here(self) -> Option<Bytes> {
        if let Self::FileHere(pattern) = self { Some(pattern) } else { None }
    }
}

impl Routing {
    pub fn of(request: &Request) -> Result<Self, Failure> {
        let own = &request.own;
        if own.terminal && [&own.input, &own.output, &own.error].iter().any(|end| end.is_some()) {
            return Err(Failure::new(
                "--pty uses this terminal; leave out --input, --output and --error",
            ));
        }
        let terminal = own.terminal.then(terminal::size).flatten();
        if own.terminal && terminal.is_none() {
            report::warning("stdin is not a terminal, so --pty is disregarded");
        }
        let target = |text: &Option<Bytes>| {
            text.as_ref().map(|text| Target::of(text, request.spec.resources.tasks))
        };
        let default = Target::Standard(terminal.map(|_| 0));
        let input = target(&own.input).unwrap_or_else(|| default.clone());
        let output = target(&own.output).unwrap_or(default);
        let error = target(&own.error).unwrap_or_else(|| output.clone());
        let shares_file = error == output && matches!(output, Target::FileOnNode(_));
        let stdio = Stdio {
            input: match &input {
                Target::Nowhere => Input::Null,
                Target::Standard(_) if stdin_is_null() => Input::Null,
                Target::Standard(rank) => Input::Client { rank: *rank },
                Target::FileHere(_) => Input::Client { rank: None },
                Target::FileOnNode(pattern) => Input::File(pattern.clone()),
            },
            output: output.output(),
            error: (!shares_file).then(|| error.output()),
            label: own.label,
            unbuffered: own.unbuffered || terminal.is_some(),
            append: request.spec.append_output == Some(true),
            terminal,
        };
        let [input, output, error] = [input, output, error].map(Target::file_here);
        Ok(Self { stdio, input, output, error })
    }

    pub fn open(&self, job: &Job, step: &Step) -> Result<Ends, Failure> {
        let name = |pattern: &Option<Bytes>| {
            let place = Place { step: step.key.step, node: "", node_id: 0, rank: 0 };
            Some(file_pattern::expand(pattern.as_ref()?, job, place))
        };
        let (output_name, error_name) = (name(&self.output), name(&self.error));
        let output = match &output_name {
            Some(path) => self.create("stdout", path)?,
            None => duplicate(io::stdout())?,
        };
        let error = match &error_name {
            Some(_) if error_name == output_name => output.try_clone()?,
            Some(path) => self.create("stderr", path)?,
            None => duplicate(io::stderr())?,
        };
        let readers = match self.stdio.input {
            Input::Client { rank: None } => Readers::All,
            Input::Client { rank: Some(rank) } => {
                let holder = step.parts.iter().position(|part| part.ranks.contains(rank));
                holder.map_or(Readers::Nobody, |node_id| Readers::Node(node_id as u32))
            }
            Input::Null | Input::File(_) => Readers::Nobody,
        };
        let input = match name(&self.input) {
            Some(path) => Some(File::open(path.as_path()).map_err(unopened("stdin", &path))?),
            None if readers == Readers::Nobody => None,
            None => Some(duplicate(io::stdin())?),
        };
        Ok(Ends { input, readers, output, error })
    }

    fn create(&self, stream: &str, path: &Bytes) -> Result<File, Failure> {
        let mut options = OpenOptions::new();
        // Appending, even after truncation, keeps other writers of the file from being overwritten.
        options.create(true).append(true);
        if !self.stdio.append {
            options.custom_flags(libc::O_TRUNC);
        }
        let made = path.as_path().parent().map_or(Ok(()), fs::create_dir_all);
        made.and_then(|()| options.open(path.as_path())).map_err(unopened(stream, path))
    }
}

fn unopened(stream: &str, path: &Bytes) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::new(format!("Could not open {stream} file {path}: {error}"))
}

pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// As it is in a batch script. The nodes then need no pipes for it.
fn stdin_is_null() -> bool {
    let device = |status: rustix::fs::Stat| (status.st_rdev, status.st_mode & libc::S_IFMT);
    let null = rustix::fs::stat(NULL_DEVICE).map(device);
    null.is_ok() && rustix::fs::fstat(io::stdin()).map(device) == null
}
