//! A field: one fact about a record, with the names that each format language gives it.

use super::json::Key;
use super::{Context, Value};

/// The most characters that a column may be given.
const WIDEST: usize = 65_535;

pub type Reader<R> = for<'a> fn(&'a R, &'a Context) -> Value<'a>;

pub struct Field<R> {
    /// For `-O` and `--format`, in any letter case. Other spellings follow after `|`.
    names: &'static str,
    pub heading: &'static str,
    /// For `-o` and `--sort`.
    pub letter: Option<char>,
    /// The default in `sacct` and `sstat`; negative aligns left.
    pub width: i32,
    pub key: Option<Key>,
    pub read: Reader<R>,
}

impl<R> Field<R> {
    pub const fn new(names: &'static str, heading: &'static str, read: Reader<R>) -> Self {
        Self { names, heading, letter: None, width: 0, key: None, read }
    }

    /// A field of `sacct` or `sstat`, whose heading is its name.
    pub const fn sized(name: &'static str, width: i32, read: Reader<R>) -> Self {
        Self { width, ..Self::new(name, name, read) }
    }

    /// The same, with a heading that is not its name.
    pub const fn headed(
        names: &'static str,
        heading: &'static str,
        width: i32,
        read: Reader<R>,
    ) -> Self {
        Self { width, ..Self::new(names, heading, read) }
    }

    /// A field that only `--json` shows.
    pub const fn json_only(key: Key, read: Reader<R>) -> Self {
        Self::new("", "", read).json(key)
    }

    pub const fn letter(self, letter: char) -> Self {
        Self { letter: Some(letter), ..self }
    }

    pub const fn json(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Empty if it has none.
    pub fn name(&self) -> &'static str {
        self.names.split('|').next().unwrap_or_default()
    }

    pub fn is_named(&self, name: &str) -> bool {
        !name.is_empty() && self.names.split('|').any(|known| known.eq_ignore_ascii_case(name))
    }
}

/// All the fields of one kind of record.
pub struct Table<R: 'static> {
    /// What the records are, for messages.
    pub subject: &'static str,
    pub sections: &'static [&'static [Field<R>]],
}

impl<R> Table<R> {
    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> + use<R> {
        self.sections.iter().copied().flatten()
    }

    pub fn named(&self, name: &str) -> Result<&'static Field<R>, FormatError> {
        self.fields().find(|field| field.is_named(name)).ok_or_else(|| self.unknown(name))
    }

    pub fn lettered(&self, letter: char) -> Result<&'static Field<R>, FormatError> {
        let found = self.fields().find(|field| field.letter == Some(letter));
        found.ok_or_else(|| self.unknown(&format!("%{letter}")))
    }

    /// What `--helpformat` of `squeue` and `sinfo` lists.
    pub fn letters(&self) -> impl Iterator<Item = String> + use<R> {
        self.fields().filter_map(|field| Some(format!("%{} {}", field.letter?, field.name())))
    }

    pub fn names(&self) -> impl Iterator<Item = String> + use<R> {
        self.fields().map(|field| field.name().to_owned())
    }

    fn unknown(&self, name: &str) -> FormatError {
        FormatError::Unknown { subject: self.subject, name: name.escape_debug().to_string() }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error(
        "Invalid {subject} format specification: {name}; --helpformat and --helpFormat list the fields"
    )]
    Unknown { subject: &'static str, name: String },
    #[error("Invalid field requested: {0:?}; --helpformat lists the fields")]
    UnknownInReport(String),
    #[error("Invalid sort specification: {0:?}; give format letters or field names, such as P,-t")]
    UnknownSortKey(String),
    #[error("Invalid field width: {0:?}; give a number up to {WIDEST}")]
    Width(String),
}

/// The width that `text` starts with, 0 if none, and the text after it.
pub(super) fn leading_width(text: &str) -> Result<(usize, &str), FormatError> {
    let rest = text.trim_start_matches(|character: char| character.is_ascii_digit());
    match &text[..text.len() - rest.len()] {
        "" => Ok((0, rest)),
        digits => match digits.parse() {
            Ok(width @ ..=WIDEST) => Ok((width, rest)),
            _ => Err(FormatError::Width(digits.to_owned())),
        },
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Align {
    Left,
    Right,
}

/// Cuts the cell that starts at `start` to `width` characters, and says whether it was longer.
pub(super) fn cut(line: &mut String, start: usize, width: usize) -> bool {
    let excess = line[start..].char_indices().nth(width);
    excess.map(|(offset, _)| line.truncate(start + offset)).is_some()
}

/// Fills the cell that starts at `start` up to `width` characters.
pub(super) fn pad(line: &mut String, start: usize, width: usize, align: Align) {
    const SPACES: &str = "                                ";
    let mut missing = width.saturating_sub(line[start..].chars().count());
    while missing > 0 {
        let spaces = &SPACES[..missing.min(SPACES.len())];
        line.insert_str(if align == Align::Right { start } else { line.len() }, spaces);
        missing -= spaces.len();
    }
}
