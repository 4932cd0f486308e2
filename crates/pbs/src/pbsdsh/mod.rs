//! `pbsdsh`: runs a command on a job's slots, as TM tasks.

mod relay;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use drover_client::{Client, own_task, parse_pbs_id};
use drover_model::limits::TASKS_PER_STEP;
use drover_model::{Bytes, Job, JobFilter, TaskId, TaskSpec};
use drover_slurm::options::{Grammar, Operands, Opt, Section};
use drover_slurm::report;
use drover_wire::task::Outline;
use relay::Relay;

use crate::Failure;

#[derive(Default)]
pub(crate) struct Options {
    copies: Option<u32>,
    slot: Option<u32>,
    host: Option<String>,
    once_per_node: bool,
    in_turn: bool,
    /// Torque's `-o` captures the output, which is always done. OpenPBS's waits for no obituary.
    has_o: bool,
    verbose: bool,
    variables: Vec<String>,
    all_variables: bool,
}

pub(crate) const GRAMMAR: Grammar<Options> = Grammar {
    operands: Operands::EndOptions,
    ..crate::grammar(
        "[-c COPIES | -n SLOT | -h NODE] [-e NAMES | -E] [-o] [-s] [-u] [-v] [--] PROGRAM [ARGUMENT...]",
        "Run a program once for each line of $PBS_NODEFILE, and relay its output.",
        &[Section {
            title: "Options",
            options: &[
                Opt::value(
                    "-c",
                    "COPIES",
                    "on the first lines, and round again if there are too few",
                    |options, value| {
                        options.copies = Some(value.number()?);
                        Ok(())
                    },
                ),
                Opt::value("-n", "SLOT", "once, on this line, counted from 0", |options, value| {
                    options.slot = Some(value.number()?);
                    Ok(())
                }),
                Opt::value("-h", "NODE", "once, on this node", |options, value| {
                    options.host = Some(value.text()?.to_owned());
                    Ok(())
                }),
                Opt::flag("-u", "once on each node", |options| options.once_per_node = true),
                Opt::flag("-s", "one copy after another", |options| options.in_turn = true),
                Opt::flag(
                    "-o",
                    "in a job that uses select=, do not wait for the copies; in others, relay their output, as always",
                    |options| options.has_o = true,
                ),
                Opt::value(
                    "-e",
                    "NAMES",
                    "pass these variables on; NAME=VALUE sets one",
                    |options, value| {
                        options.variables.extend(value.list()?.map(str::to_owned));
                        Ok(())
                    },
                ),
                Opt::flag("-E", "pass all variables on", |options| options.all_variables = true),
                Opt::flag("-v", "report each start and exit", |options| options.verbose = true),
            ],
        }],
    )
};

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut options = Options::default();
    let mut words = GRAMMAR.read(&mut options, arguments)?;
    let program = words.first_mut().ok_or_else(|| Failure::misuse("name a program to run"))?;
    // Tasks start where the job did, and the script may have moved since.
    if program.contains(&b'/') && program.as_path().exists() {
        *program = std::path::absolute(program.as_path())?.into();
    }
    let job = std::env::var("PBS_JOBID").ok().and_then(|id| parse_pbs_id(&id));
    let (job, parent) = job.zip(own_task()).ok_or_else(|| {
        Failure::new("not executing under PBS; run it in a job that qsub has started")
    })?;
    let client = Client::discover()?;
    let (tasks, outline) = client.tasks_of(job.clone())?;
    let is_openpbs = client.jobs(JobFilter::job(job))?.iter().any(is_written_for_openpbs);
    let is_relayed = !(options.has_o && is_openpbs);
    let environment = options.environment();
    let mut relay = Relay::new(outline.is_sandboxed, options.verbose);
    for (slot, node) in options.slots(&outline, is_openpbs)? {
        let spec = TaskSpec { slot, parent, is_relayed, attached_pid: None };
        let (step, session) = tasks.start(spec, words.clone(), environment.clone())?;
        let name = format!("task {} on {node} (slot {slot})", TaskId::of_step(step.step));
        if options.verbose {
            report::note(format_args!("spawned {name}"));
        }
        if is_relayed {
            relay.add(name, &client, step, session);
        }
        if options.in_turn {
            relay.finish()?;
        } else {
            relay.catch_up()?;
        }
    }
    relay.finish()
}

fn is_written_for_openpbs(job: &Job) -> bool {
    job.spec.pbs.as_ref().is_some_and(|pbs| pbs.ncpus.is_some())
}

impl Options {
    /// Each with its node.
    fn slots<'a>(
        &self,
        outline: &'a Outline,
        is_openpbs: bool,
    ) -> Result<Vec<(u32, &'a str)>, Failure> {
        let mut slots: Vec<(u32, &str)> =
            (0..).zip(outline.slots().map(|group| &*group.node)).collect();
        if self.once_per_node {
            slots.dedup_by_key(|(_, node)| *node);
        }
        let count = slots.len();
        let mut all = slots.into_iter();
        let one = match (self.copies, self.slot, &self.host) {
            (None, None, None) => return Ok(all.collect()),
            (Some(copies @ ..=TASKS_PER_STEP), None, None) => {
                return Ok(all.cycle().take(copies as usize).collect());
            }
            (Some(_), None, None) => Err(format!("-c goes up to {TASKS_PER_STEP}")),
            (None, Some(slot), None) => {
                // OpenPBS counts round again, where Torque refuses.
                let position =
                    if is_openpbs { slot as usize % count.max(1) } else { slot as usize };
                all.nth(position)
                    .ok_or_else(|| format!("-n counts from 0, and the job has {count} slots"))
            }
            (None, None, Some(host)) => all
                .find(|(_, node)| node.eq_ignore_ascii_case(host))
                .ok_or_else(|| format!("the job has no node {host}; see $PBS_NODEFILE")),
            _ => Err("give only one of -c, -n and -h".to_owned()),
        };
        Ok(vec![one.map_err(Failure::misuse)?])
    }

    fn environment(&self) -> Vec<Bytes> {
        let is_named =
            |name: &OsString| self.variables.iter().any(|wanted| name == wanted.as_str());
        let passed = std::env::vars_os().filter(|(name, _)| self.all_variables || is_named(name));
        let passed =
            passed.map(|(name, value)| Bytes([name.as_bytes(), value.as_bytes()].join(&b'=')));
        let set = self.variables.iter().filter(|entry| entry.contains('='));
        passed.chain(set.map(|entry| entry.as_str().into())).collect()
    }
}
