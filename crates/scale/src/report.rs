//! Figures, printed beside their targets as they come.

use std::io::Write;

#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// The figure is only of interest.
    None,
}

#[derive(Default)]
pub struct Report {
    /// Each figure's name, and whether it meets its target.
    figures: Vec<(String, bool)>,
}

/// A reader that has gone is no reason to leave daemons running.
fn print(line: &str) {
    let _ = writeln!(std::io::stdout(), "{}", line.trim_end());
}

impl Report {
    pub(crate) fn heading(&self, text: &str) {
        print(&format!("\n{text}"));
    }

    pub(crate) fn add(&mut self, name: &str, value: f64, target: Target) {
        let (wanted, is_met) = match target {
            Target::AtMost(most) => (format!("at most {most}"), value <= most),
            Target::AtLeast(least) => (format!("at least {least}"), value >= least),
            Target::None => (String::new(), true),
        };
        let decimals = if value.abs() >= 100.0 || value.fract() == 0.0 { 0 } else { 2 };
        let verdict = if is_met { "" } else { "MISSED" };
        print(&format!("  {name:<56}{value:>9.decimals$}  {wanted:<15}{verdict}"));
        self.figures.push((name.to_owned(), is_met));
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.figures.iter().map(|(name, _)| name.as_str())
    }

    pub fn misses(&self) -> impl Iterator<Item = &str> {
        self.figures.iter().filter(|(_, is_met)| !is_met).map(|(name, _)| name.as_str())
    }
}
