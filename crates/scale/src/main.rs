use std::process::ExitCode;

use clap::Parser;

fn main() -> anyhow::Result<ExitCode> {
    let report = drover_scale::run(&drover_scale::Options::parse())?;
    Ok(if report.misses().next().is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
