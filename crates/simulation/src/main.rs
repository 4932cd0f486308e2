//! Runs a range of seeds, or replays one with its trace.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::process::ExitCode;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use drover_simulation::{Mechanism, Tally, simulate};

const USAGE: &str = "usage: drover-simulation FIRST..END   run these seeds, without END
       drover-simulation SEED         replay one, with its trace";

/// How many seeds are named for each kind of failure.
const EXAMPLES: usize = 4;

/// Thousands of times what a seed takes.
const HANG: Duration = Duration::from_secs(90);

fn main() -> ExitCode {
    // Each failure is printed with its seed instead.
    std::panic::set_hook(Box::new(|_| {}));
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let text = if let [only] = &arguments[..] { only.to_str() } else { None }.unwrap_or_default();
    let seeds =
        text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    let out = &mut io::stdout().lock();
    let passed = match (seeds, text.parse()) {
        (Some(seeds), _) if !Range::is_empty(&seeds) => survey(seeds, out),
        (_, Ok(seed)) => replay(seed, out),
        _ => {
            let _ = writeln!(io::stderr(), "{USAGE}");
            return ExitCode::from(2);
        }
    };
    if matches!(passed, Ok(true)) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64, out: &mut impl Write) -> io::Result<bool> {
    let verdict =
        simulate(seed, Some(Box::new(|line| drop(io::stdout().write_all(line.as_bytes())))));
    match &verdict.failure {
        Some(failure) => writeln!(out, "seed {seed} FAILED: {failure}")?,
        None => writeln!(out, "seed {seed} passed")?,
    }
    Ok(verdict.failure.is_none())
}

fn survey(seeds: Range<u64>, out: &mut impl Write) -> io::Result<bool> {
    let (mut tally, mut steps) = (Tally::default(), 0);
    let mut failures: BTreeMap<String, u64> = BTreeMap::new();
    let progress = watch_for_hangs();
    for seed in seeds.clone() {
        let _ = progress.send(seed);
        let verdict = simulate(seed, None);
        tally.add(&verdict.tally);
        steps += verdict.steps;
        let Some(failure) = verdict.failure else { continue };
        // The rule comes before the colon, and the particulars after it.
        let rule = failure.split(':').next().unwrap_or_default();
        let count = failures.entry(rule.to_owned()).or_default();
        *count += 1;
        if *count <= EXAMPLES as u64 {
            writeln!(out, "seed {seed} FAILED: {failure}")?;
        }
    }
    for &mechanism in Mechanism::ALL {
        writeln!(out, "{:>12} {mechanism:?}", tally.of(mechanism))?;
    }
    for (rule, count) in &failures {
        writeln!(out, "{count:>12} FAILED: {rule}")?;
    }
    let failed: u64 = failures.values().sum();
    writeln!(out, "{} seeds, {steps} steps, {failed} failed", seeds.end - seeds.start)?;
    Ok(failed == 0)
}

/// Ends the process if no new seed is sent for too long, as when the core loops for ever.
fn watch_for_hangs() -> Sender<u64> {
    let (progress, seeds) = mpsc::channel();
    std::thread::spawn(move || {
        let mut last = 0;
        loop {
            std::thread::sleep(HANG);
            let Some(seed) = seeds.try_iter().last() else { break };
            last = seed;
        }
        let _ = writeln!(io::stderr(), "seed {last} FAILED: it hangs");
        std::process::exit(1)
    });
    progress
}
