//! `scancel`: ends or signals jobs and steps.

use std::ffi::OsString;
use std::io::{self, Write};

use drover_client::Client;
use drover_model::{Job, JobAction, JobFilter, JobRef, Refusal, RefusalKind, SignalTarget, StepId};

use crate::failure::{Failure, wording};
use crate::options::{Arity, Grammar, Opt, Section, Value};
use crate::records::state;
use crate::selection::{Clusters, Selection, Target};
use crate::{report, values};

#[derive(Default)]
pub(crate) struct Settings {
    selection: Selection,
    clusters: Clusters,
    signal: Option<u8>,
    script_only: bool,
    script_too: bool,
    ask: bool,
    quiet: bool,
    verbose: bool,
}

type O = Opt<Settings>;

pub(crate) const GRAMMAR: Grammar<Settings> = Grammar::new(
    "[OPTIONS] [JOB[_TASKS][.STEP]...]",
    "Ends jobs or steps, or sends them a signal. A job must pass every filter given.",
    &[
        Section { title: "Choosing jobs", options: CHOICE },
        Section { title: "Acting", options: ACTION },
    ],
);

#[rustfmt::skip]
const CHOICE: &[O] = &[
    O::value("-u --user", "USERS", "jobs of these users", |s, v| s.selection.users(v)).variables("SCANCEL_USER"),
    O::flag("--me", "your own jobs", |s| s.selection.only_mine()),
    O::value("-n --name --jobname", "NAME", "jobs with this name", |s, v| {
        s.selection.filter.names = vec![v.bytes()];
        Ok(())
    }).variables("SCANCEL_NAME"),
    O::value("-t --state", "STATES", "jobs that are PENDING, RUNNING or SUSPENDED", |s, v| s.selection.states(v)).variables("SCANCEL_STATE"),
    O::value("-p --partition", "NAMES", "jobs in these partitions", |s, v| s.selection.partitions(v)).variables("SCANCEL_PARTITION"),
    O::value("-w --nodelist", "NODES", "jobs on these nodes", |s, v| s.selection.nodes(v)),
    O::value("-A --account", "NAMES", "jobs of these accounts", |s, v| s.selection.accounts(v)).variables("SCANCEL_ACCOUNT"),
    O::value("-q --qos", "NAMES", "jobs with these qualities of service", |s, v| s.selection.qos(v)).variables("SCANCEL_QOS"),
    O::value("--wckey", "NAMES", "jobs with these keys", |s, v| s.selection.wckeys(v)).variables("SCANCEL_WCKEY"),
    O::value("-R --reservation", "NAME", "jobs in this reservation", |s, v| s.selection.reservations(v)),
    O::value("-M --clusters --cluster", "NAMES", "this cluster's name, or all", |s, v| s.clusters.set(v)).variables("SLURM_CLUSTERS"),
    O::refused("--sibling", Arity::Required, "the cluster is in no federation"),
];

#[rustfmt::skip]
const ACTION: &[O] = &[
    O::value("-s --signal", "SIGNAL", "send this to the job's steps, and do not end it", |s, v| {
        let signal = values::signal::parse(v.text()?).map_err(|why| format!("Unknown job signal; {why}"))?;
        s.signal = Some(signal);
        Ok(())
    }),
    O::flag("-b --batch", "signal only the batch script's own process", |s| s.script_only = true).variables("SCANCEL_BATCH"),
    O::flag("-f --full", "signal the batch script and its children too", |s| s.script_too = true).variables("SCANCEL_FULL"),
    O::flag("-i --interactive", "ask before each job", |s| s.ask = true).variables("SCANCEL_INTERACTIVE"),
    O::flag("-Q --quiet", "a job that is gone is no error", |s| s.quiet = true),
    O::flag("-v --verbose", "say what is done", |s| s.verbose = true).variables("SCANCEL_VERBOSE"),
    O::flag("--ctld", "act through the controller, as always", |_| {}),
    O::flag("-H --hurry", "stage nothing out, as always", |_| {}),
    O::flag("-c --cron", "also jobs from scrontab; there are none", |_| {}),
];

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    let mut targets = Vec::new();
    let operands = GRAMMAR.read(&mut settings, arguments)?;
    for operand in &operands {
        targets.extend(Value(operand).text().and_then(Target::list).map_err(Failure::new)?);
    }
    // An id that came out empty must not leave the filters to act alone.
    let unfiltered =
        settings.selection.filter == JobFilter::default() && !settings.selection.matches_nothing;
    if targets.is_empty() && (unfiltered || !operands.is_empty()) {
        return Err(Failure::new(
            "No job identification provided; give job ids or a filter such as --me",
        ));
    }
    let client = Client::discover()?;
    settings.clusters.name(&client, false)?;
    settings.selection.resolve_nodes(&client)?;
    if settings.selection.matches_nothing {
        return Ok(0);
    }

    let mut failed = false;
    let (steps, jobs): (Vec<_>, Vec<_>) =
        targets.into_iter().partition(|target| target.step.is_some());
    if !jobs.is_empty() || steps.is_empty() {
        failed |=
            settings.act(&client, jobs.into_iter().map(|target| target.job).collect(), None)?;
    }
    for target in steps {
        failed |= settings.act(&client, vec![target.job], target.step)?;
    }
    Ok(failed.into())
}

impl Settings {
    fn action(&self, step: Option<StepId>) -> JobAction {
        let target = match step {
            Some(step) => SignalTarget::Step(step),
            None if self.script_too => SignalTarget::Everything,
            None if self.script_only => SignalTarget::Script,
            None => SignalTarget::Steps,
        };
        match (self.signal, step) {
            (Some(signal), _) => JobAction::Signal { signal, target },
            // As in Slurm, a step that is cancelled by itself gets no grace time.
            (None, Some(StepId::Numbered(_))) => {
                JobAction::Signal { signal: libc::SIGKILL as u8, target }
            }
            (None, _) => step.map_or(JobAction::Cancel, JobAction::CancelStep),
        }
    }

    /// Says whether anything failed.
    fn act(
        &self,
        client: &Client,
        jobs: Vec<JobRef>,
        step: Option<StepId>,
    ) -> Result<bool, Failure> {
        let mut filter = JobFilter { jobs, ..self.selection.filter.clone() };
        if self.ask {
            filter.jobs = self.confirmed(client, filter.clone(), step)?;
            if filter.jobs.is_empty() {
                return Ok(false);
            }
        }
        let name = |job: &JobRef| {
            step.map_or(format!("job id {job}"), |step| format!("job step id {job}.{step}"))
        };
        if self.verbose {
            let verb = self
                .signal
                .map_or("Terminating".to_owned(), |signal| format!("Signal {signal} to"));
            let suffix = step.map_or(String::new(), |step| format!(".{step}"));
            let listed = if filter.jobs.is_empty() {
                self.active(client, filter.clone())?
            } else {
                Vec::new()
            };
            for job in listed.iter().map(Job::reference).chain(filter.jobs.iter().cloned()) {
                report::note(format_args!(
                    "{verb} {} {job}{suffix}",
                    step.map_or("job", |_| "step")
                ));
            }
        }
        let mut failed = false;
        for (job, refusal) in client.act(filter, self.action(step))? {
            let excused = self.excuses(&refusal, step);
            if !excused || self.verbose {
                report::error(format_args!(
                    "Kill job error on {}: {}",
                    name(&job),
                    wording(refusal.kind)
                ));
                report::error(refusal.detail);
            }
            failed |= !excused;
        }
        Ok(failed)
    }

    /// Ending a job that is already gone has had its effect.
    fn excuses(&self, refusal: &Refusal, step: Option<StepId>) -> bool {
        use RefusalKind::{JobFinished, UnknownJob, UnknownStep};
        let ends_job =
            step.is_none() && self.signal.is_none_or(|signal| i32::from(signal) == libc::SIGKILL);
        matches!(refusal.kind, UnknownJob | UnknownStep | JobFinished) && (self.quiet || ends_job)
    }

    fn active(&self, client: &Client, mut filter: JobFilter) -> Result<Vec<Job>, Failure> {
        if filter.states.is_empty() {
            filter.states = state::ACTIVE.to_vec();
        }
        let mut jobs = client.jobs(filter)?;
        jobs.retain(|job| job.ending().is_none());
        Ok(jobs)
    }

    fn confirmed(
        &self,
        client: &Client,
        filter: JobFilter,
        step: Option<StepId>,
    ) -> Result<Vec<JobRef>, Failure> {
        let mut chosen = Vec::new();
        let mut answers = io::stdin().lines();
        for job in self.active(client, filter)? {
            let verb = self.signal.map_or("Cancel", |_| "Signal");
            let reference = job.reference();
            let id = step.map_or(format!("job_id={reference}"), |step| {
                format!("step_id={reference}.{step}")
            });
            loop {
                let partition = job.partitions().join(",");
                write!(
                    io::stdout(),
                    "{verb} {id} name={} partition={partition} [y/n]? ",
                    job.spec.name
                )?;
                io::stdout().flush()?;
                let Some(answer) = answers.next().transpose()? else { return Ok(chosen) };
                if let Ok(yes) = values::yes_or_no(answer.trim()) {
                    chosen.extend(yes.then_some(reference));
                    break;
                }
            }
        }
        Ok(chosen)
    }
}
