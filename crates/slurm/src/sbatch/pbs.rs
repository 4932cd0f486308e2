//! `#PBS` lines as Slurm reads them, which is not as `qsub` does.
//!
//! Values keep Slurm's syntax and meaning: a bare `walltime` is minutes, and `mem` is for each node.
//! What Slurm passes over in silence is passed over with a warning.

use drover_model::{Bytes, GpuCount, MailEvent, Memory, NodeCount, Resources};

use super::options::{Request, file};
use crate::options::Arity::{Flag, Required};
use crate::options::{Grammar, Opt, Section, Value};
use crate::report;
use crate::request::{self, Export, MISUSE_STATUS, set};
use crate::values::date::{self, Toward};
use crate::values::{self, Invalid, dependency, duration, size};

const ONLY_QSUB: &str = "sbatch passes over it, as Slurm's does; submit the script with qsub";

pub const GRAMMAR: Grammar<Request> = Grammar {
    misuse_status: MISUSE_STATUS,
    ..Grammar::new("", "", &[Section { title: "#PBS", options: OPTIONS }])
};

type Entry = Opt<Request>;

#[rustfmt::skip]
const OPTIONS: &[Entry] = &[
    Entry::value("-a", "TIME", "--begin",
        |r, v| set(&mut r.spec.begin, Some(date::parse(v.text()?, Toward::Future)?))),
    Entry::value("-A", "NAME", "--account", |r, v| set(&mut r.spec.account, v.label()?)),
    Entry::value("-e", "FILE", "--error", |r, v| set(&mut r.spec.stderr, file(v))),
    Entry::value("-o", "FILE", "--output", |r, v| set(&mut r.spec.stdout, file(v))),
    Entry::flag("-h", "--hold", |r| r.hold = true),
    Entry::value("-J", "INDICES", "--array", |r, v| set(&mut r.own.array, Some(request::array(v)?))),
    Entry::value("-t", "INDICES", "--array", |r, v| set(&mut r.own.array, Some(request::array(v)?))),
    Entry::value("-l", "RESOURCES", "the job's size and limits", resources),
    Entry::value("-m", "EVENTS", "--mail-type", mail),
    Entry::value("-M", "ADDRESS", "--mail-user", |r, v| set(&mut r.spec.mail_user, Some(v.text()?.to_owned()))),
    Entry::value("-N", "NAME", "--job-name", |r, v| set(&mut r.spec.name, v.label()?.unwrap_or_default())),
    Entry::value("-p", "N", "--nice", |r, v| set(&mut r.spec.nice, v.number()?)),
    Entry::value("-q", "NAMES", "--partition",
        |r, v| set(&mut r.spec.partitions, v.list()?.map(str::to_owned).collect())),
    Entry::value("-v", "VARIABLES", "--export", export),
    Entry::value("-W", "depend=LIST|umask=MASK", "--dependency, or the umask", attribute),
    // Both hold already, unless other options undo them.
    Entry::flag("-V", "pass on every variable", |_| {}),
    Entry::value("-j", "oe", "join stderr to stdout", |_, v| {
        if v.0 != b"oe" {
            ignore("-j", v.text()?);
        }
        Ok(())
    }),
    Entry::advice("-c", Required, ONLY_QSUB),
    Entry::advice("-C", Required, ONLY_QSUB),
    Entry::advice("-I", Flag, ONLY_QSUB),
    Entry::advice("-k", Required, ONLY_QSUB),
    Entry::advice("-r", Required, ONLY_QSUB),
    Entry::advice("-S", Required, ONLY_QSUB),
    Entry::advice("-u", Required, ONLY_QSUB),
    Entry::advice("-z", Flag, ONLY_QSUB),
];

fn ignore(option: &str, what: &str) {
    report::warning(format!("#PBS {option} {what} has no effect here: {ONLY_QSUB}"));
}

fn mail(request: &mut Request, value: Value<'_>) -> Result<(), Invalid> {
    let letters = value.lowercase()?;
    if !letters.contains(['a', 'b', 'e', 'n']) {
        return Err("write n, or some of a, b and e".into());
    }
    let events = [('b', MailEvent::Begin), ('e', MailEvent::End), ('a', MailEvent::Fail)];
    for (letter, event) in events {
        if letters.contains(letter) && !letters.contains('n') && !request.spec.mail.contains(&event)
        {
            request.spec.mail.push(event);
        }
    }
    Ok(())
}

fn export(request: &mut Request, value: Value<'_>) -> Result<(), Invalid> {
    let lists = &mut request.own.pbs_exports;
    *lists = Bytes([lists, &b","[..], value.0].concat());
    set(&mut request.export, Export::parse(lists)?)
}

fn attribute(request: &mut Request, value: Value<'_>) -> Result<(), Invalid> {
    match value.lowercase()?.split_once('=') {
        Some(("depend", list)) => request.spec.dependency = dependency::parse(list)?,
        Some(("umask", mask)) => {
            let radix = if mask.starts_with('0') { 8 } else { 10 };
            let mask = u32::from_str_radix(mask, radix).ok().filter(|&mask| mask <= 0o777);
            request.own.umask = Some(mask.ok_or("write a mask such as umask=022")?);
        }
        _ => ignore("-W", value.text()?),
    }
    Ok(())
}

fn resources(request: &mut Request, value: Value<'_>) -> Result<(), Invalid> {
    let spec = &mut request.spec;
    let (mut selects, mut ncpus, mut mpiprocs) = (false, None, None);
    for entry in value.list()? {
        // Of these three alone, a colon ends the value and starts another resource.
        let starts_chunk = ["select=", "ncpus=", "mpiprocs="].iter().any(|n| entry.starts_with(n));
        for part in entry.split(|character| starts_chunk && character == ':') {
            let (name, text) = part.split_once('=').unwrap_or((part, ""));
            let resources = &mut spec.resources;
            match name.to_ascii_lowercase().as_str() {
                "walltime" | "cput" | "pcput" => {
                    spec.time_limit = Some(duration::time_limit(text)?)
                }
                "mem" => resources.memory = Some(Memory::PerNode(size::megabytes(text)?)),
                "file" => resources.tmp_disk_mb = Some(size::megabytes(text)?),
                "nice" => spec.nice = values::number(text)?,
                "naccelerators" => {
                    resources.gpus.per_node = vec![GpuCount::any(values::count(text)?)];
                    resources.gpus.is_gres = true;
                }
                "nodes" => nodes(resources, text)?,
                "proc" => resources.constraint = Some(text.to_owned()),
                "select" => {
                    (selects, resources.nodes) =
                        (true, Some(NodeCount::exactly(values::count(text)?)))
                }
                "ncpus" => ncpus = Some(values::count(text)?),
                "mpiprocs" => mpiprocs = Some(values::count(text)?),
                _ => ignore("-l", part),
            }
        }
    }
    let resources = &mut spec.resources;
    resources.min_cpus_per_node = ncpus.or(resources.min_cpus_per_node);
    resources.tasks_per_node = mpiprocs.or(resources.tasks_per_node);
    if let (true, Some(cpus), Some(tasks)) = (selects, ncpus, mpiprocs)
        && cpus > tasks
        && cpus.is_multiple_of(tasks)
    {
        resources.cpus_per_task = Some(cpus / tasks);
    }
    Ok(())
}

/// Every word that is no number is a node's name, and the counts are summed.
fn nodes(resources: &mut Resources, text: &str) -> Result<(), Invalid> {
    let (mut count, mut per_node) = (0u32, 0u32);
    resources.required_nodes.clear();
    for word in text.split(['+', ':']).filter(|word| !word.is_empty()) {
        match word.split_once('=') {
            Some(("ppn", tasks)) => per_node = per_node.saturating_add(values::count(tasks)?),
            Some(_) => {
                return Err(
                    format!("sbatch cannot place {word}; submit the script with qsub").into()
                );
            }
            None if word.starts_with(|first: char| first.is_ascii_digit()) => {
                count = count.saturating_add(values::count(word)?)
            }
            None => resources.required_nodes.push(word.into()),
        }
    }
    if count > 0 {
        resources.nodes = Some(NodeCount::exactly(count));
    }
    if per_node > 0 {
        resources.tasks = Some(per_node.saturating_mul(count.max(1)));
    }
    Ok(())
}
