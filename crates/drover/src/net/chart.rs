//! Drawing in a terminal: bars over time, tables and shades.

use std::fmt::{self, Write};

use crate::words::amount;

/// With its labels, a chart fits 80 columns.
pub const WIDTH: usize = 60;
const HEIGHT: usize = 5;
pub const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn span(millis: u64) -> String {
    match millis / 1000 {
        ..60 => format!("{:.1} s", millis as f64 / 1000.0),
        seconds => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}

/// `rates` are bytes a second. Anything above nothing leaves a mark.
pub fn bars(out: &mut String, title: &str, rates: &[f64], millis: u64) -> fmt::Result {
    let peak = rates.iter().copied().fold(0.0, f64::max);
    if peak == 0.0 {
        return Ok(());
    }
    writeln!(out, "\n{title}")?;
    for row in (0..HEIGHT).rev() {
        let bar = |rate: &f64| {
            let eighths =
                ((rate / peak * (HEIGHT * 8) as f64).round() as usize).max((*rate > 0.0).into());
            EIGHTHS[eighths.saturating_sub(row * 8).min(8)]
        };
        let label = if row == HEIGHT - 1 { amount(peak) + "/s ┤" } else { "│".to_owned() };
        writeln!(out, "{label:>14}{}", rates.iter().map(bar).collect::<String>().trim_end())?;
    }
    writeln!(out, "{:>14}{}", "0 └", "─".repeat(rates.len()))?;
    writeln!(out, "{:>15}{:>width$}", "0", span(millis), width = rates.len() - 1)
}

/// The first `labels` columns are aligned left, and the others right.
pub fn table(out: &mut String, labels: usize, rows: &[Vec<String>]) -> fmt::Result {
    let widest = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(widest).collect();
    writeln!(out)?;
    for row in rows {
        let cell = |(column, (text, &width)): (usize, (&String, &usize))| match column < labels {
            true => format!("{text:<width$}"),
            false => format!("{text:>width$}"),
        };
        let cells: Vec<String> = row.iter().zip(&widths).enumerate().map(cell).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}

/// A square of shades, each in proportion to the largest cell.
pub fn shades(out: &mut String, labels: &[String], cells: &[Vec<u64>]) -> fmt::Result {
    let peak = cells.iter().flatten().copied().max().unwrap_or(0).max(1);
    let shade = |&bytes: &u64| {
        ["· ", "░░", "▒▒", "▓▓", "██"][(u128::from(bytes) * 4).div_ceil(peak.into()) as usize]
    };
    writeln!(
        out,
        "\nSent from each row to each column, in the same order; ██ is up to {}",
        amount(peak as f64)
    )?;
    let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
    for (label, row) in labels.iter().zip(cells) {
        writeln!(out, "{label:<width$}  {}", row.iter().map(shade).collect::<String>().trim_end())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_in_proportion_and_the_least_traffic_shows() {
        let mut text = String::new();
        bars(&mut text, "Sent", &[0.0, 0.001, 1024.0, 2048.0, 0.0, 0.0, 0.0], 7000).unwrap();
        let expected = "
Sent
  2.00 KiB/s ┤   █
             │   █
             │  ▄█
             │  ██
             │ ▁██
           0 └───────
              0 7.0 s
";
        assert_eq!(text, expected);
    }

    #[test]
    fn shades_run_from_nothing_to_the_largest_cell() {
        let mut text = String::new();
        shades(&mut text, &["a".into(), "bb".into()], &[vec![0, 1], vec![u64::MAX, 1 << 63]])
            .unwrap();
        assert!(text.ends_with("16.0 EiB\na   · ░░\nbb  ██▓▓\n"), "{text}");
    }
}
