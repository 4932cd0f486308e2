//! What `squeue` and `sinfo` share: the choice of a layout, the lines above it, and repetition.

use std::io::Write;
use std::time::Duration;

use drover_model::Bytes;

use crate::failure::Failure;
use crate::options::Value;
use crate::output::{self, Columns, Context, DurationStyle, SizeStyle, Stdout, Table, json};
use crate::selection::Clusters;
use crate::values::{self, Invalid};

#[derive(Default)]
pub struct View {
    /// The last of `-o` and `-O`, and whether it was `-O`.
    format: Option<(String, bool)>,
    pub sort: Option<String>,
    pub long: bool,
    pub no_heading: bool,
    pub no_convert: bool,
    pub json: bool,
    pub verbose: bool,
    pub clusters: Clusters,
    pub field_help: Option<FieldHelp>,
    interval: Option<Duration>,
}

#[derive(Clone, Copy)]
pub enum FieldHelp {
    Letters,
    Names,
}

/// `--json[=PARSER]`.
pub fn choose_json(json: &mut bool, parser: Option<Value<'_>>) -> Result<(), Invalid> {
    let parser = parser.map_or(Ok("latest"), Value::text)?;
    if !["latest", json::DATA_PARSER].contains(&parser.trim_start_matches("data_parser/")) {
        return Err(format!("the only data parser is {}", json::DATA_PARSER).into());
    }
    *json = true;
    Ok(())
}

pub fn refuse_operands(operands: &[Bytes]) -> Result<(), Failure> {
    match operands.first() {
        Some(word) => {
            Err(Failure::new(format!("Unrecognized option: {word}; --help lists the options")))
        }
        None => Ok(()),
    }
}

impl View {
    pub fn set_format(&mut self, value: Value<'_>, by_name: bool) -> Result<(), Invalid> {
        self.format = Some((str::from_utf8(value.0)?.to_owned(), by_name));
        Ok(())
    }

    pub fn set_sort(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.sort = Some(value.text()?.to_owned());
        Ok(())
    }

    pub fn set_interval(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        match values::duration::seconds_or_units(value.text()?)? {
            0 => return Err("the interval must be at least a second".into()),
            seconds => self.interval = Some(Duration::from_secs(seconds)),
        }
        Ok(())
    }

    pub fn columns<R>(&self, default: &str, table: &Table<R>) -> Result<Columns<R>, Failure> {
        Ok(match &self.format {
            Some((format, true)) => Columns::from_names(format, table)?,
            Some((format, false)) => Columns::from_letters(format, table)?,
            None => Columns::from_letters(default, table)?,
        })
    }

    pub fn context(&self) -> Context {
        let mut context = Context::new(DurationStyle::Short);
        if self.no_convert {
            context.sizes = SizeStyle::Unconverted;
        }
        context
    }

    /// Answers `--helpformat` or `--helpFormat`, and says whether one was given.
    pub fn print_field_help<R>(&self, table: &Table<R>) -> Result<bool, Failure> {
        let list = match self.field_help {
            None => return Ok(false),
            Some(FieldHelp::Letters) => output::field_list(table.letters()),
            Some(FieldHelp::Names) => output::field_list(table.names()),
        };
        output::with_stdout(|out| Ok(out.write_all(list.as_bytes())?))?;
        Ok(true)
    }

    pub fn write_heading<R>(
        &self,
        out: &mut Stdout,
        columns: &Columns<R>,
        context: &Context,
    ) -> Result<(), Failure> {
        if self.no_heading {
            return Ok(());
        }
        if self.long || self.verbose || self.interval.is_some() {
            writeln!(out, "{}", context.date_of(context.now))?;
        }
        if self.clusters.were_named() {
            writeln!(out, "CLUSTER: {}", context.cluster)?;
        }
        Ok(columns.write_heading(out, context)?)
    }

    /// Prints once, or under `--iterate` until the command is interrupted.
    pub fn repeat(
        &self,
        mut print: impl FnMut(&mut Stdout) -> Result<(), Failure>,
    ) -> Result<u8, Failure> {
        output::with_stdout(|out| {
            print(out)?;
            while let Some(interval) = self.interval {
                writeln!(out)?;
                out.flush()?;
                std::thread::sleep(interval);
                print(out)?;
            }
            Ok(0)
        })
    }
}
