//! Columns under a ruled heading.

use std::io::{self, Write};

use drover_model::Escaped;

#[derive(Clone, Copy)]
pub enum Fit {
    /// Text that is too long ends in `*`.
    Cut,
    /// For what other commands are given, which must stay whole.
    Left,
    Right,
}

/// A title, with a `/` between its two lines if it has two, and a width.
pub type Column = (&'static str, usize, Fit);

pub struct Table<'a> {
    pub columns: &'a [Column],
    /// Cuts nothing.
    pub wide: bool,
}

impl Table<'_> {
    pub fn write_heading(&self, out: &mut impl Write) -> io::Result<()> {
        let titles =
            || self.columns.iter().map(|(title, ..)| title.split_once('/').unwrap_or(("", title)));
        if titles().any(|(upper, _)| !upper.is_empty()) {
            self.write_row(out, titles().map(|(upper, _)| upper.to_owned()))?;
        }
        self.write_row(out, titles().map(|(_, lower)| lower.to_owned()))?;
        self.write_row(out, self.columns.iter().map(|&(_, width, _)| "-".repeat(width)))
    }

    /// Cells beyond the last column follow it as they are.
    pub fn write_row(
        &self,
        out: &mut impl Write,
        cells: impl IntoIterator<Item = String>,
    ) -> io::Result<()> {
        let columns = self.columns.iter().chain(std::iter::repeat(&("", 0, Fit::Left)));
        let fit = |(cell, &(_, width, fit)): (String, &Column)| {
            let cell = Escaped(cell.as_bytes()).to_string();
            match fit {
                Fit::Cut if !self.wide && cell.chars().count() > width => {
                    format!("{cell:.kept$}*", kept = width - 1)
                }
                Fit::Cut | Fit::Left => format!("{cell:width$}"),
                Fit::Right => format!("{cell:>width$}"),
            }
        };
        let cells: Vec<String> = cells.into_iter().zip(columns).map(fit).collect();
        writeln!(out, "{}", cells.join(" ").trim_end())
    }
}
