//! The socket through which commands enter. It learns each caller from the kernel.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use drover_model::{Refusal, RefusalKind, User};
use drover_wire::Opening;
use drover_wire::call::{Call, Reply, Request, RequestId};
use drover_wire::frame::FrameError;
use drover_wire::stream::{Attach, Route, Up};
use rustix::process::{Resource, geteuid, getrlimit};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::allowance::Allowance;
use crate::transport::SocketFile;
use crate::{Connection, Writer, peer, relay};

/// How long a user's name is believed without asking again.
const NAME_LIFETIME: Duration = Duration::from_secs(300);

/// Where a door takes its calls: to the controller, in this process or over an [`crate::Uplink`].
pub trait Desk: Send + Sync + 'static {
    fn deliver(&self, event: DoorEvent);
}

pub enum DoorEvent {
    Call {
        session: u64,
        user: User,
        call: Box<Call>,
        replies: Replies,
    },
    /// The command closed its connection before its last reply.
    HungUp {
        session: u64,
    },
}

/// The way back to a command. Dropping it early closes the connection, and the command calls again.
pub struct Replies(mpsc::UnboundedSender<(Reply, bool)>);

impl Replies {
    pub fn send(&self, reply: Reply, last: bool) {
        // A command that has gone is reported by its own event.
        let _ = self.0.send((reply, last));
    }
}

pub struct Door {
    socket: SocketFile,
    interruption: Arc<Notify>,
}

struct Doorman<D> {
    desk: D,
    interruption: Arc<Notify>,
    sessions: AtomicU64,
    visitors: Mutex<HashMap<u32, Visitor>>,
}

struct Visitor {
    connections: Arc<Semaphore>,
    allowance: Allowance,
    name: Option<(String, Instant)>,
}

impl Door {
    /// A daemon run by root admits every local user; any other admits its own user, and root.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let socket = SocketFile::bind(path, if geteuid().is_root() { 0o666 } else { 0o600 })?;
        Ok(Self { socket, interruption: Arc::default() })
    }

    /// Notifying its waiters has every command that awaits a reply call again. Steps' streams go on.
    pub fn interruption(&self) -> Arc<Notify> {
        Arc::clone(&self.interruption)
    }

    /// Runs until it is dropped.
    pub async fn serve(self, desk: impl Desk) {
        let Self { socket, interruption } = self;
        let (sessions, visitors) = (AtomicU64::new(0), Mutex::default());
        let doorman = Arc::new(Doorman { desk, interruption, sessions, visitors });
        loop {
            let (stream, doorman) = (socket.accept().await, Arc::clone(&doorman));
            tokio::spawn(async move {
                if let Err(error) = doorman.admit(stream).await {
                    tracing::debug!("a command's connection failed: {error}");
                }
            });
        }
    }
}

/// A command that is cut off for want of room, because its user reads no replies, calls again.
async fn finish(mut writer: Writer, allowance: &Allowance, reply: Reply) {
    if let Err(error) = writer.queue(&reply) {
        let refusal = RefusalKind::InvalidRequest.because(format!("{error}; ask about fewer jobs"));
        let _ = writer.queue(&Reply::Refused(refusal));
    }
    drop(reply);
    if let Some(_room) = allowance.try_cover(writer.queued_bytes()) {
        let _ = writer.flush().await;
    }
}

impl<D: Desk> Doorman<D> {
    async fn admit(&self, stream: UnixStream) -> Result<(), FrameError> {
        let mut user = peer::identify(&stream)?;
        // Closing unread is the cheapest refusal, and the command tries again by itself.
        let Some((_permit, allowance)) = self.count_in(user.uid) else { return Ok(()) };
        let mut connection = Connection::from(stream);
        connection.reader.set_allowance(allowance.share());
        let opening = match connection.reader.opening().await {
            Ok(opening) => opening,
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                let refusal = RefusalKind::InvalidRequest.because(error.to_string());
                return connection.writer.send(&Reply::Refused(refusal)).await;
            }
        };
        match opening {
            Opening::Call(call) => {
                self.add_name(&mut user).await;
                self.converse(connection, &allowance, user, call).await;
                Ok(())
            }
            // That user holds the daemon's own rights already.
            Opening::CallFor(other, call) if user.uid == geteuid().as_raw() => {
                self.converse(connection, &allowance, *other, call).await;
                Ok(())
            }
            Opening::CallFor(..) => {
                let detail = "only the daemon's own user may call in another's name";
                let refusal = RefusalKind::PermissionDenied.because(detail);
                connection.writer.send(&Reply::Refused(refusal)).await
            }
            Opening::Attach(attach) => match self.route(user, &attach).await {
                Ok(route) => {
                    relay::from_client(connection, Attach { step: route.step, ..attach }, route)
                        .await
                }
                Err(refusal) => connection.writer.send(&Up::Refused(refusal)).await,
            },
        }
    }

    /// No one user may take the descriptors or the memory that the daemon needs for everyone else.
    fn count_in(&self, uid: u32) -> Option<(OwnedSemaphorePermit, Allowance)> {
        let mut visitors = self.visitors.lock().unwrap_or_else(PoisonError::into_inner);
        let visitor = visitors.entry(uid).or_insert_with(|| {
            let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20);
            Visitor {
                connections: Arc::new(Semaphore::new(descriptors as usize / 3)),
                allowance: Allowance::for_new_user(),
                name: None,
            }
        });
        Some((
            Arc::clone(&visitor.connections).try_acquire_owned().ok()?,
            visitor.allowance.share(),
        ))
    }

    async fn add_name(&self, user: &mut User) {
        let uid = user.uid;
        let visitors = || self.visitors.lock().unwrap_or_else(PoisonError::into_inner);
        let known = visitors().get(&uid).and_then(|visitor| visitor.name.clone());
        if let Some((name, _)) = known.filter(|(_, since)| since.elapsed() < NAME_LIFETIME) {
            user.name = name;
        } else if let Some(name) = peer::name_of(uid).await {
            user.name.clone_from(&name);
            visitors().entry(uid).and_modify(|visitor| visitor.name = Some((name, Instant::now())));
        }
    }

    fn deliver(&self, user: User, call: Box<Call>) -> (u64, UnboundedReceiver<(Reply, bool)>) {
        let session = self.sessions.fetch_add(1, Ordering::Relaxed);
        let (sender, replies) = mpsc::unbounded_channel();
        self.desk.deliver(DoorEvent::Call { session, user, call, replies: Replies(sender) });
        (session, replies)
    }

    async fn converse(
        &self,
        mut connection: Connection,
        allowance: &Allowance,
        user: User,
        call: Box<Call>,
    ) {
        let mut interrupted = std::pin::pin!(self.interruption.notified());
        let (session, mut replies) = self.deliver(user, call);
        loop {
            tokio::select! {
                biased;
                reply = replies.recv() => {
                    let Some((reply, last)) = reply else { return };
                    if last {
                        return finish(connection.writer, allowance, reply).await;
                    }
                    // Each write wakes the command, which may then take this thread's CPU.
                    let writer = &mut connection.writer;
                    if writer.queue(&reply).is_err()
                        || (replies.is_empty() || writer.is_full()) && writer.flush().await.is_err()
                    {
                        break;
                    }
                }
                () = &mut interrupted => return,
                // A command sends nothing after its call, so anything here means that it is gone.
                _ = connection.reader.next::<()>() => break,
            }
        }
        self.desk.deliver(DoorEvent::HungUp { session });
    }

    async fn route(&self, user: User, attach: &Attach) -> Result<Route, Refusal> {
        // The request changes nothing, so it needs no id of its own.
        let call = Call { id: RequestId([0; 16]), request: Request::Route(attach.step) };
        let interrupted = self.interruption.notified();
        let (_, mut replies) = self.deliver(user, Box::new(call));
        let reply = tokio::select! {
            reply = replies.recv() => reply,
            () = interrupted => None,
        };
        match reply {
            Some((Reply::Route(route), _)) => Ok(route),
            Some((Reply::Refused(refusal), _)) => Err(refusal),
            _ => Err(RefusalKind::Unreachable.because("the controller did not answer")),
        }
    }
}
