//! The two format languages of `squeue` and `sinfo`: `-o '%.9P %j'` and `-O Partition:.9,Name`.

use std::io::{self, Write};

use super::field::{Align, cut, leading_width, pad};
use super::{Context, Field, FormatError, Table, Value};

const DEFAULT_NAMED_WIDTH: usize = 20;
/// A column that is fitted to its contents is never narrower than this.
const NARROWEST_FITTED: usize = 9;

pub struct Columns<R: 'static> {
    prefix: String,
    columns: Vec<Column<R>>,
}

struct Column<R: 'static> {
    field: &'static Field<R>,
    /// 0 takes what each value needs.
    width: usize,
    fitted: bool,
    align: Align,
    suffix: String,
}

impl<R> Columns<R> {
    /// `-o`: each field is `%[.][WIDTH]LETTER`, and other text is kept.
    pub fn from_letters(format: &str, table: &Table<R>) -> Result<Self, FormatError> {
        if format.eq_ignore_ascii_case("%all") {
            return Ok(Self::all(table));
        }
        let mut layout = Self { prefix: String::new(), columns: Vec::new() };
        let mut rest = format;
        while let Some((text, after)) = rest.split_once('%') {
            layout.text_at_end().push_str(text);
            if after.is_empty() || after.starts_with('%') {
                layout.text_at_end().push('%');
                rest = after.get(1..).unwrap_or_default();
                continue;
            }
            let (align, after) = alignment(after);
            let (width, after) = leading_width(after)?;
            let fitted = after.starts_with('#');
            let mut characters = after[usize::from(fitted)..].chars();
            let field = table.lettered(characters.next().unwrap_or(' '))?;
            layout.columns.push(Column { field, width, fitted, align, suffix: String::new() });
            rest = characters.as_str();
        }
        layout.text_at_end().push_str(rest);
        Ok(layout)
    }

    /// `-O`: a list of `NAME[:[.][WIDTH][SUFFIX]]`.
    pub fn from_names(format: &str, table: &Table<R>) -> Result<Self, FormatError> {
        let mut columns = Vec::new();
        for item in format.split(',').filter(|item| !item.trim().is_empty()) {
            let (name, align, (width, suffix)) = match item.split_once(':') {
                None => (item, Align::Left, (DEFAULT_NAMED_WIDTH, "")),
                Some((name, shape)) => {
                    let (align, shape) = alignment(shape);
                    (name, align, leading_width(shape)?)
                }
            };
            if name.trim().eq_ignore_ascii_case("all") {
                columns.extend(Self::all(table).columns);
            } else {
                let field = table.named(name.trim())?;
                columns.push(Column { field, width, fitted: false, align, suffix: suffix.into() });
            }
        }
        Ok(Self { prefix: String::new(), columns })
    }

    fn all(table: &Table<R>) -> Self {
        let fields = ('a'..='z').chain('A'..='Z').filter_map(|letter| table.lettered(letter).ok());
        let column = |field| Column {
            field,
            width: 0,
            fitted: false,
            align: Align::Left,
            suffix: "|".into(),
        };
        let mut layout = Self { prefix: String::new(), columns: fields.map(column).collect() };
        layout.text_at_end().clear();
        layout
    }

    fn text_at_end(&mut self) -> &mut String {
        self.columns.last_mut().map_or(&mut self.prefix, |column| &mut column.suffix)
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> {
        self.columns.iter().map(|column| column.field)
    }

    pub fn shows(&self, name: &str) -> bool {
        self.fields().any(|field| field.is_named(name))
    }

    /// Widens each `%#` column to hold the longest of these records' values.
    pub fn fit(&mut self, records: &[R], context: &Context) {
        for column in self.columns.iter_mut().filter(|column| column.fitted) {
            let length =
                |record| (column.field.read)(record, context).to_text(context).chars().count();
            column.width = records.iter().map(length).fold(NARROWEST_FITTED, usize::max);
        }
    }

    pub fn write_heading(&self, out: &mut impl Write, context: &Context) -> io::Result<()> {
        let mut line = String::new();
        self.compose(&mut line, context, |field| Value::word(field.heading));
        out.write_all(line.as_bytes())
    }

    pub fn write_rows(
        &self,
        out: &mut impl Write,
        records: impl IntoIterator<Item = R>,
        context: &Context,
    ) -> io::Result<()> {
        let mut line = String::new();
        records.into_iter().try_for_each(|record| {
            self.compose(&mut line, context, |field| (field.read)(&record, context));
            out.write_all(line.as_bytes())
        })
    }

    fn compose<'a>(
        &self,
        line: &mut String,
        context: &Context,
        value: impl Fn(&Field<R>) -> Value<'a>,
    ) {
        line.clone_from(&self.prefix);
        for column in &self.columns {
            let (start, value) = (line.len(), value(column.field));
            value.write(line, context);
            if column.width > 0 {
                // Slurm lets these run over when right-aligned, and scripts rely on `%.1N`.
                let runs_over = matches!(value, Value::Hosts(_) | Value::Seconds(_));
                if !runs_over || column.align == Align::Left {
                    cut(line, start, column.width);
                }
                pad(line, start, column.width, column.align);
            }
            line.push_str(&column.suffix);
        }
        line.push('\n');
    }
}

/// Slurm marks right alignment with a dot. People used to `printf` mark left alignment too.
fn alignment(shape: &str) -> (Align, &str) {
    match shape.as_bytes() {
        [b'.', ..] => (Align::Right, &shape[1..]),
        [b'-', b'0'..=b'9', ..] => (Align::Left, &shape[1..]),
        _ => (Align::Left, shape),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::output::DurationStyle;

    const TABLE: Table<Vec<u8>> = Table {
        subject: "job",
        sections: &[&[
            Field::<Vec<u8>>::new("Name", "NAME", |name, _| Value::text(name)).letter('j')
        ]],
    };

    fn row(layout: &Columns<Vec<u8>>, name: &[u8]) -> String {
        let mut out = Vec::new();
        layout.write_rows(&mut out, [name.to_vec()], &Context::new(DurationStyle::Short)).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn widths_count_characters_and_other_text_is_kept() {
        let layout = Columns::from_letters("<%3j|%.6j|%-6j|%j> 5%% %", &TABLE).unwrap();
        assert_eq!(row(&layout, "éèêë".as_bytes()), "<éèê|  éèêë|éèêë  |éèêë> 5% %\n");
        let layout = Columns::from_names("name:|, NAME:.4x,", &TABLE).unwrap();
        assert_eq!(row(&layout, b"ab"), "ab|  abx\n");
    }

    #[test]
    fn unknown_fields_and_huge_widths_are_refused_by_name() {
        let refusal = |format| Columns::from_letters(format, &TABLE).err().unwrap().to_string();
        assert!(refusal("%j %.5y").contains("%y"));
        assert!(refusal("%99999999999999999999j").contains("99999999999999999999"));
        assert!(Columns::from_names("Nome", &TABLE).err().unwrap().to_string().contains("Nome"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_record_is_one_printable_line_whatever_its_name_and_format(
            format in "(%|j|é|#|\\.|-|[0-9]|name|:|,| ){0,8}",
            name in prop::collection::vec(any::<u8>(), 0..20),
        ) {
            let layouts = [Columns::from_letters(&format, &TABLE), Columns::from_names(&format, &TABLE)];
            for layout in layouts.iter().flatten() {
                let row = row(layout, &name);
                prop_assert_eq!(row.find(char::is_control), Some(row.len() - 1));
            }
        }
    }
}
