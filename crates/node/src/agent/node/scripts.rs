//! When the prolog, the epilog and the health check run, and what their failure means.
//!
//! A script that an agent's death cuts short is run again by the next agent.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use drover_model::environment::Environment;
use drover_model::{Bytes, Job, RunId, SiteScripts, StepKey};
use drover_reconcile::report_if_cleared;
use drover_wire::SOCKET_VARIABLE;
use drover_wire::agent::{Launch, Order, Report};
use drover_wire::checkpoint::CheckpointOrder;
use tokio::time::Instant;

use super::Node;
use crate::SYSTEM_PATH;
use crate::agent::{Event, site_script};

const HEALTH_CHECK_TIME: u32 = 60;
/// Half of what the kernel takes for one variable.
const LONGEST_VALUE: usize = 64 << 10;

#[derive(Debug, Clone, Copy)]
pub enum Script {
    Prolog(RunId),
    Epilog(RunId),
    HealthCheck,
}

#[derive(Default)]
pub struct Scripts {
    pub settings: SiteScripts,
    prologs: HashMap<RunId, Prolog>,
    epilogs: HashSet<RunId>,
    last_check: Option<Instant>,
    is_checking: bool,
    /// A failure that came while there was no controller to tell.
    untold: Option<String>,
}

#[derive(Default)]
struct Prolog {
    waiting: Vec<Launch>,
    suspended: bool,
    restore: Option<CheckpointOrder>,
}

impl Scripts {
    pub fn awaits_first_check(&self) -> bool {
        self.settings.health_check.is_some() && self.last_check.is_none()
    }

    pub fn next_check(&self) -> Option<Instant> {
        let interval = Duration::from_secs(self.settings.health_check_interval.into());
        let is_wanted = self.settings.health_check.is_some() && !self.is_checking;
        is_wanted.then(|| self.last_check.map_or_else(Instant::now, |last| last + interval))
    }

    pub fn withdraw(&mut self, step: StepKey) {
        if let Some(prolog) = self.prologs.get_mut(&step.run) {
            prolog.waiting.retain(|launch| launch.step.key != step);
        }
    }

    pub fn is_in_prolog(&self, run: RunId) -> bool {
        self.prologs.contains_key(&run)
    }

    pub fn defer_restore(&mut self, order: CheckpointOrder) {
        self.prologs.entry(order.run).and_modify(|prolog| prolog.restore = Some(order));
    }

    pub fn note_suspension(&mut self, run: RunId, suspended: bool) {
        self.prologs.entry(run).and_modify(|prolog| prolog.suspended = suspended);
    }
}

impl Node {
    /// Hands the launch back if it need not wait.
    pub(super) fn after_prolog(&mut self, launch: Box<Launch>) -> Option<Box<Launch>> {
        if !self.awaits_prolog(&launch.job) {
            return Some(launch);
        }
        self.scripts.withdraw(launch.step.key);
        self.scripts.prologs.entry(launch.step.key.run).or_default().waiting.push(*launch);
        None
    }

    /// Starts the prolog if that is due.
    pub(super) fn awaits_prolog(&mut self, job: &Job) -> bool {
        let run = job.run_id();
        self.plan_epilog(job);
        if !self.scripts.prologs.contains_key(&run) {
            let has_begun = self
                .ledger
                .runs()
                .get(&run)
                .is_some_and(|record| record.has_had_prolog || record.parent.is_some());
            let Some(program) = self.scripts.settings.prolog.clone().filter(|_| !has_begun) else {
                return false;
            };
            self.ledger.edit_run(run, |_| ());
            self.start_script(Script::Prolog(run), program, &self.variables_of(job));
            self.scripts.prologs.insert(run, Prolog::default());
        }
        true
    }

    pub(super) fn plan_epilog(&mut self, job: &Job) {
        let is_planned =
            self.ledger.runs().get(&job.run_id()).is_some_and(|record| record.epilog.is_some());
        if self.scripts.settings.epilog.is_some() && !is_planned {
            let variables = self.variables_of(job);
            self.ledger.edit_run(job.run_id(), |record| record.epilog = Some(variables));
        }
    }

    /// For a run that has no step left. Starts its epilog if that is due.
    pub(super) fn scripts_are_done(&mut self, run: RunId) -> bool {
        let record = self.ledger.runs().get(&run).filter(|record| !record.has_had_epilog);
        let epilog = self
            .scripts
            .settings
            .epilog
            .clone()
            .zip(record.and_then(|record| record.epilog.clone()));
        if self.scripts.prologs.contains_key(&run) || self.scripts.epilogs.contains(&run) {
            return false;
        }
        let Some((program, variables)) = epilog else { return true };
        self.scripts.epilogs.insert(run);
        self.start_script(Script::Epilog(run), program, &variables);
        false
    }

    pub(super) fn check_health_if_due(&mut self) {
        let is_due = self.scripts.next_check().is_some_and(|at| at <= Instant::now());
        if let Some(program) = self.scripts.settings.health_check.clone().filter(|_| is_due) {
            self.scripts.is_checking = true;
            self.start_script(Script::HealthCheck, program, &[]);
        }
    }

    /// What describes the job, and nothing of its own environment. A value that the kernel would
    /// refuse is left out, or any user could drain nodes with it.
    fn variables_of(&self, job: &Job) -> Vec<Bytes> {
        let mut variables = Environment::default();
        variables.describe_allocation(job, &self.site.cluster_name);
        variables.set_bytes("SLURM_JOB_WORK_DIR", job.spec.work_dir.clone());
        variables.set_bytes("SLURM_JOB_COMMENT", job.spec.comment.clone().unwrap_or_default());
        variables.set("SLURM_UID", job.owner.uid);
        variables.set("SLURM_JOB_RESTART_COUNT", job.attempt);
        let passable = variables
            .iter()
            .filter(|(_, value)| value.len() <= LONGEST_VALUE && !value.contains(&0));
        passable.map(|(name, value)| [name, b"=", value].concat().into()).collect()
    }

    fn start_script(&self, script: Script, program: Bytes, job_variables: &[Bytes]) {
        let (context, seconds) = match script {
            Script::Prolog(_) => ("prolog_slurmd", self.scripts.settings.timeout),
            Script::Epilog(_) => ("epilog_slurmd", self.scripts.settings.timeout),
            Script::HealthCheck => ("health_check", HEALTH_CHECK_TIME),
        };
        let mut variables = Environment::from_entries(job_variables);
        variables.set("SLURM_SCRIPT_CONTEXT", context);
        variables.set("SLURMD_NODENAME", &self.config.name);
        variables.set_bytes(SOCKET_VARIABLE, self.site.door.clone());
        let commands = self.site.commands_dir.iter().map(|directory| &directory[..]);
        variables.set_bytes(
            "PATH",
            commands.chain([SYSTEM_PATH.as_bytes()]).collect::<Vec<_>>().join(&b':').into(),
        );
        let events = self.events.clone();
        tokio::spawn(async move {
            let failure =
                site_script::run(&program, &variables, Duration::from_secs(seconds.into()))
                    .await
                    .err();
            let _ = events.send(Event::ScriptEnded(script, failure));
        });
    }

    pub(super) fn script_ended(&mut self, script: Script, failure: Option<String>) {
        match script {
            Script::Prolog(run) => self.prolog_ended(run, failure),
            Script::Epilog(run) => {
                self.scripts.epilogs.remove(&run);
                self.ledger.edit_run(run, |record| record.has_had_epilog = true);
                self.report_unhealthy(
                    failure.map(|failure| format!("Epilog error: job {}: {failure}", run.job)),
                );
                report_if_cleared(self, run);
            }
            Script::HealthCheck => {
                self.scripts.is_checking = false;
                let is_first = self.scripts.last_check.replace(Instant::now()).is_none();
                self.report_unhealthy(
                    failure.map(|failure| format!("Health check failed: {failure}")),
                );
                if is_first {
                    self.send_heartbeat();
                }
            }
        }
    }

    fn prolog_ended(&mut self, run: RunId, failure: Option<String>) {
        let Prolog { waiting, suspended, restore } =
            self.scripts.prologs.remove(&run).unwrap_or_default();
        match failure.map(|failure| format!("Prolog error: job {}: {failure}", run.job)) {
            None => self.ledger.edit_run(run, |record| record.has_had_prolog = true),
            // The controller will order the launch again, and the prolog is tried again then.
            Some(_) if !self.is_welcome => return report_if_cleared(self, run),
            Some(reason) => {
                tracing::error!("{reason}");
                self.send_report(Report::PrologFailed { run, reason });
                // Ending the run is left to the controller, in case that report is lost.
                let is_ending =
                    self.ledger.runs().get(&run).is_some_and(|record| record.ending.is_some());
                if !is_ending {
                    return;
                }
            }
        }
        restore.into_iter().for_each(|order| self.obey(Order::Checkpoint(Box::new(order))));
        for launch in waiting {
            self.obey(Order::Launch(Box::new(launch)));
        }
        if suspended {
            self.obey(Order::SetSuspended { run, suspended });
        }
        report_if_cleared(self, run);
    }

    pub(super) fn report_unhealthy(&mut self, reason: Option<String>) {
        reason.iter().for_each(|reason| tracing::error!("{reason}"));
        self.scripts.untold = self.scripts.untold.take().or(reason);
        if let Some(reason) = self.scripts.untold.take_if(|_| self.is_welcome) {
            self.send_report(Report::Unhealthy { reason });
        }
    }
}
