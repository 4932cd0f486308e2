//! Simulated agents on one thread, and the pace at which their steps end.
//!
//! A step runs until it is let finish, oldest first. So the cluster can be kept full, and otherwise
//! runs jobs as fast as the controller can take them.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use anyhow::{Result, bail};
use drover_model::StepKey;
use drover_trust::Token;
use drover_wire::agent::Launch;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{Semaphore, oneshot};

use crate::{agent, wait_until};

/// One machine stands for them all, and could not finish every handshake within its deadline.
const HANDSHAKES_AT_ONCE: usize = 256;
/// So many ends may await the controller's word that they are stored.
const UNCONFIRMED_ENDS: usize = 2048;

/// How the agents reach the controller.
pub enum Way {
    Joining(Token),
    /// Through its Unix socket. Each agent also relays steps' streams, at a socket in `sockets`.
    Local {
        controller: PathBuf,
        sockets: PathBuf,
    },
}

/// A running step, and the agent to tell when it is to end.
pub type Running = (StepKey, UnboundedSender<StepKey>);

/// What the agents have in common.
pub struct Common {
    pub way: Way,
    pub handshakes: Semaphore,
    pub unconfirmed: Semaphore,
    pub running: UnboundedSender<Running>,
    pub first_launch: OnceLock<Launch>,
    /// Those that hold a lease on their present connection.
    pub in_service: AtomicU32,
    pub launched: AtomicU32,
    /// Steps whose ends the controller has stored.
    pub finished: AtomicU32,
    may_finish: Semaphore,
    failure: OnceLock<anyhow::Error>,
}

pub struct Fleet {
    pub common: Arc<Common>,
    nodes: u32,
    /// The thread ends when the sender is dropped.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

async fn end_steps(common: Arc<Common>, mut running: UnboundedReceiver<Running>) {
    while let Some((step, agent)) = running.recv().await {
        for permits in [&common.may_finish, &common.unconfirmed] {
            let Ok(permit) = permits.acquire().await else { return };
            permit.forget();
        }
        let _ = agent.send(step);
    }
}

impl Fleet {
    /// Returns once the nodes of these numbers are in service.
    pub fn start(way: Way, numbers: RangeInclusive<u32>) -> Result<Self> {
        let (running, to_end) = mpsc::unbounded_channel();
        let common = Arc::new(Common {
            way,
            handshakes: Semaphore::new(HANDSHAKES_AT_ONCE),
            unconfirmed: Semaphore::new(UNCONFIRMED_ENDS),
            running,
            first_launch: OnceLock::new(),
            in_service: 0.into(),
            launched: 0.into(),
            finished: 0.into(),
            may_finish: Semaphore::new(0),
            failure: OnceLock::new(),
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.spawn(end_steps(Arc::clone(&common), to_end));
        for number in numbers.clone() {
            let common = Arc::clone(&common);
            runtime.spawn(async move {
                let Err(error) = agent::run(number, &common).await;
                let _ = common.failure.set(error);
            });
        }
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || _ = runtime.block_on(stopped));
        let fleet = Self { common, nodes: numbers.count() as u32, thread: Some((stop, thread)) };
        fleet.await_service()?;
        Ok(fleet)
    }

    pub fn let_finish(&self, steps: u32) {
        self.common.may_finish.add_permits(steps as usize);
    }

    pub fn await_service(&self) -> Result<()> {
        self.wait("every node is in service", |all| all.in_service.load(Relaxed) == self.nodes)
    }

    pub fn await_absence(&self) -> Result<()> {
        self.wait("no node is connected", |all| all.in_service.load(Relaxed) == 0)
    }

    /// Lets so many more jobs finish, and returns once their ends are stored.
    pub fn finish(&self, jobs: u32) -> Result<()> {
        let total = self.common.finished.load(Relaxed) + jobs;
        self.let_finish(jobs);
        self.await_finished(total)
    }

    pub fn await_finished(&self, total: u32) -> Result<()> {
        self.wait("the jobs have finished", |all| all.finished.load(Relaxed) >= total)
    }

    pub fn await_running(&self, jobs: u32) -> Result<()> {
        self.wait("the jobs have started", |all| {
            all.launched.load(Relaxed) == all.finished.load(Relaxed) + jobs
        })
    }

    fn wait(&self, what: &str, condition: impl Fn(&Common) -> bool) -> Result<()> {
        wait_until(what, || match self.common.failure.get() {
            Some(error) => bail!("a simulated agent has failed: {error:#}"),
            None => Ok(condition(&self.common)),
        })
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
