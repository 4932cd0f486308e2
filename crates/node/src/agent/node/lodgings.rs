//! Handing the cgroups of a brief array task, with their supervisor, to the array's next task.
//!
//! They never go to another job, and so never to another user. A task has cgroups of its own name
//! until one of its array has proved brief on this node. Between two tasks the ledger does not know
//! them, and a new agent removes them.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use drover_model::{Channel, JobId, RunId, StepId, StepKey};
use drover_reconcile::StepRecord;
use drover_wire::agent::Launch;
use tokio::time::Instant;

use super::Node;
use crate::agent::ledger::{Entry, Lodging, RunRecord};
use crate::agent::spool::SupervisorId;
use crate::proctrack::{CpuTime, Limits};

/// How long empty cgroups wait for the next task.
const VACANCY_TIME: Duration = Duration::from_millis(500);
/// The kernel's count of files in memory may lag by the few megabytes that a brief task can have
/// had. Under a tighter limit than this, the next task would feel them.
const LEAST_MEMORY_MB: u64 = 100;

#[derive(Default)]
pub struct Lodgings {
    /// The runs that have had nothing but their script here.
    candidates: HashMap<RunId, Fit>,
    /// Oldest first.
    vacancies: Vec<Vacancy>,
}

/// All that a task's cgroups are made from.
#[derive(PartialEq)]
struct Fit {
    array: JobId,
    limits: Limits,
    script_memory_mb: Option<u64>,
}

struct Vacancy {
    fit: Fit,
    supervisor: SupervisorId,
    /// None if the last task's cgroups bore its name.
    lodging: Option<Lodging>,
    until: Instant,
}

impl Lodgings {
    pub fn is_candidate(&self, run: RunId) -> bool {
        self.candidates.contains_key(&run)
    }

    pub fn forget(&mut self, run: RunId) {
        self.candidates.remove(&run);
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.vacancies.first().map(|vacancy| vacancy.until)
    }
}

impl Node {
    /// None for a step that would leave more in its cgroups than limits: rules for devices or for a
    /// network, or a sandbox.
    fn fit_of(&self, launch: &Launch) -> Option<Fit> {
        let Launch { job, step, .. } = launch;
        let share = job.allocation().iter().find(|share| share.node == self.config.name)?;
        let is_plain = step.key.step == StepId::Batch
            && step.network.is_none()
            && job.run()?.network.is_none()
            && job.save_method().is_none()
            && share.gpus.is_empty()
            && !(1..LEAST_MEMORY_MB).contains(&share.memory_mb);
        let is_first = self.ledger.runs().get(&step.key.run).is_none_or(|run| run.parent.is_none());
        Some(Fit {
            array: job.array.as_ref().filter(|_| is_plain && is_first)?.array,
            limits: self.limits_of(Some(share)),
            script_memory_mb: step.parts.get(launch.node_id as usize)?.memory_mb,
        })
    }

    /// A supervisor for the step. If it comes with cgroups, they become the run's.
    pub(super) fn find_supervisor(&mut self, launch: &Launch) -> io::Result<SupervisorId> {
        let (run, fit) = (launch.step.key.run, self.fit_of(launch));
        let vacancies = &mut self.lodgings.vacancies;
        let position = vacancies.iter().rposition(|free| {
            Some(&free.fit) == fit.as_ref() && self.pool.take_this(free.supervisor)
        });
        let vacancy = position.map(|position| vacancies.remove(position));
        match fit {
            Some(fit) => drop(self.lodgings.candidates.insert(run, fit)),
            None => self.lodgings.forget(run),
        }
        let Some(Vacancy { fit, supervisor, lodging, .. }) = vacancy else {
            let supervisor = self.pool.take(&self.spool)?;
            self.give_up_vacancies(|vacancy| vacancy.supervisor == supervisor);
            return Ok(supervisor);
        };
        if lodging.is_some() {
            self.prepared.insert(run);
        }
        let lodging = Some(lodging.unwrap_or_else(|| Lodging {
            name: format!("array-{}-{}.{}", fit.array, run.job, run.attempt),
            cpu_before: CpuTime::default(),
        }));
        let record = self.ledger.runs().get(&run).cloned().unwrap_or_default();
        let parent = Some(self.cgroups.clone());
        self.ledger.record(Entry::Run(run, Some(RunRecord { parent, lodging, ..record })));
        Ok(supervisor)
    }

    /// The supervisor has found the cgroups of the step that it has just ended fit for another.
    pub(super) fn note_vacancy(&mut self, supervisor: SupervisorId, cpu_before: CpuTime) {
        let Some(step) = self.streams.step_of(supervisor) else { return };
        let Some(fit) = self.lodgings.candidates.remove(&step.run) else { return };
        let record = self.ledger.runs().get(&step.run).filter(|record| record.ending.is_some());
        let Some(mut record) = record.filter(|_| self.was_silent(step)).cloned() else { return };
        let lodging = record.lodging.take().map(|lodging| Lodging { cpu_before, ..lodging });
        if lodging.is_some() {
            self.release_counters(step);
            self.ledger.record(Entry::Run(step.run, Some(RunRecord { parent: None, ..record })));
        }
        let until = Instant::now() + VACANCY_TIME;
        self.lodgings.vacancies.push(Vacancy { fit, supervisor, lodging, until });
    }

    /// Packets are counted by cgroup, and a socket may go on sending after its process has gone.
    /// False too once the step is forgotten, for its cgroups are then being removed.
    fn was_silent(&self, step: StepKey) -> bool {
        let Some(StepRecord::Ended(result)) = self.ledger.steps().get(&step) else { return false };
        let by_cgroup = [Channel::Network, Channel::Loopback];
        result
            .traffic
            .0
            .iter()
            .all(|(channel, flow)| flow.is_zero() || !by_cgroup.contains(channel))
    }

    pub(super) fn end_vacancies_if_due(&mut self) {
        let now = Instant::now();
        self.give_up_vacancies(|vacancy| vacancy.until <= now);
    }

    pub(super) fn end_all_vacancies(&mut self) {
        self.lodgings.candidates.clear();
        self.give_up_vacancies(|_| true);
    }

    fn give_up_vacancies(&mut self, which: impl Fn(&Vacancy) -> bool) {
        let ended = self.lodgings.vacancies.extract_if(.., |vacancy| which(vacancy));
        let lodgings = ended.filter_map(|vacancy| vacancy.lodging);
        self.litter.extend(lodgings.map(|lodging| self.cgroups.child(&lodging.name)));
    }
}
