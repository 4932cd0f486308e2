//! Reading a batch script, and refusing one that cannot run.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use drover_model::{Bytes, limits};

use crate::failure::Failure;
use crate::{request, text_file};

pub struct Script {
    /// Starts with `#!`, and has Unix line ends.
    pub text: Vec<u8>,
    pub path: Option<PathBuf>,
    /// What the job is called unless it is given a name.
    pub name: Bytes,
}

impl Script {
    pub fn wrapping(command: &[u8]) -> Self {
        let text = [b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n", command, b"\n"];
        Self { text: text.concat(), path: None, name: "wrap".into() }
    }

    pub fn unnamed(bytes: Vec<u8>) -> Result<Self, Failure> {
        Ok(Self { text: checked(bytes)?, path: None, name: "sbatch".into() })
    }

    /// From stdin if there is no name. A name that is not in this directory is looked for on `PATH`.
    pub fn read(name: Option<&Bytes>) -> Result<Self, Failure> {
        let Some(name) = name else {
            let bytes = request::read_limited(io::stdin().lock(), limits::SCRIPT_BYTES)
                .map_err(|error| Failure::new(format!("Unable to read the script: {error}")))?;
            return Self::unnamed(bytes);
        };
        let elsewhere = (!name.as_path().exists()).then(|| request::find_on_path(name)).flatten();
        let path = elsewhere.unwrap_or_else(|| name.as_path().to_owned());
        let bytes = File::open(&path)
            .and_then(|file| request::read_limited(file, limits::SCRIPT_BYTES))
            .map_err(|error| Failure::new(format!("Unable to open file {name}: {error}")))?;
        Ok(Self { text: checked(bytes)?, path: Some(path), name: request::base_name(name) })
    }
}

pub fn checked(bytes: Vec<u8>) -> Result<Vec<u8>, Failure> {
    let text = text_file::clean(bytes);
    if text.trim_ascii().is_empty() {
        return Err(Failure::new("Batch script is empty!"));
    }
    if !text.starts_with(b"#!") {
        let misplaced =
            text_file::lines(&text).find(|(_, line)| line.trim_ascii().starts_with(b"#!"));
        let remedy = match misplaced {
            Some((number, _)) => format!("remove what comes before the #! on line {number}"),
            None => "add #!/bin/bash, or run a program with --wrap".to_owned(),
        };
        return Err(Failure::new(format!(
            "This does not look like a batch script. The first line must start with #! and an \
             interpreter's path; {remedy}"
        )));
    }
    let with_nul = text_file::lines(&text).find(|(_, line)| line.contains(&0));
    match with_nul.map(|(number, _)| number) {
        Some(number) => Err(Failure::new(format!(
            "line {number} of the script has a NUL byte; keep binary data in a file of its own"
        ))),
        None => Ok(text),
    }
}
