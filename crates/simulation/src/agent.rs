//! An agent's memory, as the real reconciliation sees it. What it does to the world is noted as
//! deeds, so that a crash can come between any two of them.

use std::collections::{BTreeMap, VecDeque};

use drover_model::{
    Fault, NetworkHolder, Outcome, PartProblem, PartResult, Phase, RunId, SaveMethod, StepId,
    StepKey, Window,
};
use drover_reconcile::{Directive, Host, Lease, LeaseEnd, StepRecord, Steps, SupervisorId};
use drover_wire::agent::{FromAgent, Launch, Report};
use drover_wire::checkpoint::{CheckpointOrder, CheckpointTask};

use crate::agent_turn::{Chore, News};
use crate::sandbox::answer;

pub const NO_ROOM: &str = "no room in the spool";

#[derive(Clone, Default, PartialEq)]
pub struct Ledger {
    /// Each with why it is ending, once it is.
    pub runs: BTreeMap<RunId, Option<Outcome>>,
    pub steps: Steps,
}

pub enum Deed {
    Write(Ledger),
    Send(usize, FromAgent),
    Start(SupervisorId, Box<Launch>, LeaseEnd),
    Tell(SupervisorId, Directive),
    Load(NetworkHolder, Vec<Window>),
    OpenSandbox { run: RunId, awaits_restore: bool },
    EndSandbox { run: RunId, at_once: bool },
    Checkpoint(CheckpointOrder),
    Begin(Chore),
}

#[derive(Default)]
pub struct Agent {
    /// Tells it from the machine's earlier agents.
    pub life: u64,
    pub ledger: Ledger,
    pub holders: BTreeMap<StepKey, SupervisorId>,
    /// Each of these two with whether it is on its way out.
    pub tables: BTreeMap<NetworkHolder, bool>,
    pub sandboxes: BTreeMap<RunId, bool>,
    pub supervisors_started: u64,
    pub lease: Lease,
    pub lease_seconds: u32,
    pub link: Option<usize>,
    pub is_welcome: bool,
    /// These three are in true time.
    pub last_heard: u64,
    pub duty_at: u64,
    pub asleep_until: u64,
    pub owes_heartbeat: bool,
    pub inbox: VecDeque<News>,
    pub deeds: Vec<Deed>,
    pub cannot_start: bool,
    /// For the turn in hand, in which the ledger's file then stays as it is.
    pub spool_is_full: bool,
    pub has_spool_trouble: bool,
    /// It dies in the next turn in which it does more than renew its lease.
    pub is_doomed: bool,
}

impl Agent {
    pub fn send(&mut self, message: FromAgent) {
        self.deeds.extend(self.link.map(|link| Deed::Send(link, message)));
    }

    pub fn report_spool(&mut self) {
        self.report(Report::Spool(self.has_spool_trouble.then(|| NO_ROOM.to_owned())));
    }

    fn write_ledger(&mut self) {
        self.deeds.push(Deed::Write(self.ledger.clone()));
    }

    fn open_sandbox(&mut self, run: RunId, awaits_restore: bool) {
        if !self.sandboxes.contains_key(&run) {
            self.ledger.runs.entry(run).or_default();
            self.write_ledger();
            self.sandboxes.insert(run, false);
            self.deeds.push(Deed::OpenSandbox { run, awaits_restore });
        }
    }

    fn load(&mut self, holder: NetworkHolder, windows: &[Window]) {
        if !self.has_table(holder) {
            self.tables.insert(holder, false);
            self.deeds.push(Deed::Load(holder, windows.to_vec()));
        }
    }
}

/// Says whether it is there and was not yet on its way out.
fn mark(is_leaving: Option<&mut bool>) -> bool {
    is_leaving.is_some_and(|is_leaving| !std::mem::replace(is_leaving, true))
}

impl Host for Agent {
    fn steps(&self) -> &Steps {
        &self.ledger.steps
    }

    fn runs(&self) -> Vec<RunId> {
        self.ledger.runs.keys().copied().collect()
    }

    fn ending(&self, run: RunId) -> Option<&Outcome> {
        self.ledger.runs.get(&run)?.as_ref()
    }

    fn record_ending(&mut self, run: RunId, why: Outcome) {
        self.ledger.runs.entry(run).or_default().get_or_insert(why);
    }

    fn complete_result(&mut self, step: StepKey, result: &mut PartResult) {
        let Some(PartProblem::LaunchFailed(problem)) = &result.problem else { return };
        let is_for_room = self.spool_is_full || problem == NO_ROOM;
        if self.spool_is_full {
            self.has_spool_trouble = true;
            self.report_spool();
        }
        if is_for_room && (step.step == StepId::Batch || result.lacked_network) {
            result.problem = Some(PartProblem::Lost);
        }
    }

    fn record_result(&mut self, step: StepKey, result: PartResult) {
        self.ledger.steps.insert(step, StepRecord::Ended(result));
    }

    fn forget_step(&mut self, step: StepKey, _: bool) {
        self.ledger.steps.remove(&step);
    }

    fn forget_run(&mut self, run: RunId) {
        self.ledger.steps.retain(|step, _| step.run != run);
        self.ledger.runs.remove(&run);
    }

    fn report(&mut self, report: Report) {
        if self.is_welcome {
            self.send(FromAgent::Report(report));
        }
    }

    fn hold_lease(&mut self, end: LeaseEnd, seconds: Option<u32>) {
        if let Some(seconds) = self.lease.take(end, seconds) {
            (self.lease_seconds, self.owes_heartbeat) = (seconds, true);
        }
    }

    fn start(&mut self, launch: Box<Launch>) -> Result<(), String> {
        if std::mem::take(&mut self.cannot_start) {
            return Err("no more processes".to_owned());
        }
        let (step, job) = (launch.step.key, &launch.job);
        let name = &launch.step.parts[launch.node_id as usize].node;
        self.ledger.runs.entry(step.run).or_default();
        if self.spool_is_full {
            return Err(NO_ROOM.to_owned());
        }
        if job.save_method() == Some(SaveMethod::Transparent) {
            self.open_sandbox(step.run, false);
        }
        self.supervisors_started += 1;
        let supervisor = SupervisorId(self.life << 32 | self.supervisors_started);
        self.ledger
            .steps
            .insert(step, StepRecord::Running { supervisor, ends_run: launch.ends_run });
        self.write_ledger();
        let of_job =
            job.run().and_then(|run| run.network.as_ref()).map(|table| (step.run.into(), table));
        if let Some((holder, table)) =
            launch.step.network.as_ref().map(|table| (step.into(), table)).or(of_job)
        {
            let position = table.position_of(name).expect("a table lacks one of its nodes");
            self.load(holder, &table.members[position].windows);
        }
        self.holders.insert(step, supervisor);
        self.deeds.push(Deed::Start(supervisor, launch, self.lease.for_new_step()));
        Ok(())
    }

    fn holder_of(&self, step: StepKey) -> Option<SupervisorId> {
        self.holders.get(&step).copied()
    }

    fn tell(&mut self, supervisor: SupervisorId, directive: Directive) {
        self.deeds.push(Deed::Tell(supervisor, directive));
    }

    fn sweep(&mut self, step: StepKey) {
        self.deeds.push(Deed::Begin(Chore::Sweep(step)));
    }

    fn tables_of(&self, run: RunId) -> Vec<NetworkHolder> {
        self.tables.keys().copied().filter(|holder| holder.run == run).collect()
    }

    fn has_table(&self, holder: NetworkHolder) -> bool {
        self.tables.contains_key(&holder)
    }

    fn unload(&mut self, holder: NetworkHolder) {
        if mark(self.tables.get_mut(&holder)) {
            self.deeds.push(Deed::Begin(Chore::Unload(holder)));
        }
    }

    fn checkpoint(&mut self, order: CheckpointOrder) {
        if matches!(order.task, CheckpointTask::Restore { .. }) {
            if self.spool_is_full && !self.sandboxes.contains_key(&order.run) {
                let report = answer(&order, Phase::Restore, Some(Fault::Tool));
                return self.deeds.push(Deed::Begin(Chore::Answer(report)));
            }
            self.open_sandbox(order.run, true);
        }
        self.deeds.push(Deed::Checkpoint(order));
    }

    fn end_sandbox(&mut self, run: RunId, at_once: bool) {
        if self.sandboxes.contains_key(&run) {
            self.deeds.push(Deed::EndSandbox { run, at_once });
        }
    }

    fn close_sandbox(&mut self, run: RunId) -> bool {
        if mark(self.sandboxes.get_mut(&run)) {
            self.deeds.push(Deed::Begin(Chore::CloseSandbox(run)));
        }
        !self.sandboxes.contains_key(&run)
    }

    fn is_in_prolog(&self, _: RunId) -> bool {
        false
    }

    fn finish_scripts(&mut self, _: RunId) -> bool {
        true
    }
}
