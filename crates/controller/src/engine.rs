//! The thread that owns the core and the store.
//!
//! Each turn applies whatever has arrived, commits the result in one transaction, and only then
//! sends replies and orders. Requests gather while a commit is on its way to disk, so the busier
//! the controller, the more each commit carries. Queries are answered at the end of a turn and see
//! only what is stored.
//!
//! An engine lasts for one term. Nothing leaves it unless the term was still current after the
//! turn's inputs had arrived, so no other controller can have changed what it is based on.

use std::time::{Duration, Instant, SystemTime};

use drover_core::{Cluster, Outbox};
use drover_model::{JobId, Settings, Timestamp};
use drover_store::{Blob, Commit, Store};
use drover_wire::call::ControllerStatus;
use drover_wire::membership::Verdict;
use tokio::sync::watch;

use crate::agents::Agents;
use crate::calls::{Answer, Query, SessionKey};
use crate::checkpoints::Watchers;
use crate::feed::Feed;
use crate::followers::Followers;
use crate::inbox::{Batch, Inbox, Input};
use crate::liveness::Liveness;
use crate::mail::Mailer;
use crate::members::Members;
use crate::meter::Meter;
use crate::muster::Muster;
use crate::office::Roll;
use crate::payloads::Payloads;
use crate::pruning::Pruning;
use crate::receipts::Receipts;
use crate::samples::Samplings;
use crate::signer::Signer;
use crate::store_errors::is_out_of_reach;
use crate::tasks::Mourners;
use crate::term::Term;
use crate::waiting_steps::WaitingSteps;
use crate::{Error, ReadSettings};

/// A turn starts jobs on about this many nodes at most, so that commands are served in between.
const SHARES_PER_TURN: usize = 160;
/// How long a stream of ending jobs may gather, to share the cost of one commit.
const GATHERING_TIME: Duration = Duration::from_millis(5);
/// After a failed commit, nothing but a command tries again for this long.
const PAUSE_AFTER_FAILURE_MILLIS: u64 = 1000;

/// What an engine is given by the process that outlasts it.
pub struct Charter {
    pub term: Term,
    pub settings: Settings,
    pub read_settings: ReadSettings,
    pub signer: Option<Signer>,
    pub mailer: Mailer,
    pub roll: watch::Receiver<Roll>,
}

pub struct Engine {
    pub term: Term,
    pub roll: watch::Receiver<Roll>,
    pub cluster: Cluster,
    pub store: Store,
    pub agents: Agents,
    pub liveness: Liveness,
    pub followers: Followers,
    pub feed: Feed,
    pub waiting_steps: WaitingSteps,
    pub watchers: Watchers,
    pub mourners: Mourners,
    pub samplings: Samplings,
    pub payloads: Payloads,
    pub receipts: Receipts,
    pub pruning: Pruning,
    pub mailer: Mailer,
    pub meter: Meter,
    /// None where every daemon is on this machine.
    pub members: Option<Members>,
    pub read_settings: ReadSettings,
    pub muster: Option<Muster>,
    pub turn: Turn,
    /// Left for the next turn, by when whatever they concern is registered.
    pub hang_ups: Vec<SessionKey>,
    pub now: Timestamp,
    pub epoch: u64,
    pub secret: [u8; 32],
    pub identity: ControllerStatus,
    pub paused_until: Option<Timestamp>,
}

/// What waits for this turn's commit.
#[derive(Default)]
pub struct Turn {
    pub blobs: Vec<(JobId, Blob)>,
    pub answers: Vec<Answer>,
    pub queries: Vec<Query>,
    pub postings: Vec<drover_store::Posting>,
    pub traffic: Vec<drover_model::TrafficDetail>,
}

fn clock() -> Timestamp {
    SystemTime::now().into()
}

fn restore(store: &Store, settings: Settings, now: Timestamp) -> Result<Cluster, Error> {
    let records = store.live(now.minus_seconds(settings.min_job_age.into()))?;
    Ok(Cluster::restore(settings, records, now))
}

impl Engine {
    pub fn start(mut store: Store, charter: Charter) -> Result<Self, Error> {
        let Charter { term, settings, read_settings, signer, mailer, roll } = charter;
        let mut secret = [0; 32];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())
            .map_err(std::io::Error::from)?;
        let (epoch, secret) = match term.epoch {
            Some(epoch) => (epoch, store.adopt_epoch(epoch, secret)?),
            None => store.begin_epoch(secret)?,
        };
        let members = signer.map(|signer| Members::read(&store, signer)).transpose()?;
        let now = clock();
        let identity = ControllerStatus {
            host: crate::host_name(),
            pid: std::process::id(),
            uid: rustix::process::geteuid().as_raw(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: now,
            next_job: JobId::default(),
            pending_jobs: 0,
            running_jobs: 0,
            epoch,
            standbys: Vec::new(),
        };
        let mut engine = Self {
            cluster: restore(&store, settings, now)?,
            receipts: Receipts::starting_at(now),
            muster: term.epoch.map(|_| Muster::starting_now()),
            pruning: Pruning::NextBatch(now),
            term,
            roll,
            store,
            agents: Agents::default(),
            liveness: Liveness::starting_now(),
            followers: Followers::default(),
            feed: Feed::default(),
            waiting_steps: WaitingSteps::default(),
            watchers: Watchers::default(),
            mourners: Mourners::default(),
            samplings: Samplings::default(),
            payloads: Payloads::default(),
            meter: Meter::starting_at(now),
            mailer,
            members,
            read_settings,
            turn: Turn::default(),
            hang_ups: Vec::new(),
            now,
            epoch,
            secret,
            identity,
            paused_until: None,
        };
        engine.await_owners();
        Ok(engine)
    }

    /// Until it is stopped, or the term is over. Fails if the store can no longer even be read.
    pub fn run(&mut self, inbox: &Inbox) -> Result<(), Error> {
        let mut scripts_ended = 0;
        loop {
            let Batch { inputs, is_ahead } = self.await_inputs(inbox, scripts_ended);
            if !self.term.is_current() {
                return Ok(());
            }
            let inputs = self.past_muster(inputs);
            scripts_ended = inputs.iter().filter(|input| input.ends_script()).count();
            self.now = clock();
            self.cluster.set_time(self.now);
            self.paused_until.take_if(|until| *until <= self.now);
            for key in std::mem::take(&mut self.hang_ups) {
                self.hung_up(key);
            }
            let mut stopping = false;
            for input in inputs {
                match input {
                    Input::Door(event) => self.door_event(event),
                    Input::AgentHello { link, hello, member, outgoing } => {
                        self.agent_hello(link, *hello, member, outgoing)
                    }
                    Input::LoginHello { link, member, outgoing } => {
                        self.login_hello(link, member, outgoing)
                    }
                    Input::Petition(petition, reply) => {
                        let verdict = self.hear_petition(petition);
                        let _ = reply.send(verdict.map_or_else(Verdict::Refused, Verdict::Granted));
                    }
                    Input::Reload => drop(self.reload()),
                    Input::NewRoll => {
                        self.list_controllers().iter().for_each(|list| self.agents.tell_all(list))
                    }
                    Input::Agent(link, message) => self.agent_message(link, message),
                    Input::AgentGone(link) => self.drop_agent(link),
                    Input::Stop => stopping = true,
                }
            }
            self.check_liveness();
            if stopping {
                self.cluster.lift_leases();
            }
            if self.paused_until.is_none() && !is_ahead {
                self.give_up_on_owners();
                self.settle_timed(SHARES_PER_TURN);
            }
            self.finish_turn()?;
            if stopping {
                return Ok(());
            }
            self.prune_if_due();
        }
    }

    /// While short jobs stream through, a commit for every one or two would take the CPU that they
    /// need. Their reports then gather for a moment, or until half of the running jobs have ended.
    fn await_inputs(&self, inbox: &Inbox, scripts_just_ended: usize) -> Batch {
        let (waiting, running) = self.cluster.job_counts();
        if scripts_just_ended < 2 || waiting == 0 {
            return inbox.take(self.time_to_wait(), 1);
        }
        // Each job makes two reports.
        inbox.take(self.time_to_wait().min(GATHERING_TIME), running as usize)
    }

    fn time_to_wait(&self) -> Duration {
        if !self.hang_ups.is_empty() || self.muster_is_over() {
            return Duration::ZERO;
        }
        let timers = [self.cluster.next_deadline(), self.followers.next_deadline()]
            .into_iter()
            .flatten()
            .min();
        let deadlines =
            [self.paused_until.or(timers), self.samplings.next_deadline(), self.next_pruning()];
        (deadlines.into_iter().flatten())
            .map(|deadline| Duration::from_millis(deadline.millis_since(clock())))
            .chain(self.muster.as_ref().map(Muster::time_left))
            .fold(self.time_to_liveness_check(), Duration::min)
    }

    fn finish_turn(&mut self) -> Result<(), Error> {
        let mut outbox = self.cluster.take_outbox();
        if self.retry_waiting_steps(&outbox) {
            outbox.append(self.cluster.take_outbox());
        }
        let Turn { blobs, postings, traffic, answers, queries } = std::mem::take(&mut self.turn);
        // The commands of a term that has lapsed may have given up, and been told that they failed.
        if !self.term.is_current() {
            return Ok(());
        }
        let began = Instant::now();
        let committed = self.store.commit(&Commit {
            jobs: &outbox.jobs,
            steps: &outbox.steps,
            nodes: &outbox.nodes,
            removed_nodes: &outbox.removed_nodes,
            checkpoints: &outbox.checkpoints,
            removed_checkpoints: &outbox.removed_checkpoints,
            reservations: &outbox.reservations,
            events: &outbox.events,
            accounts: outbox.accounts.as_ref(),
            charges: &outbox.charges,
            forgotten: &outbox.forgotten,
            blobs: &blobs,
            postings: &postings,
            traffic: &traffic,
            receipts: self.receipts.unsaved(),
            drop_receipts_before: self.receipts.cutoff,
        });
        match committed {
            // Each command calls again, and the next term finds its receipt if there is one.
            Err(error) if is_out_of_reach(&error) => return Err(error.into()),
            _ if !self.term.is_current() => return Ok(()),
            Ok(()) => {
                self.receipts.clear();
                self.count_commit(&outbox, began);
                self.perform(&mut outbox);
                answers.into_iter().for_each(|answer| self.send_answer(answer));
            }
            Err(error) => self.roll_back(&error, answers)?,
        }
        queries.into_iter().for_each(|query| self.answer_timed(query));
        self.samplings.finish_due(self.now);
        Ok(())
    }

    fn perform(&mut self, outbox: &mut Outbox) {
        self.carry_out(std::mem::take(&mut outbox.effects));
        self.tell_followers(outbox);
        self.tell_watchers(outbox);
        self.mourners.tell(outbox);
        self.tell_readers(outbox);
    }

    /// Puts the core back to what the store holds. Agents connect again and repeat their reports.
    fn roll_back(
        &mut self,
        error: &drover_store::Error,
        answers: Vec<Answer>,
    ) -> Result<(), Error> {
        tracing::error!("cannot write to the store, so nothing more can be recorded: {error}");
        self.receipts.clear();
        for answer in answers {
            answer.refuse_for_store(error);
        }
        for link in self.agents.links() {
            self.drop_agent(link);
        }
        self.cluster = restore(&self.store, self.cluster.settings().clone(), self.now)?;
        self.liveness = Liveness::starting_now();
        self.paused_until = Some(self.now.plus_millis(PAUSE_AFTER_FAILURE_MILLIS));
        self.await_owners();
        Ok(())
    }
}
