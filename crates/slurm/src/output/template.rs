//! The `Key=value` records of `scontrol show`, written as templates over a field table.
//!
//! `{Name}` is a field, and `{Name:word}` one with another word for nothing. A line that starts
//! with `?` is left out when one of its fields has nothing, and one with `+` continues the last.

use std::io::{self, Write};

use super::{Context, Field, FormatError, Table};

pub struct Template<R: 'static> {
    lines: Vec<Line<R>>,
    one_line: bool,
}

struct Line<R: 'static> {
    optional: bool,
    continues: bool,
    start: &'static str,
    slots: Vec<Slot<R>>,
}

struct Slot<R: 'static> {
    field: &'static Field<R>,
    absent: Option<&'static str>,
    suffix: &'static str,
}

impl<R> Template<R> {
    pub fn new(
        lines: impl IntoIterator<Item = &'static str>,
        table: &Table<R>,
        one_line: bool,
    ) -> Result<Self, FormatError> {
        let slot = |piece: &'static str| {
            let (inside, suffix) = piece.split_once('}').unwrap_or((piece, ""));
            let (name, absent) =
                inside.split_once(':').map_or((inside, None), |(name, word)| (name, Some(word)));
            Ok(Slot { field: table.named(name)?, absent, suffix })
        };
        let line = |text: &'static str| {
            let body = text.trim_start_matches(['?', '+']);
            let marks = &text[..text.len() - body.len()];
            let mut pieces = body.split('{');
            Ok(Line {
                optional: marks.contains('?'),
                continues: marks.contains('+'),
                start: pieces.next().unwrap_or_default(),
                slots: pieces.map(slot).collect::<Result<_, _>>()?,
            })
        };
        Ok(Self { lines: lines.into_iter().map(line).collect::<Result<_, _>>()?, one_line })
    }

    /// The record's lines, without indentation.
    pub fn lines(&self, record: &R, context: &Context) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        for line in &self.lines {
            let values: Vec<_> =
                line.slots.iter().map(|slot| (slot.field.read)(record, context)).collect();
            if line.optional && values.iter().any(|value| value.is_absent()) {
                continue;
            }
            let mut text = line.start.to_owned();
            for (slot, value) in line.slots.iter().zip(values) {
                match slot.absent {
                    Some(word) => value.or(word).write(&mut text, context),
                    None => value.write(&mut text, context),
                }
                text.push_str(slot.suffix);
            }
            match lines.last_mut().filter(|_| line.continues) {
                Some(last) => last.extend([" ", &text]),
                None => lines.push(text),
            }
        }
        lines
    }

    pub fn write_lines(&self, out: &mut impl Write, lines: &[String]) -> io::Result<()> {
        let (between, end) = if self.one_line { (" ", "\n") } else { ("\n   ", "\n\n") };
        write!(out, "{}{end}", lines.join(between))
    }

    pub fn write(&self, out: &mut impl Write, record: &R, context: &Context) -> io::Result<()> {
        self.write_lines(out, &self.lines(record, context))
    }
}
