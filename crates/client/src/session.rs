//! One call and its replies, across as many connections as it takes.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant, SystemTime};

use drover_model::{JobKind, RefusalKind, RunId};
use drover_wire::Opening;
use drover_wire::call::{Call, Follow, RECEIPT_LIFE, Reply, Request, RequestId};
use drover_wire::frame::{self, FrameBuffer, FrameError};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::signpost::{self, Signpost};
use crate::{Client, Error, IN_DOUBT, Patience};

/// Either block in [`Session::next_reply`], or poll [`Session::descriptor`] beside other work and
/// call [`Session::advance`].
pub struct Session {
    client: Client,
    call: Call,
    link: Link,
    /// By the time of day, which passes while this machine sleeps.
    opened: SystemTime,
    failing_since: Option<Instant>,
    /// A connection was lost between the request and its reply.
    went_unanswered: bool,
}

enum Link {
    Up { stream: UnixStream, frames: FrameBuffer, signpost: Option<Signpost> },
    Down { retry_at: Instant },
}

impl Session {
    pub(crate) fn open(client: Client, request: Request) -> Result<Self, Error> {
        let mut id = [0; 16];
        rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty())
            .map_err(io::Error::from)?;
        // Ids that rise with time are cheaper to store. Nothing relies on the clock.
        let now = drover_model::Timestamp::from(SystemTime::now());
        id[..4].copy_from_slice(&((now.0 >> 6) as u32).to_be_bytes());
        Self::open_with_id(client, RequestId(id), request)
    }

    pub(crate) fn open_with_id(
        client: Client,
        id: RequestId,
        request: Request,
    ) -> Result<Self, Error> {
        let (call, opened) = (Call { id, request }, SystemTime::now());
        let link = Link::Down { retry_at: Instant::now() };
        let mut session =
            Self { client, call, link, opened, failing_since: None, went_unanswered: false };
        session.connect()?;
        Ok(session)
    }

    pub fn next_reply(&mut self) -> Result<Reply, Error> {
        loop {
            if let Some(reply) = self.advance()? {
                return Ok(reply);
            }
            self.wait(None)?;
        }
    }

    /// Until it is time to call `advance`, or for as long as `limit`.
    pub(crate) fn wait(&self, limit: Option<Duration>) -> io::Result<()> {
        let pause = self.retry_in().into_iter().chain(limit).min();
        let timeout = pause.and_then(|pause| Timespec::try_from(pause).ok());
        let mut readable =
            self.descriptor().map(|stream| PollFd::from_borrowed_fd(stream, PollFlags::IN));
        match poll(readable.as_mut_slice(), timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Readable when there may be a reply. None while the connection is down.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match &self.link {
            Link::Up { stream, .. } => Some(stream.as_fd()),
            Link::Down { .. } => None,
        }
    }

    /// How soon `advance` should be called, though there is nothing to read.
    pub fn retry_in(&self) -> Option<Duration> {
        match &self.link {
            Link::Up { signpost, .. } => signpost.as_ref().map(Signpost::look_in),
            Link::Down { retry_at } => Some(retry_at.saturating_duration_since(Instant::now())),
        }
    }

    /// The next reply, if one can be had without waiting. Call it until it gives none before
    /// polling again, and stop after the stream's last reply.
    pub fn advance(&mut self) -> Result<Option<Reply>, Error> {
        let is_time_to_connect = match &mut self.link {
            Link::Up { signpost, .. } => signpost.as_mut().is_some_and(Signpost::has_moved),
            Link::Down { retry_at } => *retry_at <= Instant::now(),
        };
        if is_time_to_connect {
            self.went_unanswered |= self.descriptor().is_some();
            self.connect()?;
        }
        let Link::Up { stream, frames, .. } = &mut self.link else { return Ok(None) };
        match frames.read(&*stream) {
            Ok(Reply::Refused(refusal)) if self.outwaits(refusal.kind) => {
                self.lose(refusal.detail)?
            }
            Ok(Reply::Refused(refusal))
                if refusal.kind == RefusalKind::StoreFailed && self.is_in_doubt() =>
            {
                let detail = format!("the controller's store has failed; {IN_DOUBT}");
                return Err(refusal.kind.because(detail).into());
            }
            Ok(Reply::Refused(refusal)) => return Err(refusal.into()),
            Ok(reply) => {
                (self.failing_since, self.went_unanswered) = (None, false);
                self.note(&reply);
                return Ok(Some(reply));
            }
            Err(FrameError::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) if error.is_transient() => {
                self.went_unanswered = true;
                self.lose(error.to_string())?
            }
            Err(error) => return Err(error.into()),
        }
        Ok(None)
    }

    /// Once a job or step exists, a new connection follows it and no longer asks for it: the
    /// controller remembers request ids for minutes, and a job may run for weeks.
    fn note(&mut self, reply: &Reply) {
        let follow = match (reply, &self.call.request) {
            (Reply::Submitted { job, .. }, Request::Submit(submission))
                if submission.spec.kind != JobKind::Batch =>
            {
                Follow { run: RunId { job: *job, attempt: 0 }, step: None }
            }
            (Reply::StepStarted(key), _) => Follow { run: key.run, step: Some(key.step) },
            _ => return,
        };
        self.call.request = Request::Follow(follow);
    }

    fn connect(&mut self) -> Result<(), Error> {
        if self.could_take_effect_twice() {
            return Err(self.unreachable("the call is too old to be repeated safely".to_owned()));
        }
        let (mut opening, call) = (Vec::new(), Box::new(self.call.clone()));
        let call = match self.client.on_behalf_of.clone() {
            Some(user) => Opening::CallFor(user, call),
            None => Opening::Call(call),
        };
        frame::encode(&call, &mut opening)?;
        let sent = signpost::connect(&self.client.socket).and_then(|(mut stream, signpost)| {
            stream.write_all(&opening)?;
            stream.set_nonblocking(true)?;
            Ok(Link::Up { stream, frames: FrameBuffer::default(), signpost })
        });
        let socket = self.client.socket.clone();
        match sent {
            Ok(link) => self.link = link,
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.is_in_doubt() => {
                return Err(self.unreachable("it has been stopped".to_owned()));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Error::NotRunning { socket });
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let detail = format!(
                    "the cluster at {} serves another user; start your own with `drover up`",
                    socket.display()
                );
                return Err(RefusalKind::PermissionDenied.because(detail).into());
            }
            Err(error) => self.lose(error.to_string())?,
        }
        Ok(())
    }

    fn is_in_doubt(&self) -> bool {
        self.went_unanswered
            && matches!(
                self.call.request,
                Request::Submit(_)
                    | Request::StartStep(_)
                    | Request::Act { .. }
                    | Request::UpdateNodes { .. }
                    | Request::Checkpoint(_)
                    | Request::ChangeAccounts(_)
                    | Request::Reserve(_)
            )
    }

    /// A command, or the daemon that it called, may be frozen for longer than a receipt is kept.
    /// A step may rightly wait that long, and a save is known for as long as its job.
    fn could_take_effect_twice(&self) -> bool {
        self.is_in_doubt()
            && !matches!(self.call.request, Request::StartStep(_) | Request::Checkpoint(_))
            && self.opened.elapsed().is_ok_and(|age| age >= RECEIPT_LIFE)
    }

    fn unreachable(&self, cause: String) -> Error {
        let (socket, is_in_doubt) = (self.client.socket.clone(), self.is_in_doubt());
        Error::Unreachable { socket, cause, is_in_doubt }
    }

    fn outwaits(&self, refusal: RefusalKind) -> bool {
        refusal == RefusalKind::Unreachable
            || refusal == RefusalKind::StoreFailed && self.patience_for_its_job().is_some()
    }

    /// For a request whose failure would harm a job that exists.
    fn patience_for_its_job(&self) -> Option<Patience> {
        match self.call.request {
            Request::Follow(_) | Request::Wait(_) => Some(Patience::Endless),
            // An outage, however long, must not fail a job's script at its next step.
            Request::StartStep(_) | Request::Task(_)
                if self.client.patience == Patience::OF_A_JOB =>
            {
                Some(Patience::Endless)
            }
            Request::Release { .. } => Some(Patience::OF_A_JOB),
            _ => None,
        }
    }

    fn lose(&mut self, cause: String) -> Result<(), Error> {
        let patience = self.patience_for_its_job().unwrap_or(self.client.patience);
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        let pause = patience.pause(since).ok_or_else(|| self.unreachable(cause))?;
        self.link = Link::Down { retry_at: Instant::now() + pause };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use drover_model::JobAction;

    use super::*;

    /// The door took the call, and closed without a reply.
    fn unanswered(door: &UnixListener, client: &Client) -> (Session, Opening) {
        let cancel = Request::Act { filter: Box::default(), action: JobAction::Cancel };
        let session = client.open(cancel).unwrap();
        (session, FrameBuffer::default().read(door.accept().unwrap().0).unwrap())
    }

    #[test]
    fn an_unanswered_call_is_repeated_while_its_receipt_is_kept_and_is_otherwise_in_doubt() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("door");
        let door = UnixListener::bind(&path).unwrap();
        let client = Client::at(&path).with_patience(Patience::Endless);

        let (mut recent, first) = unanswered(&door, &client);
        std::thread::scope(|scope| {
            scope.spawn(move || assert_eq!(recent.next_reply().unwrap(), Reply::Done));
            let stream = door.accept().unwrap().0;
            assert_eq!(FrameBuffer::default().read::<Opening>(&stream).unwrap(), first);
            frame::write(&stream, &Reply::Done).unwrap();
        });

        let (mut old, _) = unanswered(&door, &client);
        old.opened -= RECEIPT_LIFE;
        assert!(old.advance().unwrap().is_none());
        old.wait(None).unwrap();
        assert!(old.advance().unwrap_err().to_string().contains(IN_DOUBT));

        let (mut orphaned, _) = unanswered(&door, &client);
        std::fs::remove_file(&path).unwrap();
        assert!(orphaned.next_reply().unwrap_err().to_string().contains(IN_DOUBT));
    }
}
