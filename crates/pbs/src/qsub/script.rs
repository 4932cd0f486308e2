//! A PBS script and its `#PBS` lines.
//!
//! Unlike `sbatch`, this takes a script with no `#!`, indented directives and continued lines.

use std::fs::File;
use std::io;

use drover_model::{Bytes, limits};
use drover_slurm::options::{Given, Origin, Word};
use drover_slurm::report;
use drover_slurm::shared::{Syntax, clean, lines, read_limited, words};

use super::options::{GRAMMAR, Request};
use crate::Failure;

pub struct Script {
    /// Has Unix line ends.
    text: Vec<u8>,
    pub path: Option<Bytes>,
}

impl Script {
    /// From stdin if there is no path, or it is `-`.
    pub fn read(path: Option<Bytes>) -> Result<Self, Failure> {
        let path = path.filter(|path| **path != *b"-");
        let bytes = match &path {
            Some(path) => {
                File::open(path.as_path()).and_then(|file| read_limited(file, limits::SCRIPT_BYTES))
            }
            None => read_limited(io::stdin().lock(), limits::SCRIPT_BYTES),
        };
        let failure = |error| Failure::new(format!("script file {}: {error}", name_of(&path)));
        Self::new(bytes.map_err(failure)?, path)
    }

    pub fn new(bytes: Vec<u8>, path: Option<Bytes>) -> Result<Self, Failure> {
        let (text, name) = (clean(bytes), name_of(&path));
        if text.trim_ascii().is_empty() {
            return Err(Failure::new(format!("script file {name} is empty")));
        } else if text.contains(&0) {
            return Err(Failure::new(format!(
                "script file {name} is not text; run a program with `qsub -- PROGRAM`"
            )));
        }
        Ok(Self { text, path })
    }

    pub fn runnable(&self, shell: &[u8]) -> Bytes {
        match self.text.starts_with(b"#!") {
            true => self.text.clone().into(),
            false => [b"#!", shell, b"\n", &self.text].concat().into(),
        }
    }

    /// An empty prefix means that the script has none.
    pub fn directives(&self, prefix: &[u8]) -> Result<Vec<Given<Request>>, Failure> {
        let (mut options, mut size, mut first_command) = (Vec::new(), 0, None);
        let mut lines = lines(&self.text).filter(|_| !prefix.is_empty());
        while let Some((number, line)) = lines.next() {
            let line = line.trim_ascii();
            let starts_word = |rest: &&[u8]| rest.first().is_none_or(|b| b"- \t".contains(b));
            match (line.strip_prefix(prefix).filter(starts_word), first_command) {
                (Some(_), Some(first)) => {
                    report::warning(format!(
                        "the directive on line {number} and any after it are ignored: directives \
                         end at the first command, on line {first}"
                    ));
                    break;
                }
                (Some(rest), None) => {
                    let mut directive = rest.to_vec();
                    while directive.pop_if(|last| *last == b'\\').is_some() {
                        directive.extend(
                            lines.next().map_or(&[][..], |(_, next)| next.trim_ascii_end()),
                        );
                    }
                    size += directive.len();
                    if size > limits::SPEC_BYTES {
                        return Err(Failure::new(format!(
                            "the directives up to line {number} are over {} bytes; shorten them",
                            limits::SPEC_BYTES
                        )));
                    }
                    options.extend(parse(&directive, Origin::Line(number))?);
                }
                // What follows belongs to another script, which this one writes.
                (None, Some(_)) if line.starts_with(b"#!/") => break,
                _ if line.is_empty() || line.starts_with(b"#") || (number, line) == (1, b":") => {}
                _ => first_command = first_command.or(Some(number)),
            }
        }
        Ok(options)
    }
}

fn name_of(path: &Option<Bytes>) -> Bytes {
    path.clone().unwrap_or_else(|| "on stdin".into())
}

fn parse(directive: &[u8], origin: Origin) -> Result<Vec<Given<Request>>, Failure> {
    let error = |why: String| Failure::misuse(format!("directive error{origin}: {why}"));
    let words = words(directive, Syntax::PbsDirective).map_err(|why| error(why.to_string()))?;
    let words: Vec<Word> = words.into_iter().map(|text| Word { text, origin }).collect();
    let parsed = GRAMMAR.parse(&words)?;
    match parsed.operands.first().map(|word| &word.text) {
        None => Ok(parsed.options),
        Some(word) if !word.is_ascii() => Err(error(format!(
            "'{word}' has a character that is not a plain - or space; retype it"
        ))),
        Some(word) => Err(error(format!(
            "'{word}' belongs to no option; write lists with no spaces, and quote a value that has them"
        ))),
    }
}
