//! The format language of `sacct` and `sstat`: `--format=JobID%20,State`, aligned or parsable.

use std::fmt::Write as _;
use std::io::{self, Write};

use super::field::{Align, cut, leading_width, pad};
use super::{Context, Field, FormatError, Table, Value};

pub enum Separation {
    Aligned,
    Parsable { delimiter: String, at_end_too: bool },
}

pub struct Report<R: 'static> {
    columns: Vec<Column<R>>,
    separation: Separation,
}

struct Column<R: 'static> {
    field: &'static Field<R>,
    /// 0 takes what each value needs.
    width: usize,
    align: Align,
}

impl<R> Column<R> {
    fn usual(field: &'static Field<R>) -> Self {
        let align = if field.width < 0 { Align::Left } else { Align::Right };
        Self { field, width: field.width.unsigned_abs() as usize, align }
    }
}

impl<R> Report<R> {
    /// A list of `NAME[%[-]WIDTH]`. A shortened name means the first field that it starts.
    pub fn new(
        format: &str,
        table: &Table<R>,
        separation: Separation,
    ) -> Result<Self, FormatError> {
        let fields = in_name_order(table);
        let mut columns = Vec::new();
        let items = format.split(|character: char| character == ',' || character.is_whitespace());
        for item in items.filter(|item| !item.is_empty()) {
            let (name, shape) = item.split_once('%').unwrap_or((item, ""));
            let starts = |field: &&Field<R>| {
                let start = field.heading.get(..name.len().max(1));
                start.is_some_and(|start| start.eq_ignore_ascii_case(name))
            };
            let chosen = if name.eq_ignore_ascii_case("all") {
                fields.clone()
            } else {
                let field = table.named(name).ok().or_else(|| fields.iter().copied().find(starts));
                vec![field.ok_or_else(|| FormatError::UnknownInReport(name.to_owned()))?]
            };
            let align = if shape.starts_with('-') { Align::Left } else { Align::Right };
            let (width, "") = leading_width(shape.trim_start_matches(['-', '+']))? else {
                return Err(FormatError::Width(shape.to_owned()));
            };
            columns.extend(chosen.into_iter().map(|field| match shape {
                "" => Column::usual(field),
                _ => Column { field, width, align },
            }));
        }
        if columns.is_empty() {
            return Err(FormatError::UnknownInReport(format.to_owned()));
        }
        Ok(Self { columns, separation })
    }

    pub fn shows(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.field.is_named(name))
    }

    pub fn write_heading(&self, out: &mut impl Write, context: &Context) -> io::Result<()> {
        let mut lines = String::new();
        self.compose(&mut lines, context, |column| Value::Absent(column.field.heading));
        if matches!(self.separation, Separation::Aligned) {
            self.compose(&mut lines, context, |column| {
                let width =
                    if column.width == 0 { column.field.heading.len() } else { column.width };
                Value::word("-".repeat(width))
            });
        }
        out.write_all(lines.as_bytes())
    }

    pub fn write_row(&self, out: &mut impl Write, record: &R, context: &Context) -> io::Result<()> {
        let mut line = String::with_capacity(128);
        self.compose(&mut line, context, |column| match (column.field.read)(record, context) {
            // These are cut with a mark, like any text; only headings are not.
            Value::Absent(word) | Value::Unlimited(word) => Value::word(word),
            value => value,
        });
        out.write_all(line.as_bytes())
    }

    fn compose<'a>(
        &self,
        line: &mut String,
        context: &Context,
        value: impl Fn(&Column<R>) -> Value<'a>,
    ) {
        for (position, column) in self.columns.iter().enumerate() {
            let (start, value) = (line.len(), value(column));
            value.write(line, context);
            match &self.separation {
                Separation::Aligned => {
                    shorten(line, start, column.width, &value);
                    pad(line, start, column.width, column.align);
                    line.push(' ');
                }
                Separation::Parsable { delimiter, at_end_too } => {
                    if matches!(value, Value::Text(_)) {
                        escape_delimiter(line, start, delimiter);
                    }
                    if *at_end_too || position + 1 < self.columns.len() {
                        line.push_str(delimiter);
                    }
                }
            }
        }
        line.push('\n');
    }
}

/// Numbers and durations run over rather than mislead, and a time is cut so that `%10` is its date.
fn shorten(line: &mut String, start: usize, width: usize, value: &Value<'_>) {
    if width == 0 || matches!(value, Value::Number(_) | Value::Seconds(_)) {
        return;
    }
    if cut(line, start, width) && !matches!(value, Value::Time(_) | Value::Absent(_)) {
        line.pop();
        line.push('+');
    }
}

/// A user's text must not add a column, so the delimiter within it becomes `\x7c`.
fn escape_delimiter(line: &mut String, start: usize, delimiter: &str) {
    if delimiter.is_empty() {
        return;
    }
    // The end of the text and the start of a longer delimiter could make one too early.
    let ends_with_part =
        delimiter.char_indices().skip(1).any(|(end, _)| line[start..].ends_with(&delimiter[..end]));
    if ends_with_part || line[start..].contains(delimiter) {
        for character in line.split_off(start).chars() {
            if delimiter.starts_with(character) {
                let mut bytes = [0; 4];
                let _ = character
                    .encode_utf8(&mut bytes)
                    .bytes()
                    .try_for_each(|byte| write!(line, "\\x{byte:02x}"));
            } else {
                line.push(character);
            }
        }
    }
}

fn in_name_order<R>(table: &Table<R>) -> Vec<&'static Field<R>> {
    let mut fields: Vec<_> = table.fields().filter(|field| !field.heading.is_empty()).collect();
    fields.sort_by_cached_key(|field| field.heading.to_ascii_lowercase());
    fields
}

/// What `--helpformat` prints: four to a line.
pub fn field_list(entries: impl IntoIterator<Item = String>) -> String {
    let mut entries: Vec<String> = entries.into_iter().filter(|entry| !entry.is_empty()).collect();
    entries.sort_by_cached_key(|entry| entry.to_ascii_lowercase());
    let line = |entries: &[String]| {
        entries.iter().map(|entry| format!("{entry:<19}")).collect::<Vec<_>>().join(" ") + "\n"
    };
    entries.chunks(4).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::DurationStyle;

    type F = Field<&'static str>;

    const TABLE: Table<&str> = Table {
        subject: "job",
        sections: &[&[
            F::sized("JobName", 10, |name, _| Value::text(name.as_bytes())),
            F::sized("JobID", -4, |_, _| Value::word("7")),
            F::sized("Elapsed", 10, |_, _| Value::Seconds(47)),
        ]],
    };

    fn row(format: &str, separation: Separation, name: &'static str) -> String {
        let mut out = Vec::new();
        let report = Report::new(format, &TABLE, separation).unwrap();
        report.write_row(&mut out, &name, &Context::new(DurationStyle::Full)).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_is_cut_with_a_mark_and_durations_are_never_cut() {
        assert_eq!(
            row("job,jobn%4,ELAP%5", Separation::Aligned, "abcdef"),
            "7    abc+ 00:00:47 \n"
        );
    }

    #[test]
    fn a_name_cannot_add_a_column_to_parsable_output() {
        let by = |delimiter: &str| Separation::Parsable {
            delimiter: delimiter.into(),
            at_end_too: false,
        };
        assert_eq!(row("JobName,JobID", by("|"), "a|b"), "a\\x7cb|7\n");
        assert_eq!(row("JobName,JobID", by(";"), "a|b"), "a|b;7\n");
        assert_eq!(row("JobName,JobID", by("::"), "a:"), "a\\x3a::7\n");
    }
}
