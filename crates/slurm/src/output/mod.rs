//! How the querying commands print: typed values, the fields that read them from a record, and
//! the layouts that arrange fields as columns, `Key=value` words or JSON.
//!
//! Every piece of text passes through [`Value::write`], which escapes control characters, so no
//! layout can be made to forge a row or drive the terminal.

mod clock;
mod columns;
mod context;
mod field;
pub mod json;
mod report;
mod sort;
mod template;
mod units;
mod value;

pub use clock::Clock;
pub use columns::Columns;
pub use context::Context;
pub use field::{Field, FormatError, Table};
pub use report::{Report, Separation, field_list};
pub use sort::Order;
pub use template::Template;
pub use units::{DurationStyle, SizeStyle, Unit, cpu_time, duration, size};
pub use value::Value;

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};

use drover_model::Escaped;

use crate::failure::Failure;

pub type Stdout = BufWriter<StdoutLock<'static>>;

/// Runs `print` with a buffered stdout, and flushes what it wrote even if it fails.
pub fn with_stdout<T>(print: impl FnOnce(&mut Stdout) -> Result<T, Failure>) -> Result<T, Failure> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let result = print(&mut out);
    out.flush()?;
    result
}

/// For the messages that Slurm prints without the command's name, which tools compare whole.
pub fn bare_failure(message: impl Display) -> Failure {
    let line = format!("{}\n", Escaped(message.to_string().as_bytes()));
    let _ = io::stderr().write_all(line.as_bytes());
    Failure::silent(1)
}

impl From<FormatError> for Failure {
    fn from(error: FormatError) -> Self {
        Self::new(error)
    }
}
