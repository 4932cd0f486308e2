//! An agent's connection to the controller that leads, which also carries its door's calls.
//!
//! ```text
//! loop {
//!     let (welcome, mut incoming) = uplink.connect(hello()).await?;
//!     // Send again every result that is not yet forgotten.
//!     while let Some(instruction) = incoming.next().await { /* carry it out */ }
//! }
//! ```

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use drover_model::{JobId, Refusal, RefusalKind, Role};
use drover_wire::Endpoint;
use drover_wire::agent::{FromAgent, Hello, Order, ToAgent, Welcome};
use drover_wire::call::Reply;
use drover_wire::frame::FrameError;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinHandle;

use crate::lookout::{self, Lookouts, Tie, Trouble};
use crate::{Connection, Controllers, Desk, DoorEvent, Reader, Replies, enrolment, transport};

#[derive(Clone)]
pub struct Uplink {
    lookouts: Arc<Lookouts>,
    state: Arc<Mutex<State>>,
    patience: Option<Duration>,
}

#[derive(Default)]
struct State {
    outgoing: Option<UnboundedSender<FromAgent>>,
    sessions: HashMap<u64, Replies>,
    epoch: u64,
}

/// What the controller wants of the agent itself.
pub enum Instruction {
    Order(Order),
    /// The settings have changed.
    Welcome(Welcome),
    /// Answer with [`FromAgent::Sampled`].
    Sample {
        token: u64,
        jobs: Vec<JobId>,
    },
}

/// One connection's instructions. Dropping it ends the connection.
pub struct Incoming {
    uplink: Uplink,
    reader: Reader,
    writing: JoinHandle<()>,
    tie: Tie,
}

impl Uplink {
    /// From now on, a host's certificate is kept renewed.
    pub fn new(controllers: Controllers) -> Self {
        let lookouts = Lookouts::post(controllers);
        // A standby makes its own.
        if let Some(keyring) = transport::keyring()
            && keyring.grant().member.identity.role != Role::Controller
        {
            tokio::spawn(enrolment::keep_renewed(Arc::clone(keyring), Arc::clone(&lookouts)));
        }
        Self { lookouts, state: Arc::default(), patience: None }
    }

    /// Replaces the controllers that it has learnt of.
    pub fn learn(&self, controllers: Vec<Endpoint>) {
        self.lookouts.learn(controllers);
    }

    pub fn is_connected(&self) -> bool {
        self.state().outgoing.is_some()
    }

    /// For a controller that never restarts: a closed port, or this long a silence, is its end.
    pub fn giving_up_after(self, patience: Option<Duration>) -> Self {
        Self { patience, ..self }
    }

    /// Tries until a leader answers, and fails if it turns the agent away or is given up.
    /// Safe to cancel. Drop the last [`Incoming`] first.
    pub async fn connect(&self, hello: Hello) -> Result<(Welcome, Incoming), Refusal> {
        self.connect_saying(FromAgent::Hello(Box::new(hello))).await
    }

    /// Carries calls and nothing else, until the leader turns this host away.
    pub async fn carry_calls(&self) -> Refusal {
        loop {
            match self.connect_saying(FromAgent::Login).await {
                Ok((_, mut incoming)) => while incoming.next().await.is_some() {},
                Err(refusal) => return refusal,
            }
        }
    }

    async fn connect_saying(&self, hello: FromAgent) -> Result<(Welcome, Incoming), Refusal> {
        let since = Instant::now();
        let (mut last_complaint, mut first_greeting) = (String::new(), None);
        loop {
            let trouble = match self.lookouts.leader().await {
                Ok((mut connection, mut tie)) => {
                    let trouble = match greet(&mut connection, &mut tie, &hello).await {
                        Ok(ToAgent::Welcome(welcome)) => {
                            let incoming = self.adopt(connection, tie, welcome.epoch);
                            return Ok((welcome, incoming));
                        }
                        Ok(ToAgent::Rejected(refusal)) => match refusal.kind {
                            RefusalKind::Unreachable => refusal.detail.into(),
                            _ => return Err(refusal),
                        },
                        Ok(_) => "it did not answer the greeting".to_owned().into(),
                        Err(error) => Trouble::from(error),
                    };
                    drop((connection, tie));
                    let failing_since = *first_greeting.get_or_insert_with(Instant::now);
                    tokio::time::sleep(lookout::pause(failing_since)).await;
                    trouble
                }
                Err(trouble) => trouble,
            };
            let complaint = trouble.detail;
            match self.patience {
                _ if trouble.is_revoked => {
                    return Err(RefusalKind::PermissionDenied.because(complaint));
                }
                Some(_) if trouble.is_closed_port => {
                    return Err(RefusalKind::Unreachable.because("it has stopped"));
                }
                Some(patience) if since.elapsed() > patience => {
                    return Err(RefusalKind::Unreachable.because(complaint));
                }
                _ => {}
            }
            if complaint != last_complaint && since.elapsed() > Duration::from_secs(1) {
                tracing::warn!("cannot reach the controller, and will keep trying: {complaint}");
                last_complaint = complaint;
            }
        }
    }

    /// Drops the message while there is no connection.
    pub fn send(&self, message: FromAgent) {
        if let Some(outgoing) = &self.state().outgoing {
            let _ = outgoing.send(message);
        }
    }

    fn adopt(&self, connection: Connection, tie: Tie, epoch: u64) -> Incoming {
        let Connection { reader, mut writer } = connection;
        let (outgoing, messages) = mpsc::unbounded_channel();
        let mut state = self.state();
        state.outgoing = Some(outgoing);
        state.epoch = epoch;
        let uplink = self.clone();
        let writing = tokio::spawn(async move {
            let refuse = |message, error| uplink.refuse_oversized(&message, error).map(|()| None);
            let _ = writer.send_all_or(messages, refuse).await;
            // The controller then closes its side, which the reader finds.
            writer.close().await;
        });
        Incoming { uplink: self.clone(), reader, writing, tie }
    }

    /// One user's call must not cost every user the connection.
    fn refuse_oversized(&self, message: &FromAgent, error: FrameError) -> Result<(), FrameError> {
        let FromAgent::Call { session, .. } = message else { return Err(error) };
        if let Some(replies) = self.state().sessions.remove(session) {
            let refusal = RefusalKind::InvalidRequest.because(error.to_string());
            replies.send(Reply::Refused(refusal), true);
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn greet(
    connection: &mut Connection,
    tie: &mut Tie,
    hello: &FromAgent,
) -> Result<ToAgent, FrameError> {
    let exchange = async {
        connection.writer.send(hello).await?;
        connection.reader.opening().await
    };
    tokio::select! {
        biased;
        _ = &mut tie.ousted => Err(FrameError::Closed),
        answer = exchange => answer,
    }
}

impl Desk for Uplink {
    fn deliver(&self, event: DoorEvent) {
        let mut state = self.state();
        let message = match event {
            DoorEvent::Call { replies, .. } if state.outgoing.is_none() => {
                let cause = self.lookouts.trouble().detail;
                let refusal = RefusalKind::Unreachable
                    .because(format!("this node's agent cannot reach the controller: {cause}"));
                return replies.send(Reply::Refused(refusal), true);
            }
            DoorEvent::Call { session, user, call, replies } => {
                state.sessions.insert(session, replies);
                FromAgent::Call { session, user, call }
            }
            DoorEvent::HungUp { session } => {
                state.sessions.remove(&session);
                FromAgent::HungUp { session }
            }
        };
        drop(state);
        self.send(message);
    }
}

impl Incoming {
    /// None once the connection is lost. Drop this then. Safe to cancel. Commands get their replies
    /// only while this is being awaited.
    pub async fn next(&mut self) -> Option<Instruction> {
        loop {
            let message = tokio::select! {
                biased;
                _ = &mut self.tie.ousted => Err("another has taken the lead".to_owned()),
                message = self.reader.next() => message.map_err(|error| error.to_string()),
            };
            let message =
                message.inspect_err(|why| tracing::info!("lost the controller: {why}")).ok()?;
            let mut state = self.uplink.state();
            match message {
                ToAgent::Order { epoch, order } if epoch >= state.epoch => {
                    return Some(Instruction::Order(order));
                }
                ToAgent::WideLaunch { epoch, launch } if epoch >= state.epoch => {
                    let unreadable = |error: &FrameError| tracing::warn!("cannot launch: {error}");
                    let launch = launch.unpack().inspect_err(unreadable).ok()?;
                    return Some(Instruction::Order(Order::Launch(Box::new(launch))));
                }
                ToAgent::Sample { token, jobs } => {
                    return Some(Instruction::Sample { token, jobs });
                }
                ToAgent::Reply { session, reply, last } => {
                    if let Some(replies) = state.sessions.get(&session) {
                        replies.send(reply, last);
                    }
                    if last {
                        state.sessions.remove(&session);
                    }
                }
                ToAgent::Welcome(welcome) => return Some(Instruction::Welcome(welcome)),
                ToAgent::Revoked(credentials) => {
                    if let Some(Err(error)) =
                        transport::keyring().map(|keyring| keyring.revoke(&credentials))
                    {
                        tracing::warn!("cannot store a revocation: {error}");
                    }
                }
                ToAgent::Controllers(endpoints) => self.uplink.learn(endpoints),
                ToAgent::Order { .. }
                | ToAgent::WideLaunch { .. }
                | ToAgent::Rejected(_)
                | ToAgent::Standing(_) => return None,
            }
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.writing.abort();
        let mut state = self.uplink.state();
        state.outgoing = None;
        // This closes each command's connection, so that it calls again.
        state.sessions.clear();
    }
}
