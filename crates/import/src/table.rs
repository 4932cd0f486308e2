//! A table of the file that is being written.

use std::fmt::Write;

use drover_config::Config;
use toml::Value;

use crate::setting::Setting;

#[derive(Clone)]
pub struct Table {
    header: &'static str,
    lines: String,
    /// Begins each complaint, where one setting may serve several tables.
    pub about: String,
}

impl Table {
    /// An empty header is the top of the file.
    pub fn new(header: &'static str) -> Self {
        Self { header, lines: String::new(), about: String::new() }
    }

    /// Adds the key if Drover takes it after those so far, and otherwise tells `source` why not.
    pub fn carry(&mut self, source: &Setting, key: &str, value: impl Into<Value>) -> bool {
        let length = self.lines.len();
        self.put(key, value);
        let trial = format!("{}\n{}{}", self.header, self.stand_in(), self.lines);
        let Err(error) = Config::parse(trial.as_bytes(), None) else {
            source.carry();
            return true;
        };
        self.lines.truncate(length);
        let problem = error.problem.split(", in \"").next().unwrap_or_default();
        source.leave(format_args!("{}{problem}", self.about));
        false
    }

    /// For the key that a table must have, and gets last.
    fn stand_in(&self) -> &'static str {
        match self.header {
            "[[nodes]]" => "names = 'n1'\n",
            _ => "",
        }
    }

    /// With the value that it has in Slurm.
    pub fn copy(&mut self, source: Option<&Setting>, key: &str) {
        if let Some(source) = source {
            let number = source.value.parse().map(Value::Integer);
            self.carry(source, key, number.unwrap_or_else(|_| source.value.as_str().into()));
        }
    }

    /// As [`Self::copy`], where 0 means something of its own to Slurm.
    pub fn copy_unless_zero(&mut self, source: Option<&Setting>, key: &str, otherwise: &str) {
        match source {
            Some(zero) if zero.says("0") => zero.leave(otherwise),
            _ => self.copy(source, key),
        }
    }

    /// Unchecked: for a value that is known to be right.
    pub fn put(&mut self, key: &str, value: impl Into<Value>) {
        let _ = writeln!(self.lines, "{key} = {}", value.into());
    }

    /// Turns the last key into a comment.
    pub fn comment_out_last(&mut self) {
        let start = self.lines.trim_end().rfind('\n').map_or(0, |end| end + 1);
        self.lines.insert_str(start, "# ");
    }

    pub fn append(&mut self, other: &Self) {
        self.lines += &other.lines;
    }

    pub fn lines(&self) -> &str {
        &self.lines
    }

    pub fn text(&self) -> Option<String> {
        let text = format!("{}\n{}", self.header, self.lines);
        (!self.lines.is_empty()).then(|| text.trim_start().to_owned())
    }
}
