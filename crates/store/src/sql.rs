//! Statements, values and rows, in the one form that both engines take.
//!
//! Statements are written in the SQL that the two share, with `?1` for a parameter. SQLite's
//! `INDEXED BY jobs_by_user` may be used too: PostgreSQL is given the text without it.

use std::borrow::Cow;

use drover_model::{JobId, Timestamp};
use minicbor::Decode;

use crate::Error;

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$($crate::sql::Value::from($value)),*] };
}
pub(crate) use values;

macro_rules! value_from {
    ($($source:ty => $variant:ident($convert:expr),)*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(source: $source) -> Self {
                Self::$variant(($convert)(source))
            }
        }
    )*};
}

value_from! {
    i64 => Integer(std::convert::identity),
    u32 => Integer(i64::from),
    u8 => Integer(i64::from),
    bool => Integer(i64::from),
    u64 => Integer(|number: u64| number.try_into().unwrap_or(i64::MAX)),
    JobId => Integer(crate::job_number),
    Timestamp => Integer(|at: Timestamp| at.0),
    &'a str => Text(Cow::Borrowed),
    String => Text(Cow::Owned),
    &'a [u8] => Bytes(Cow::Borrowed),
    Vec<u8> => Bytes(Cow::Owned),
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Row(pub Vec<Value<'static>>);

impl Row {
    pub fn integer(&self, column: usize) -> Result<i64, Error> {
        match self.0.get(column) {
            Some(Value::Integer(number)) => Ok(*number),
            _ => Err(Error::damaged("a number is missing")),
        }
    }

    pub fn bytes(&self, column: usize) -> Result<&[u8], Error> {
        match self.0.get(column) {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            Some(Value::Text(text)) => Ok(text.as_bytes()),
            _ => Err(Error::damaged("its contents are missing")),
        }
    }

    pub fn text(&self, column: usize) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(self.bytes(column)?).into_owned())
    }

    pub fn is_null(&self, column: usize) -> bool {
        self.0.get(column) == Some(&Value::Null)
    }

    pub fn record<T: for<'b> Decode<'b, ()>>(&self, column: usize) -> Result<T, Error> {
        Ok(minicbor::decode(self.bytes(column)?)?)
    }
}

/// Statements that run in order. PostgreSQL is sent them all before the first answer is awaited.
#[derive(Default)]
pub struct Batch<'a> {
    /// Each statement, with the parameters of each time in a row that it runs.
    pub runs: Vec<(&'a str, Vec<Vec<Value<'a>>>)>,
}

impl<'a> Batch<'a> {
    pub fn of(statement: &'a str, parameters: Vec<Value<'a>>) -> Self {
        Self::of_each(statement, [parameters])
    }

    pub fn of_each(statement: &'a str, each: impl IntoIterator<Item = Vec<Value<'a>>>) -> Self {
        let mut batch = Self::default();
        each.into_iter().for_each(|parameters| batch.add(statement, parameters));
        batch
    }

    pub fn add(&mut self, statement: &'a str, parameters: Vec<Value<'a>>) {
        match self.runs.last_mut() {
            Some((last, each)) if std::ptr::eq(*last, statement) => each.push(parameters),
            _ => self.runs.push((statement, vec![parameters])),
        }
    }
}

/// Is given each row as it arrives, and must not use any store meanwhile.
pub type Visitor<'a> = &'a mut dyn FnMut(Row) -> Result<(), Error>;

/// One connection to either engine. After an error it is only fit to be closed, which rolls back
/// any transaction that it had begun.
pub trait Connection {
    /// The store's path or URL.
    fn name(&self) -> String;

    fn run(&mut self, batch: &Batch<'_>, visit: Visitor<'_>) -> Result<(), Error>;

    /// Runs statements that have no parameters.
    fn script(&mut self, statements: &str) -> Result<(), Error>;

    /// Begins a transaction in which nobody else changes the format.
    fn begin_alone(&mut self) -> Result<(), Error>;

    /// Begins a transaction that sees the store as it is at one instant.
    fn begin_snapshot(&mut self) -> Result<(), Error>;

    /// 0 if the store is empty.
    fn format(&mut self) -> Result<u32, Error>;

    /// Takes the store to `format` from the one before, inside a transaction.
    fn apply(&mut self, migration: &crate::format::Migration, format: u32) -> Result<(), Error>;

    /// Hands over the rows of a query of any size a few at a time, inside a transaction.
    fn scan(
        &mut self,
        query: &str,
        take: &mut dyn FnMut(Vec<Row>) -> Result<(), Error>,
    ) -> Result<(), Error>;

    fn rows(&mut self, batch: &Batch<'_>) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        self.run(batch, &mut collecting(&mut rows))?;
        Ok(rows)
    }
}

pub const ROWS_PER_SCAN: usize = 500;

pub fn collecting(rows: &mut Vec<Row>) -> impl FnMut(Row) -> Result<(), Error> {
    |row| {
        rows.push(row);
        Ok(())
    }
}
