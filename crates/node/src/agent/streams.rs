//! Joining a relay, or a link from another node of a step, to the step's supervisor.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use drover_link::Connection;
use drover_model::StepKey;
use drover_wire::exchange::Knock;
use drover_wire::frame::FrameError;
use drover_wire::stream::{PartState, StepSecret};
use drover_wire::{frame, socket};
use tokio::sync::oneshot;

use super::spool::{Spool, SupervisorId};
use super::{Event, Events, exchange};
use crate::supervisor::protocol::Purpose;

/// How long a relay waits for an order to launch that it has overtaken.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(5);

pub struct Request {
    pub step: StepKey,
    secret: StepSecret,
    part: PartState,
    purpose: Purpose,
    reply: oneshot::Sender<io::Result<Option<UnixStream>>>,
}

pub struct Host(pub Events);

impl drover_link::StepHost for Host {
    async fn open(
        &self,
        step: StepKey,
        secret: StepSecret,
        part: PartState,
    ) -> io::Result<Option<UnixStream>> {
        self.connect(step, secret, part, Purpose::Attach(step)).await
    }

    async fn exchange(
        &self,
        Knock { step, secret, from }: Knock,
        peer: Connection,
    ) -> Result<(), FrameError> {
        let purpose = Purpose::TakeLetters { step, from };
        let supervisor = self.connect(step, secret, PartState::Running, purpose).await?;
        exchange::join(peer, Connection::adopt(supervisor.ok_or(FrameError::Closed)?)?).await
    }
}

impl Host {
    async fn connect(
        &self,
        step: StepKey,
        secret: StepSecret,
        part: PartState,
        purpose: Purpose,
    ) -> io::Result<Option<UnixStream>> {
        let (reply, stream) = oneshot::channel();
        let _ = self.0.send(Event::Stream(Request { step, secret, part, purpose, reply }));
        tokio::time::timeout(LAUNCH_PATIENCE, stream).await?.map_err(io::Error::other)?
    }
}

/// A step is here from its launch until its supervisor is idle, which may be long after the
/// controller has had its result.
#[derive(Default)]
pub struct Streams {
    holders: HashMap<StepKey, (SupervisorId, StepSecret)>,
    steps: HashMap<SupervisorId, StepKey>,
    waiting: Vec<Request>,
}

impl Streams {
    pub fn insert(&mut self, step: StepKey, supervisor: SupervisorId, secret: StepSecret) {
        self.holders.insert(step, (supervisor, secret));
        self.steps.insert(supervisor, step);
    }

    pub fn release(&mut self, supervisor: SupervisorId) -> Option<StepKey> {
        let step = self.steps.remove(&supervisor)?;
        self.holders.remove(&step);
        Some(step)
    }

    pub fn holder_of(&self, step: StepKey) -> Option<SupervisorId> {
        self.holders.get(&step).map(|&(supervisor, _)| supervisor)
    }

    pub fn step_of(&self, supervisor: SupervisorId) -> Option<StepKey> {
        self.steps.get(&supervisor).copied()
    }

    /// `is_known` says whether the step has been accepted.
    pub fn answer(&mut self, spool: &Spool, request: Request, is_known: bool) {
        let stream = match self.holders.get(&request.step) {
            None if !is_known && request.part == PartState::Running => {
                self.waiting.retain(|request| !request.reply.is_closed());
                return self.waiting.push(request);
            }
            None => Ok(None),
            // A hash compares in constant time.
            Some((_, secret)) if blake3::Hash::from(secret.0) != request.secret.0 => {
                Err(io::Error::new(ErrorKind::PermissionDenied, "the step's secret is wrong"))
            }
            Some(&(supervisor, _)) => {
                socket::connect(&spool.socket_of(supervisor)).and_then(|stream| {
                    frame::write(&stream, &request.purpose).map_err(io::Error::other)?;
                    Ok(Some(stream))
                })
            }
        };
        let _ = request.reply.send(stream);
    }

    /// Answers the relays that were waiting for `step`, which has now been accepted.
    pub fn announce(&mut self, spool: &Spool, step: StepKey) {
        let requests: Vec<Request> =
            self.waiting.extract_if(.., |request| request.step == step).collect();
        requests.into_iter().for_each(|request| self.answer(spool, request, true));
    }
}
