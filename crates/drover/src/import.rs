//! `drover import`.

use std::io::Write;
use std::path::Path;

use drover_import::Weight;

use crate::output;

/// The configuration goes to stdout, and the list of what it lacks to stderr.
pub fn run(file: &Path) -> anyhow::Result<()> {
    let imported = drover_import::import(file)?;
    output::print(&imported.toml)?;
    let mut report = String::new();
    for (weight, title) in [
        (Weight::Needless, "Not carried over, and not needed:"),
        (Weight::Matters, "Not carried over, or only in part; look at each:"),
    ] {
        let omissions = imported.omissions.iter().filter(|omission| omission.weight == weight);
        let lines: String = omissions.map(|omission| format!("{omission}\n")).collect();
        if !lines.is_empty() {
            report += &format!("\n{title}\n{lines}");
        }
    }
    let _ = std::io::stderr().write_all(report.as_bytes());
    Ok(())
}
