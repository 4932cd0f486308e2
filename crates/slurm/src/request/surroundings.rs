//! The directory that a job is submitted from, and the files that its options name.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

static DISTANT_DIRECTORY: OnceLock<PathBuf> = OnceLock::new();

/// For a process that submits for someone elsewhere, who may have no business with this host's files.
pub fn submit_from_afar(directory: PathBuf) {
    let _ = DISTANT_DIRECTORY.set(directory);
}

pub fn current_directory() -> io::Result<PathBuf> {
    DISTANT_DIRECTORY.get().cloned().map_or_else(std::env::current_dir, Ok)
}

pub fn open_named(path: &Path) -> io::Result<File> {
    match DISTANT_DIRECTORY.get() {
        Some(_) => Err(io::Error::other("the REST API reads no files; send what the file holds")),
        None => File::open(path),
    }
}
