//! The output options that `sacct` and `sstat` share.

use std::io::Write;

use crate::failure::Failure;
use crate::options::Value;
use crate::output::{self, Context, DurationStyle, Report, Separation, SizeStyle, Table};
use crate::values::Invalid;

#[derive(Default)]
pub struct ReportStyle {
    /// Each option that chooses fields adds to the others.
    pub fields: Vec<String>,
    pub list_fields: bool,
    pub no_heading: bool,
    /// Set for parsable output.
    pub delimiter_at_end: Option<bool>,
    pub delimiter: Option<String>,
    pub sizes: Option<SizeStyle>,
}

impl ReportStyle {
    pub fn add_fields(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.fields.push(value.text()?.to_owned());
        Ok(())
    }

    /// `--units` wins over this, whichever comes first.
    pub fn keep_units(&mut self) {
        self.sizes.get_or_insert(SizeStyle::Unconverted);
    }

    /// None when the user asked only for the list of fields, which is then printed.
    pub fn report<R>(&self, default: &str, table: &Table<R>) -> Result<Option<Report<R>>, Failure> {
        if self.list_fields {
            let list = output::field_list(table.names());
            return output::with_stdout(|out| Ok(out.write_all(list.as_bytes()).map(|()| None)?));
        }
        let separation = self.delimiter_at_end.map_or(Separation::Aligned, |at_end_too| {
            let delimiter = self.delimiter.clone().unwrap_or_else(|| "|".to_owned());
            Separation::Parsable { delimiter, at_end_too }
        });
        let format = if self.fields.is_empty() { default } else { &self.fields.join(",") };
        Ok(Some(Report::new(format, table, separation)?))
    }

    pub fn context(&self) -> Context {
        let mut context = Context::new(DurationStyle::Full);
        context.sizes = self.sizes.unwrap_or(context.sizes);
        context
    }
}
