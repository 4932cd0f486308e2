//! What a field reads from a record. The same value prints, sorts and becomes JSON.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::{Display, Write};

use drover_model::{Bytes, Escaped, NodeName, TimeLimit, Timestamp, hostlist};

use super::{Context, Unit, duration, size};

#[derive(Debug, Clone)]
pub enum Value<'a> {
    /// Nothing, and the word that Slurm prints for that in this field.
    Absent(&'static str),
    /// No limit, and the word for that.
    Unlimited(&'static str),
    /// Text that Drover or an administrator chose.
    Word(Cow<'a, str>),
    /// Text that a user chose.
    Text(Cow<'a, [u8]>),
    Hosts(String),
    Number(i64),
    Time(Timestamp),
    Seconds(u64),
    Size(u64, Unit),
    /// Text that sorts by the number beside it, which is also its JSON where a number is wanted.
    Ranked(i128, Cow<'a, str>),
    /// For fields that only `--json` shows.
    Tree(serde_json::Value),
}

impl<'a> Value<'a> {
    pub const BLANK: Self = Self::Absent("");
    pub const NULL: Self = Self::Absent("(null)");
    pub const NOT_APPLICABLE: Self = Self::Absent("N/A");

    pub fn word(word: impl Into<Cow<'a, str>>) -> Self {
        Self::Word(word.into())
    }

    pub fn shown(value: impl Display) -> Self {
        Self::word(value.to_string())
    }

    pub fn text(text: &'a [u8]) -> Self {
        Self::Text(text.into())
    }

    pub fn label(label: &'a Option<Bytes>) -> Self {
        label.as_deref().map_or(Self::NULL, Self::text)
    }

    pub fn expression(text: &'a Option<String>) -> Self {
        text.as_ref().map_or(Self::NULL, |text| Self::text(text.as_bytes()))
    }

    pub fn list(words: &'a [String]) -> Self {
        match words {
            [] => Self::NULL,
            [word] => Self::word(word),
            _ => Self::word(words.join(",")),
        }
    }

    pub fn hosts<'n>(names: impl IntoIterator<Item = &'n NodeName>) -> Self {
        Some(hostlist::compress(names))
            .filter(|list| !list.is_empty())
            .map_or(Self::BLANK, Self::Hosts)
    }

    pub fn number(number: impl TryInto<i64>) -> Self {
        Self::Number(number.try_into().unwrap_or(i64::MAX))
    }

    pub fn number_or(number: Option<impl TryInto<i64>>, absent: &'static str) -> Self {
        number.map_or(Self::Absent(absent), Self::number)
    }

    pub fn time_or(time: Option<Timestamp>, absent: &'static str) -> Self {
        time.map_or(Self::Absent(absent), Self::Time)
    }

    pub fn limit(limit: TimeLimit) -> Self {
        limit.seconds().map_or(Self::Unlimited("UNLIMITED"), Self::Seconds)
    }

    pub fn megabytes(count: u64) -> Self {
        Self::Size(count, Unit::MEGABYTES)
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent(_))
    }

    /// With another word for nothing, or for no limit.
    pub fn or(self, word: &'static str) -> Self {
        match self {
            Self::Absent(_) => Self::Absent(word),
            Self::Unlimited(_) => Self::Unlimited(word),
            value => value,
        }
    }

    pub fn write(&self, line: &mut String, context: &Context) {
        // Writing to a string cannot fail.
        let _ = match self {
            Self::Absent(word) | Self::Unlimited(word) => line.write_str(word),
            Self::Word(word) | Self::Ranked(_, word) => write_escaped(line, word.as_bytes()),
            Self::Hosts(list) => write_escaped(line, list.as_bytes()),
            Self::Text(text) => write_escaped(line, text),
            Self::Number(number) => write!(line, "{number}"),
            Self::Time(time) => return context.clock.write(line, *time, context.now),
            Self::Seconds(seconds) => write!(line, "{}", duration(*seconds, context.durations)),
            Self::Size(count, unit) => write!(line, "{}", size(*count, *unit, context.sizes)),
            Self::Tree(tree) => write!(line, "{tree}"),
        };
    }

    pub fn to_text(&self, context: &Context) -> String {
        let mut text = String::new();
        self.write(&mut text, context);
        text
    }

    pub(super) fn magnitude(&self) -> Option<i128> {
        match self {
            Self::Number(number) => Some((*number).into()),
            Self::Time(time) => Some(time.seconds().into()),
            Self::Seconds(count) | Self::Size(count, _) => Some((*count).into()),
            Self::Ranked(rank, _) => Some(*rank),
            _ => None,
        }
    }

    pub(super) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Word(word) | Self::Ranked(_, word) => Some(word.as_bytes()),
            Self::Hosts(list) => Some(list.as_bytes()),
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Numbers, then text, then what is unlimited or unknown.
    pub(super) fn compare(&self, other: &Self) -> Ordering {
        let class = |value: &Self| match value {
            Self::Word(_) | Self::Text(_) => 1,
            Self::Hosts(_) => 2,
            Self::Unlimited(_) => 3,
            Self::Absent(_) | Self::Tree(_) => 4,
            _ => 0,
        };
        class(self).cmp(&class(other)).then_with(|| match (self, other) {
            (Self::Hosts(left), Self::Hosts(right)) => first_host(left).cmp(&first_host(right)),
            _ => (self.magnitude(), self.bytes()).cmp(&(other.magnitude(), other.bytes())),
        })
    }
}

fn first_host(list: &str) -> NodeName {
    let name = list.split(',').next().unwrap_or(list);
    match name.split_once('[') {
        Some((prefix, numbers)) => {
            format!("{prefix}{}", numbers.split(['-', ']']).next().unwrap_or(numbers)).into()
        }
        None => name.into(),
    }
}

fn write_escaped(line: &mut String, text: &[u8]) -> std::fmt::Result {
    match str::from_utf8(text) {
        Ok(plain) if text.iter().all(|byte| matches!(byte, b' '..=b'~')) => line.write_str(plain),
        _ => write!(line, "{}", Escaped(text)),
    }
}
