//! When a job gets its sandbox, and the orders to save and restore it.
//!
//! The agent remembers nothing of a save: each phase is the warden's work or is found on disk, so
//! a new agent answers a repeated order as the old one would have.

use std::io;
use std::time::Duration;

use drover_model::{Bytes, Fault, Job, Phase, RunId, SaveMethod};
use drover_reconcile::Host;
use drover_wire::agent::Report;
use drover_wire::checkpoint::{CheckpointOrder, CheckpointReport, CheckpointTask};
use tokio::task::spawn_blocking;

use super::Node;
use crate::agent::Event;
use crate::checkpoint::image::Location;
use crate::checkpoint::protocol::{Asked, Charge, Request};
use crate::checkpoint::{Blame, Result, save};

/// A supervisor never blocks for longer than its network and sandbox take to be built.
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

/// Work for another thread, with the size that it has to report.
type Work = Box<dyn FnOnce(Location<'_>) -> Result<u64> + Send>;

fn hear(asked: Option<Asked>) -> Work {
    Box::new(|_| asked.map_or(Ok(()), Asked::answer).map(|()| 0))
}

impl Node {
    /// The socket of the job's warden, if the job is one that CRIU saves. Its cgroups must exist.
    pub(super) fn warden_for(
        &mut self,
        job: &Job,
        awaits_restore: bool,
    ) -> io::Result<Option<Bytes>> {
        let run = job.run_id();
        if job.save_method() != Some(SaveMethod::Transparent) {
            return Ok(None);
        } else if !self.sandboxes.has(run) {
            // Or the next agent would take the sandbox for litter.
            self.ledger.commit()?;
            let criu = self.criu.clone().map_err(io::Error::other)?;
            let table = job.run().and_then(|run| run.network.as_ref());
            let table = table.ok_or(io::Error::other("the job has no private network"))?;
            let mut shares = (0..).zip(job.allocation());
            let ours = shares.find(|(_, share)| share.node == self.config.name);
            let (position, share) =
                ours.ok_or(io::Error::other("the job does not have this node"))?;
            let program = self.sandboxes.own_program()?;
            self.sandboxes.open(&Charge {
                run,
                owner: (*job.owner).clone(),
                cgroups: self.ledger.cgroups_of(run),
                cpus: self.machine.is_exclusive.then(|| self.machine.kernel_cpus(&share.cpus)),
                position,
                network: self.networks.ticket(run.into(), table, &self.config.name),
                door: self.site.door.clone(),
                commands_dir: self.site.commands_dir.clone(),
                program,
                programs: self.sandboxes.programs.0.as_path().into(),
                memory_mb: share.memory_mb,
                criu: criu.into(),
                awaits_restore,
                node: self.config.name.clone(),
            })?;
        }
        Ok(Some(self.sandboxes.socket_of(run).into()))
    }

    pub(super) fn obey_checkpoint(&mut self, order: CheckpointOrder) {
        if let CheckpointTask::Restore { job, .. } = &order.task
            && self.awaits_prolog(job)
        {
            return self.scripts.defer_restore(order);
        }
        let is_last_prune = order.is_last_prune();
        let CheckpointOrder { run, number, directory, task } = order;
        let mut settled = Vec::new();
        let (phase, work) = match task {
            CheckpointTask::Freeze(_) => {
                (Some(Phase::Freeze), Ok(hear(self.sandboxes.ask(run, &Request::Freeze(number)))))
            }
            CheckpointTask::Dump => {
                // A supervisor's sample follows its result, so a step that the freeze found ended
                // is gone and reported before the dump begins.
                let token = u64::MAX - crate::lease::clock();
                let supervisors = self.running_steps(run);
                settled.extend(
                    supervisors.into_iter().map(|(_, id)| self.pool.ask_for_sample(id, token)),
                );
                (Some(Phase::Dump), Ok(self.dump(run, number, &directory)))
            }
            CheckpointTask::Flush => {
                let (node, programs) = (self.config.name.clone(), self.sandboxes.programs.clone());
                let flush = move |image: Location<'_>| save::flush(image, &node, &programs);
                (Some(Phase::Flush), Ok(Box::new(flush) as Work))
            }
            CheckpointTask::Seal { record, .. } => {
                let seal = move |image: Location<'_>| image.seal(run, record).map(|()| 0_u64);
                (Some(Phase::Seal), Ok(Box::new(seal) as Work))
            }
            CheckpointTask::Continue => {
                (None, Ok(hear(self.sandboxes.ask(run, &Request::Continue(number)))))
            }
            CheckpointTask::Prune { keep } => {
                let prune = move |image: Location<'_>| {
                    image.prune(&keep).map(|()| 0_u64).blame(Fault::Storage)
                };
                (None, Ok(Box::new(prune) as Work))
            }
            CheckpointTask::Restore { job, saved, others_outputs } => {
                let restore = |job| Request::Restore {
                    number,
                    directory: directory.clone(),
                    job,
                    saved,
                    others_outputs,
                };
                let asked =
                    self.prepare_restore(&job).and_then(|()| self.ask_warden(run, &restore(job)));
                (Some(Phase::Restore), asked)
            }
            // Reconciliation passes this to the supervisors itself.
            CheckpointTask::Signal { .. } => return,
            CheckpointTask::Resume => (Some(Phase::Resume), self.ask_warden(run, &Request::Resume)),
        };
        let events = self.events.clone();
        tokio::spawn(async move {
            let mut work = work;
            let deadline = tokio::time::Instant::now() + ANSWER_PATIENCE;
            for sample in settled {
                if tokio::time::timeout_at(deadline, sample).await.is_err() {
                    work = Err(Fault::Interrupted.because("one of the job's steps is slow to end"));
                }
            }
            let done =
                spawn_blocking(move || work?(Location { directory: directory.as_path(), number }));
            let done = done.await.blame(Fault::Tool).flatten();
            let (bytes, error) = (*done.as_ref().unwrap_or(&0), done.err());
            error.iter().for_each(|error| {
                tracing::warn!("checkpoint {number} of job {}: {error}", run.job)
            });
            let answer = phase.map(|phase| CheckpointReport { run, number, phase, bytes, error });
            let removal = is_last_prune.then_some(Report::ImagesRemoved(run.job));
            if let Some(report) = answer.map(Report::Checkpoint).or(removal) {
                let _ = events.send(Event::Checkpoint(report));
            }
        });
    }

    fn ask_warden(&self, run: RunId, request: &Request) -> Result<Work> {
        let asked = self.sandboxes.ask(run, request).ok_or("the job has no sandbox on this node");
        asked.map(|asked| hear(Some(asked))).blame(Fault::Interrupted)
    }

    fn dump(&self, run: RunId, number: u32, directory: &Bytes) -> Work {
        if self.sandboxes.has(run) {
            let (warden, request) = (
                self.sandboxes.socket_of(run),
                Request::Dump { number, directory: directory.clone() },
            );
            return Box::new(move |_| request.send(&warden).answer().map(|()| 0));
        }
        let node = self.config.name.clone();
        Box::new(move |image| save::dump_nothing(image, run, &node).map(|()| 0))
    }

    fn prepare_restore(&mut self, job: &Job) -> Result<()> {
        self.prepare_run(job).and_then(|()| self.warden_for(job, true)).map(drop).blame(Fault::Tool)
    }
}
