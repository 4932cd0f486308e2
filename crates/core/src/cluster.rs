//! The whole state, and the entry points that concern all of it.

use std::collections::{BTreeSet, VecDeque};

use drover_model::{
    Event, EventKind, Job, JobId, Records, Refusal, RefusalKind, RunId, Settings, Timestamp,
};

use crate::Outbox;
use crate::accounts::Books;
use crate::checkpoint::CheckpointTable;
use crate::job::JobTable;
use crate::node::NodeTable;
use crate::reservation::ReservationTable;
use crate::schedule::Scheduler;
use crate::step::StepTable;
use crate::switch::Ledger;

pub struct Cluster {
    pub(crate) settings: Settings,
    pub(crate) jobs: JobTable,
    pub(crate) steps: StepTable,
    pub(crate) nodes: NodeTable,
    pub(crate) ledger: Ledger,
    pub(crate) reservations: ReservationTable,
    pub(crate) checkpoints: CheckpointTable,
    pub(crate) scheduler: Scheduler,
    /// Jobs that have started or finished, whose dependents are being told.
    pub(crate) news: VecDeque<JobId>,
    pub(crate) outbox: Outbox,
    /// The time of the command in hand.
    pub(crate) now: Timestamp,
}

#[derive(Debug, Clone, Copy)]
pub struct Caller {
    pub uid: u32,
    pub is_administrator: bool,
}

impl Caller {
    pub fn may_control(self, job: &Job) -> Result<(), Refusal> {
        if self.is_administrator || self.uid == job.owner.uid {
            return Ok(());
        }
        let (job, owner) = (job.reference(), &job.owner.name);
        Err(RefusalKind::PermissionDenied
            .because(format!("job {job} belongs to {owner}; ask them or an administrator")))
    }

    pub fn may_administer(self, action: &str) -> Result<(), Refusal> {
        if self.is_administrator {
            return Ok(());
        }
        Err(RefusalKind::PermissionDenied.because(format!("only an administrator may {action}")))
    }
}

impl Cluster {
    /// Every node starts out as not responding.
    pub fn restore(settings: Settings, mut records: Records, now: Timestamp) -> Self {
        // A job whose images may be half gone stays forgotten.
        let orphans = records.checkpoints.iter().filter(|record| record.is_orphan());
        let orphans: BTreeSet<JobId> = orphans.map(|record| record.job).collect();
        records.jobs.retain(|job| !orphans.contains(&job.id));
        let mut jobs = JobTable::restore(records.jobs, records.last_job);
        jobs.books = Books::restore(records.accounts, records.charges);
        let mut cluster = Self {
            nodes: NodeTable::restore(records.nodes, &settings),
            checkpoints: CheckpointTable::restore(records.checkpoints, |id| jobs.get(id).is_some()),
            scheduler: Scheduler::restore(&jobs, now),
            jobs,
            steps: StepTable::restore(records.steps),
            news: VecDeque::new(),
            ledger: Ledger::new(now),
            reservations: ReservationTable::restore(records.reservations),
            outbox: Outbox::default(),
            settings,
            now,
        };
        for job in cluster.jobs.iter() {
            cluster.nodes.claim(job);
        }
        cluster.rebuild_ledger();
        cluster.reopen_books();
        cluster
    }

    /// Sets the time for the commands that follow.
    pub fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    /// Does whatever is due, and starts whatever can start. Call it after each batch of commands.
    pub fn settle(&mut self) {
        self.settle_up_to(usize::MAX);
    }

    /// Stops starting jobs once they have so many shares of nodes between them. The others are
    /// then due at once, so a caller can serve commands while a large cluster fills.
    pub fn settle_up_to(&mut self, shares: usize) {
        while let Some(key) = self.steps.due(self.now) {
            self.stop_step(key, drover_model::Outcome::TimedOut);
        }
        self.settle_reservations();
        self.settle_checkpoints();
        while let Some(id) = self.jobs.due(self.now) {
            self.wake(id);
        }
        self.review_if_due();
        self.schedule_up_to(shares);
        self.settle_checkpoints();
        self.forget_finished_jobs();
        self.remove_orphaned_images();
        self.repeat_prunings();
    }

    /// When `settle` next has something to do, if no command comes first.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let forgetting = self.jobs.longest_finished().map(|(ended, _)| self.forgetting_time(ended));
        let saving = self.checkpoints.next_alarm().map(|(at, _)| at);
        [
            self.next_review(),
            saving,
            self.jobs.next_deadline(),
            self.reservations.next_expiry(),
            self.scheduler.next_deadline(),
            self.steps.next_deadline(),
            forgetting,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn take_outbox(&mut self) -> Outbox {
        let mut outbox = std::mem::take(&mut self.outbox);
        outbox.jobs = self.jobs.take_changed();
        self.jobs.books.take_changed(&mut outbox);
        outbox.steps = self.steps.take_changed();
        (outbox.checkpoints, outbox.removed_checkpoints) = self.checkpoints.take_changed();
        outbox.nodes = self.nodes.take_changed();
        outbox.reservations = self.reservations.take_changed();
        outbox
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn last_job(&self) -> JobId {
        self.jobs.last_id()
    }

    pub(crate) fn record(&mut self, run: RunId, kind: EventKind) {
        self.outbox.events.push(Event { run, at: self.now, kind });
    }
}
