//! `--json`: the fields that have a key, in the shapes of Slurm's data parser.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::{Context, Table, Value};

/// The version of Slurm's data parser whose shapes are followed.
pub const DATA_PARSER: &str = "v0.0.43";

/// Where a field goes, as a dotted path, and in which shape.
#[derive(Debug, Clone, Copy)]
pub enum Key {
    /// A string, empty for nothing; or a tree, as it is.
    Text(&'static str),
    /// A number, 0 for nothing.
    Count(&'static str),
    /// `{"set": true, "infinite": false, "number": 1}`.
    Number(&'static str),
    /// As `Number`, from seconds to whole minutes, rounding up.
    Minutes(&'static str),
    Flag(&'static str),
    /// An array of the words between commas or plus signs, in the case that they have.
    List(&'static str),
}

impl Key {
    fn place(self, value: Value<'_>) -> (&'static str, Json) {
        let text = || String::from_utf8_lossy(value.bytes().unwrap_or_default());
        let count = value.magnitude().and_then(|count| i64::try_from(count).ok());
        let limit = |count: Option<i64>| match value {
            Value::Unlimited(_) => json!({"set": false, "infinite": true, "number": 0}),
            _ => number(count),
        };
        match self {
            Self::Text(path) => match value {
                Value::Tree(tree) => (path, tree),
                _ => (path, text().into()),
            },
            Self::Count(path) => (path, count.unwrap_or(0).into()),
            Self::Number(path) => (path, limit(count)),
            Self::Minutes(path) => {
                (path, limit(count.map(|seconds| seconds.saturating_add(59) / 60)))
            }
            Self::Flag(path) => (path, count.is_some_and(|count| count != 0).into()),
            Self::List(path) => {
                (path, text().split([',', '+']).filter(|word| !word.is_empty()).collect())
            }
        }
    }
}

/// Slurm's shape for a number that may be unset.
pub fn number(number: Option<i64>) -> Json {
    json!({"set": number.is_some(), "infinite": false, "number": number.unwrap_or(0)})
}

pub fn record<R>(record: &R, table: &Table<R>, context: &Context) -> Json {
    let mut object = json!({});
    for (field, key) in table.fields().filter_map(|field| Some((field, field.key?))) {
        let (path, json) = key.place((field.read)(record, context));
        *path.split('.').fold(&mut object, |parent, name| &mut parent[name]) = json;
    }
    object
}

/// Writes `{"NAME": [RECORDS], "meta": ...}` one record at a time, so that a long list is never
/// held as JSON.
pub fn write_document(
    out: &mut impl Write,
    name: &str,
    records: impl IntoIterator<Item = Json>,
    context: &Context,
) -> io::Result<()> {
    write!(out, "{{\n  \"{name}\": [")?;
    let mut separator = "";
    for record in records {
        write!(out, "{separator}\n    {}", indented(&record, "\n    "))?;
        separator = ",";
    }
    write!(out, "\n  ]")?;
    write_trailer(out, context)
}

/// Writes `{"NAME": OBJECT, "meta": ...}`.
pub fn write_object(
    out: &mut impl Write,
    name: &str,
    object: &Json,
    context: &Context,
) -> io::Result<()> {
    write!(out, "{{\n  \"{name}\": {}", indented(object, "\n  "))?;
    write_trailer(out, context)
}

fn write_trailer(out: &mut impl Write, context: &Context) -> io::Result<()> {
    let release = crate::SLURM_VERSION;
    let mut parts = release.split('.');
    let meta = json!({
        "plugin": {"type": "", "name": "", "data_parser": format!("data_parser/{DATA_PARSER}")},
        "slurm": {
            "version": {"major": parts.next(), "minor": parts.next(), "micro": parts.next()},
            "release": release,
            "cluster": context.cluster,
        },
        "drover": {"version": env!("CARGO_PKG_VERSION")},
    });
    writeln!(out, ",\n  \"last_update\": {},", number(Some(context.now.seconds())))?;
    writeln!(
        out,
        "  \"meta\": {},\n  \"errors\": [],\n  \"warnings\": []\n}}",
        indented(&meta, "\n  ")
    )
}

/// JSON escapes the ASCII controls; the others would still reach a terminal.
fn indented(json: &Json, line_break: &str) -> String {
    let mut text = String::new();
    for character in format!("{json:#}").chars() {
        match character {
            '\n' => text.push_str(line_break),
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                text.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => text.push(character),
        }
    }
    text
}
