//! An agent's connection to the controller, which also carries its door's calls.
//!
//! ```text
//! loop {
//!     let (welcome, mut incoming) = uplink.connect(hello()).await?;
//!     // Send again every result that is not yet forgotten.
//!     while let Some(instruction) = incoming.next().await { /* carry it out */ }
//! }
//! ```

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use drover_model::{JobId, Refusal, RefusalKind};
use drover_wire::Address;
use drover_wire::agent::{FromAgent, Hello, Order, ToAgent, Welcome};
use drover_wire::call::Reply;
use drover_wire::frame::FrameError;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinHandle;

use crate::{Connection, Desk, DoorEvent, Reader, Replies, connect, enrolment, tls, transport};

#[derive(Clone)]
pub struct Uplink {
    address: Address,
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
}

impl Uplink {
    /// From now on, a host's certificate is kept renewed.
    pub fn new(address: Address) -> Self {
        if let (Address::Tcp(controller), Some(keyring)) = (&address, transport::keyring()) {
            tokio::spawn(enrolment::keep_renewed(Arc::clone(keyring), controller.clone()));
        }
        Self { address, state: Arc::default(), patience: None }
    }

    /// For a controller that never restarts: a closed port, or this long a silence, is its end.
    pub fn giving_up_after(self, patience: Option<Duration>) -> Self {
        Self { patience, ..self }
    }

    /// Tries until the controller answers, and fails if it turns the agent away or is given up.
    /// Safe to cancel. Drop the last [`Incoming`] first.
    pub async fn connect(&self, hello: Hello) -> Result<(Welcome, Incoming), Refusal> {
        self.connect_saying(FromAgent::Hello(Box::new(hello))).await
    }

    pub(crate) async fn connect_saying(
        &self,
        hello: FromAgent,
    ) -> Result<(Welcome, Incoming), Refusal> {
        let since = Instant::now();
        let mut last_complaint = String::new();
        loop {
            let complaint = match self.greet(&hello).await {
                Ok((ToAgent::Welcome(welcome), connection)) => {
                    let incoming = self.adopt(connection, welcome.epoch);
                    return Ok((welcome, incoming));
                }
                Ok((ToAgent::Rejected(refusal), _)) if refusal.kind != RefusalKind::Unreachable => {
                    return Err(refusal);
                }
                Ok((ToAgent::Rejected(refusal), _)) => refusal.detail,
                Ok(_) => "it did not answer the greeting".to_owned(),
                Err(FrameError::Io(error)) if tls::is_revoked(&error) => {
                    return Err(RefusalKind::PermissionDenied.because(tls::explain(&error)));
                }
                Err(FrameError::Io(error))
                    if self.patience.is_some() && error.kind() == ErrorKind::ConnectionRefused =>
                {
                    return Err(RefusalKind::Unreachable.because("it has stopped"));
                }
                Err(FrameError::Io(error)) => tls::explain(&error),
                Err(error) => error.to_string(),
            };
            if self.patience.is_some_and(|patience| since.elapsed() > patience) {
                return Err(RefusalKind::Unreachable.because(complaint));
            }
            if complaint != last_complaint && since.elapsed() > Duration::from_secs(1) {
                tracing::warn!("cannot reach the controller, and will keep trying: {complaint}");
                last_complaint = complaint;
            }
            let pause =
                (since.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_secs(1));
            tokio::time::sleep(pause).await;
        }
    }

    /// Drops the message while there is no connection.
    pub fn send(&self, message: FromAgent) {
        if let Some(outgoing) = &self.state().outgoing {
            let _ = outgoing.send(message);
        }
    }

    async fn greet(&self, hello: &FromAgent) -> Result<(ToAgent, Connection), FrameError> {
        let mut connection = connect(&self.address).await?;
        connection.writer.send(hello).await?;
        Ok((connection.reader.opening().await?, connection))
    }

    fn adopt(&self, Connection { reader, mut writer }: Connection, epoch: u64) -> Incoming {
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
        Incoming { uplink: self.clone(), reader, writing }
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

impl Desk for Uplink {
    fn deliver(&self, event: DoorEvent) {
        let mut state = self.state();
        let message = match event {
            DoorEvent::Call { replies, .. } if state.outgoing.is_none() => {
                let refusal = RefusalKind::Unreachable
                    .because("this node's agent cannot reach the controller");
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
    /// None once the connection is lost. Safe to cancel. Commands get their replies only while
    /// this is being awaited.
    pub async fn next(&mut self) -> Option<Instruction> {
        loop {
            let message = self
                .reader
                .next()
                .await
                .inspect_err(|error| tracing::info!("lost the controller: {error}"))
                .ok()?;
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
                ToAgent::Order { .. } | ToAgent::WideLaunch { .. } | ToAgent::Rejected(_) => {
                    return None;
                }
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
