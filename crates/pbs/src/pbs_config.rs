//! `pbs-config`: what a build needs to use the TM library.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use drover_client::Target;
use drover_model::{Bytes, site};
use drover_slurm::options::{Grammar, Opt, Section};

use crate::Failure;

/// The directory, among a cluster's commands, that holds `include` and `lib`.
pub const PREFIX: &str = "pbs-tm";
pub const LIBRARY: &str = "libtorque.so.2";
/// As cargo names it.
pub const BUILT_LIBRARY: &str = "libdrover_tm.so";

pub(crate) enum Question {
    CompilerFlags,
    LinkerFlags,
    Prefix,
    LibraryDir,
}

pub(crate) const GRAMMAR: Grammar<Vec<Question>> = crate::grammar(
    "[--cflags] [--libs] [--prefix] [--libdir]",
    "Say how to build against the TM library: cc $(pbs-config --cflags) x.c $(pbs-config --libs)",
    &[Section {
        title: "Options",
        options: &[
            Opt::flag("--cflags", "the compiler's flags", |asked| {
                asked.push(Question::CompilerFlags)
            }),
            Opt::flag("--libs", "the linker's flags, with an rpath", |asked| {
                asked.push(Question::LinkerFlags)
            }),
            Opt::flag("--prefix", "the directory that holds include and lib", |asked| {
                asked.push(Question::Prefix)
            }),
            Opt::flag("--libdir", "the directory of libtorque.so.2 and libpbs.so.0", |asked| {
                asked.push(Question::LibraryDir)
            }),
        ],
    }],
);

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut asked = Vec::new();
    if !GRAMMAR.read(&mut asked, arguments)?.is_empty() || asked.is_empty() {
        return Err(Failure::misuse("give --cflags, --libs, --prefix or --libdir"));
    }
    let prefix = prefix().ok_or_else(|| {
        Failure::new("no cluster's commands are on PATH; run eval \"$(drover env)\" first")
    })?;
    let lib = prefix.join("lib");
    if !lib.join(LIBRARY).exists() {
        return Err(not_installed());
    }
    let answer = |question: &Question| match question {
        Question::CompilerFlags => flag("-I", &prefix.join("include")),
        Question::LinkerFlags => {
            [flag("-L", &lib), b"-ltorque".to_vec(), flag("-Wl,-rpath,", &lib)].join(&b' ')
        }
        Question::Prefix => prefix.as_os_str().as_bytes().to_vec(),
        Question::LibraryDir => lib.as_os_str().as_bytes().to_vec(),
    };
    let mut line = asked.iter().map(answer).collect::<Vec<_>>().join(&b' ');
    line.push(b'\n');
    io::stdout().write_all(&line)?;
    Ok(0)
}

/// Among the commands that this one was run from, or else those of the environment's cluster.
fn prefix() -> Option<PathBuf> {
    let typed = std::env::args_os().next().map(PathBuf::from);
    let own = typed.and_then(|typed| Some(typed.parent()?.to_owned()));
    let own = own.filter(|directory| !directory.as_os_str().is_empty());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let door = Target::of_this_process().ok().map(|target| target.socket());
    let clusters = door.map(|door| door.with_file_name(site::COMMANDS));
    let mut directories = own.into_iter().chain(std::env::split_paths(&path)).chain(clusters);
    directories.find_map(|directory| directory.join(PREFIX).canonicalize().ok())
}

/// Escaped as pkg-config does it, for make and `eval`.
fn flag(option: &str, path: &Path) -> Vec<u8> {
    let escaped = |&byte: &u8| {
        let is_plain =
            !byte.is_ascii() || byte.is_ascii_alphanumeric() || b"/._-+@%=".contains(&byte);
        (!is_plain).then_some(b'\\').into_iter().chain([byte])
    };
    option.bytes().chain(path.as_os_str().as_bytes().iter().flat_map(escaped)).collect()
}

fn not_installed() -> Failure {
    let program = Bytes::from(std::env::current_exe().unwrap_or_else(|_| "drover".into()));
    Failure::new(format!(
        "the TM library is not installed; run `cargo build --release` in Drover's source, put \
         target/release/{BUILT_LIBRARY} beside {program}, and run `drover up` or restart the agent"
    ))
}
