//! `seff`: how much of its CPUs and memory a job used.

use std::ffi::OsString;
use std::io::{self, Write};

use drover_client::Client;
use drover_model::{Escaped, JobFilter, JobRef, Memory, Timestamp};
use drover_wire::call::History;

use crate::failure::Failure;
use crate::options::{Grammar, Opt, Section, Value};
use crate::output::{self, Context, DurationStyle, duration};
use crate::records::account::Account;
use crate::records::job_facts;
use crate::records::runs::EarlierRuns;
use crate::records::usage::{Metric, Statistic};
use crate::sampling;
use crate::selection::Target;

pub(crate) const GRAMMAR: Grammar<bool> = Grammar::new(
    "JOB...",
    "Reports how much of its CPUs and memory a job used.",
    &[Section {
        title: "Options",
        options: &[Opt::flag("-d --debug", "also print the figures unrounded", |raw| *raw = true)],
    }],
);

const NOT_FOUND_STATUS: u8 = 2;

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut raw = false;
    let mut targets = Vec::new();
    for operand in GRAMMAR.read(&mut raw, arguments)? {
        targets.extend(Value(&operand).text().and_then(Target::list).map_err(Failure::new)?);
    }
    if targets.is_empty() || targets.iter().any(|target| target.step.is_some()) {
        return Err(Failure::new("name a job, as in `seff 12` or `seff 12_3`"));
    }
    let client = Client::discover()?;
    let mut context = Context::new(DurationStyle::Full);
    context.cluster = client.cluster()?.settings.cluster_name;
    output::with_stdout(|out| {
        for (position, target) in targets.iter().enumerate() {
            let (job, steps) = find(&client, &target.job, context.now)?;
            if position > 0 {
                writeln!(out)?;
            }
            write_report(out, &job, &steps, raw, &context)?;
        }
        Ok(0)
    })
}

/// The job's row and its steps', with what the running ones have used so far.
fn find(
    client: &Client,
    reference: &JobRef,
    now: Timestamp,
) -> Result<(Account, Vec<Account>), Failure> {
    let history = History { from: None, until: None, all_attempts: false };
    let entries = client.list(JobFilter::job(reference.clone()), Some(history), true)?;
    // An array's id also belongs to one of its tasks, which is the one that Slurm reports.
    let entry = entries.into_iter().min_by_key(|entry| entry.job.id != reference.id);
    let entry = entry
        .ok_or_else(|| output::bare_failure("Job not found.").with_status(NOT_FOUND_STATUS))?;
    let mut earlier = EarlierRuns::of(client, std::slice::from_ref(&entry), true)?;
    let (mut job, mut steps) = Account::rows(entry, None);
    if steps.iter().any(|step| step.ending().is_none()) {
        let mut sampled = sampling::usage_by_step(client, job.job.reference())?;
        for row in &mut steps {
            if let Some((usage, step)) =
                row.step.as_ref().and_then(|step| Some((sampled.remove(&step.key)?, step)))
            {
                *row = Account::of_step(&job.job, step.clone(), usage);
            }
        }
    }
    earlier.add_to(&mut job, &mut steps, now);
    Ok((job, steps))
}

fn write_report(
    out: &mut impl Write,
    row: &Account,
    steps: &[Account],
    raw: bool,
    context: &Context,
) -> io::Result<()> {
    let (job, tres) = (&*row.job, row.tres());
    writeln!(out, "Job ID: {}", job.id)?;
    if job.array.is_some() {
        writeln!(out, "Array Job ID: {}", job_facts::display_id(job, context))?;
    }
    writeln!(out, "Cluster: {}", context.cluster)?;
    let names = format!("{}/{}", job.owner.name, context.group_name(job.owner.gid));
    writeln!(out, "User/Group: {}", Escaped(names.as_bytes()))?;
    let state = row.code().name();
    match row.ending() {
        Some(_) => writeln!(out, "State: {state} (exit code {})", row.exit_code().status)?,
        None => writeln!(out, "State: {state}")?,
    }
    match tres.cpus {
        1 => writeln!(out, "Cores: 1")?,
        cpus => {
            writeln!(out, "Nodes: {}\nCores per node: {}", tres.nodes, cpus / tres.nodes.max(1))?
        }
    }
    if job.run().is_none() {
        return writeln!(out, "Efficiency not available for jobs in the {state} state.");
    }

    let used_micros = steps.iter().map(Account::cpu_micros).fold(0, u64::saturating_add);
    let elapsed = row.elapsed(context.now);
    let held = row.cpu_seconds_held(context.now);
    // Whole seconds would put a short job far above or below its true share.
    let held_millis = job_facts::elapsed_millis(job, context.now).saturating_mul(tres.cpus);
    let held_micros = held_millis.saturating_add(row.earlier.cpu_millis) as f64 * 1e3;
    let time = |seconds| duration(seconds, DurationStyle::Full);
    writeln!(out, "CPU Utilized: {}", time(used_micros / 1_000_000))?;
    writeln!(
        out,
        "CPU Efficiency: {:.2}% of {} core-walltime",
        percent(used_micros as f64, held_micros),
        time(held)
    )?;
    writeln!(out, "Job Wall-clock time: {}", time(elapsed))?;

    let peak = steps
        .iter()
        .filter_map(|step| step.usage.statistic(Metric::Memory, Statistic::Total))
        .max()
        .unwrap_or(0);
    let granted = tres.memory_mb as f64 * MEGABYTE;
    let (sharers, each) = match job_facts::memory(job) {
        Memory::PerCpu(_) => (tres.cpus, "core"),
        Memory::PerNode(_) | Memory::PerGpu(_) => (tres.nodes, "node"),
    };
    let estimate = if tres.nodes > 1 { " (estimated maximum)" } else { "" };
    writeln!(out, "Memory Utilized: {}{estimate}", bytes(peak as f64))?;
    let (share, per_sharer) =
        (percent(peak as f64, granted), bytes(granted / sharers.max(1) as f64));
    writeln!(out, "Memory Efficiency: {share:.2}% of {} ({per_sharer}/{each})", bytes(granted))?;
    if row.ending().is_none() {
        writeln!(out, "WARNING: Efficiency statistics may be misleading for {state} jobs.")?;
    }
    if raw {
        writeln!(
            out,
            "CPU microseconds: {used_micros} of {held_micros}\nPeak bytes: {peak} of {granted}"
        )?;
    }
    Ok(())
}

const MEGABYTE: f64 = 1_048_576.0;

fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * part / whole } else { 0.0 }
}

fn bytes(count: f64) -> String {
    let (mut amount, mut unit) = (count / MEGABYTE, "MB");
    for larger in ["GB", "TB", "PB"] {
        if amount >= 1024.0 {
            (amount, unit) = (amount / 1024.0, larger);
        }
    }
    format!("{amount:.2} {unit}")
}
