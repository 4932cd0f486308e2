//! The rows of jobs and steps, with the plain columns that the views show.

use std::borrow::Cow;

use drover_model::{Bytes, Ending, Escaped, Exit, Job, Step, hostlist};

use crate::sql::{Batch, Value, values};
use crate::{Error, NOT_ENDED, encode, step_number};

macro_rules! put_job {
    ($also:literal) => {
        concat!(
            "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14,
                ?15, ?16, ?17, ?18, ?19, ?20, ?21, ?22, ?23, ?24, ?25)
             ON CONFLICT (id, attempt) DO UPDATE SET record = ?8, task = ?9, account = ?11, qos = ?12,
                partitions = ?13, name = ?14, state = ?15, exit_code = ?16, exit_signal = ?17,
                started = ?18, elapsed = ?19, time_limit = ?20, nodes = ?21, cpus = ?22, gpus = ?23,
                memory_mb = ?24, node_list = ?25",
            $also
        )
    };
}

/// A row that is there already keeps its entries in the indexes, unless the job has finished.
static PUT_UNFINISHED: &str = put_job!("");
static PUT_FINISHED: &str = put_job!(", ended = ?7");
static PUT_STEP: &str = "
    INSERT INTO steps VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16)
    ON CONFLICT (job, attempt, step) DO UPDATE SET ended = ?4, record = ?5, name = ?6, state = ?7,
        exit_code = ?8, exit_signal = ?9, started = ?10, nodes = ?11, tasks = ?12, cpus = ?13,
        node_list = ?14, cpu_micros = ?15, peak_memory_bytes = ?16";

pub fn write<'a>(batch: &mut Batch<'a>, jobs: &'a [Job], steps: &'a [Step]) -> Result<(), Error> {
    for job in jobs {
        batch.add(if job.is_finished() { PUT_FINISHED } else { PUT_UNFINISHED }, job_row(job)?);
    }
    for step in steps {
        batch.add(PUT_STEP, step_row(step)?);
    }
    Ok(())
}

fn job_row(job: &Job) -> Result<Vec<Value<'_>>, Error> {
    let (run, ending, needs, shares) = (job.run(), job.ending(), &job.needs, job.allocation());
    let (exit_code, exit_signal) = exit(ending);
    let [nodes, cpus, gpus, memory_mb]: [u64; 4] = match run {
        None => [needs.nodes.into(), needs.cpus.into(), needs.gpus.into(), needs.memory_mb],
        Some(_) => [
            shares.len() as u64,
            sum(shares.iter().map(|share| share.cpus.len().into())),
            sum(shares.iter().map(|share| share.gpus.len() as u64)),
            sum(shares.iter().map(|share| share.memory_mb)),
        ],
    };
    let label = |label| Option::as_ref(label).map(|label: &Bytes| text(label));
    Ok(values![
        job.id,
        job.attempt,
        job.array.as_ref().map(|part| part.array),
        job.array_task(),
        job.owner.uid,
        job.submitted,
        ending.filter(|_| job.is_finished()).map_or(NOT_ENDED, |ending| ending.at.0),
        encode(job)?,
        job.array_task(),
        text(job.owner.name.as_bytes()),
        label(&job.spec.account),
        label(&job.spec.qos),
        job.partitions().join(","),
        text(&job.spec.name),
        job.code().name(),
        exit_code,
        exit_signal,
        run.map(|run| run.started),
        ending.map(|ending| job.elapsed(ending.at)),
        job.time_limit.seconds(),
        nodes,
        cpus,
        gpus,
        memory_mb,
        run.map(|_| hostlist::compress(job.nodes())),
    ])
}

fn step_row(step: &Step) -> Result<Vec<Value<'_>>, Error> {
    let ending = step.ending.as_ref();
    let (exit_code, exit_signal) = exit(ending);
    let usages = || step.parts.iter().filter_map(|part| Some(&part.result.as_ref()?.usage));
    Ok(values![
        step.key.run.job,
        step.key.run.attempt,
        step_number(step.key.step),
        ending.map(|ending| ending.at),
        encode(step)?,
        text(&step.spec.name),
        step.code().name(),
        exit_code,
        exit_signal,
        step.started,
        step.parts.len() as u64,
        step.task_count(),
        sum(step.parts.iter().map(|part| part.cpus.len().into())),
        hostlist::compress(step.nodes()),
        ending.map(|_| sum(usages().flat_map(|usage| [usage.user_micros, usage.system_micros]))),
        ending.and_then(|_| usages().map(|usage| usage.peak_memory_bytes).max()),
    ])
}

/// As `sacct` has it: one of the two is 0.
fn exit(ending: Option<&Ending>) -> (Option<u8>, Option<u8>) {
    let split = |ending: &Ending| match ending.exit {
        Exit::Code(code) => (code, 0),
        Exit::Signal(signal) => (0, signal),
    };
    ending.map(split).unzip()
}

fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

/// PostgreSQL takes neither NUL nor stray bytes as text, and a query's result goes to a terminal.
fn text(bytes: &[u8]) -> Value<'_> {
    Value::Text(match str::from_utf8(bytes) {
        Ok(plain) if bytes.iter().all(|byte| matches!(byte, b' '..=b'~')) => Cow::Borrowed(plain),
        _ => Escaped(bytes).to_string().into(),
    })
}
