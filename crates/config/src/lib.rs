//! A cluster's configuration: one short TOML file.
//!
//! Nothing in the file is ignored, and every mistake names its line.

mod file;
mod gpus;
mod host;
mod keys;
mod licences;
mod nodes;
mod partitions;
mod priority;
mod rest;
mod scheduling;
mod store;
mod switches;
mod traffic;
mod values;

use std::ops::Range;

use drover_model::{Escaped, NodeName, Settings};

pub use host::{CONTROLLER_PORT, Host, HostAndPort};
pub use keys::{Key, Table, tables};
pub use rest::Rest;
pub use store::StoreUrl;
pub use switches::MOST_LEVELS as SWITCH_LEVELS;
pub use values::parse_memory;

pub const LONGEST_FILE: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    /// What the controller schedules by.
    pub settings: Settings,
    pub host: Host,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {}", Escaped(.problem.as_bytes()))]
pub struct Error {
    pub line: usize,
    pub problem: String,
}

/// An [`Error`] before its line is counted.
struct Mistake {
    place: Range<usize>,
    problem: String,
}

fn mistake<T>(value: &toml::Spanned<T>, problem: impl ToString) -> Mistake {
    Mistake { place: value.span(), problem: problem.to_string() }
}

impl Config {
    /// `nodes` are all that the cluster will have, where they are all on this machine; no others
    /// may be named.
    pub fn parse(text: &[u8], nodes: Option<&[NodeName]>) -> Result<Self, Error> {
        Self::read(text, nodes, |file| nodes.map_or(Ok(()), |_| file.refuse_keys_for_hosts()))
    }

    /// For a controller that is running.
    pub fn parse_again(text: &[u8], running: &Host) -> Result<Settings, Error> {
        Ok(Self::read(text, None, |file| file.refuse_moving_controller(running))?.settings)
    }

    fn read(
        text: &[u8],
        nodes: Option<&[NodeName]>,
        check: impl FnOnce(&file::File) -> Result<(), Mistake>,
    ) -> Result<Self, Error> {
        let at = |offset: usize, problem: String| {
            let line = 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count();
            Error { line, problem }
        };
        if text.len() > LONGEST_FILE {
            let problem =
                format!("the file is longer than {LONGEST_FILE} bytes; is it the right one?");
            return Err(at(LONGEST_FILE, problem));
        }
        let text = str::from_utf8(text).map_err(|error| {
            at(error.valid_up_to(), "this is not UTF-8 text; save the file as UTF-8".to_owned())
        })?;
        let file: file::File = toml::from_str(text).map_err(|error| {
            let mut error = at(error.span().unwrap_or_default().start, error.message().to_owned());
            // Quoting shows what an editor hides, such as a no-break space pasted from a page.
            let line = text.lines().nth(error.line - 1).unwrap_or_default();
            if !store::may_hold_password(line) {
                error.problem += &format!(", in {:?}", line.chars().take(80).collect::<String>());
            }
            error
        })?;
        let host = file.host();
        let settings = check(&file).and_then(|()| file.settings(nodes));
        Ok(Self { settings: settings.map_err(|wrong| at(wrong.place.start, wrong.problem))?, host })
    }
}

#[cfg(test)]
mod tests;
