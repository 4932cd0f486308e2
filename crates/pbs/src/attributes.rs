//! The attributes of jobs, queues and nodes: one record, printed as `name = value` lines or JSON.

use std::io::{self, Write};
use std::time::SystemTime;

use drover_model::units::Invalid;
use drover_model::{Escaped, Timestamp};
use drover_slurm::options::Value;
use drover_slurm::shared::Clock;
use serde_json::{Map, Value as Json, json};

use crate::VERSION_LINE;

#[derive(Default)]
pub struct Attributes(Map<String, Json>);

impl Attributes {
    /// `group.name` goes into an object of its own. A value of `None` is left out.
    pub fn set(&mut self, name: &str, value: impl Into<Json>) {
        match (name.split_once('.'), value.into()) {
            (_, Json::Null) => {}
            (Some((group, name)), value) => self.0.entry(group).or_insert(json!({}))[name] = value,
            (None, value) => _ = self.0.insert(name.to_owned(), value),
        }
    }

    /// Lines are never folded, so each attribute can be found with `grep`.
    pub fn write(&self, out: &mut impl Write, heading: &str, indent: usize) -> io::Result<()> {
        writeln!(out, "{}", Escaped(heading.as_bytes()))?;
        let mut line = |name: &str, value: &Json| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            writeln!(out, "{:indent$}{name} = {}", "", Escaped(text.as_bytes()))
        };
        for (name, value) in &self.0 {
            match value.as_object() {
                Some(group) => group
                    .iter()
                    .try_for_each(|(key, value)| line(&format!("{name}.{key}"), value))?,
                None => line(name, value)?,
            }
        }
        writeln!(out)
    }
}

/// The records go under `kind`, each by its name, and are written as they come.
pub fn write_json(
    out: &mut impl Write,
    server: &str,
    kind: &str,
    records: impl Iterator<Item = (String, Attributes)>,
) -> io::Result<()> {
    let now = Timestamp::from(SystemTime::now()).seconds();
    let (version, server) = (json!(VERSION_LINE.rsplit(' ').next()), json!(server));
    write!(out, "{{\n  \"timestamp\": {now},\n  \"pbs_version\": {version},\n")?;
    write!(out, "  \"pbs_server\": {server},\n  \"{kind}\": {{")?;
    let mut separator = "";
    for (name, Attributes(attributes)) in records {
        let object = format!("{:#}", Json::Object(attributes)).replace('\n', "\n    ");
        write!(out, "{separator}\n    {}: {object}", json!(name))?;
        separator = ",";
    }
    writeln!(out, "\n  }}\n}}")
}

/// The value of `-F`.
pub fn is_json(format: Value<'_>) -> Result<bool, Invalid> {
    (format.lowercase()? == "json").then_some(true).ok_or_else(|| "write json".into())
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn truth(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}

pub fn kilobytes(megabytes: u64) -> String {
    format!("{}kb", megabytes.saturating_mul(1024))
}

/// As C's `ctime` writes it.
pub fn moment(clock: &Clock, time: Timestamp) -> String {
    let mut text = String::new();
    clock.write_as(&mut text, time, "%a %b %e %H:%M:%S %Y");
    text
}
