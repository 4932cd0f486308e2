//! PMIx, served by the site's libpmix in a process of the step's own.
//!
//! The supervisor only holds a loopback port. When someone connects, it starts the server as the
//! job's user inside the step's container, and hands it the port. So root never loads the library,
//! and a step that does not use PMIx does not pay for it.

mod gate;
mod library;
pub(super) mod protocol;
mod server;

use std::fs::DirBuilder;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use drover_model::User;
use protocol::{FromServer, Job, ToServer};
pub use server::{COMMAND, main};

use super::layout::Layout;
use crate::at_path;
use crate::supervisor::connection::Connection;
use crate::supervisor::poller::{EventFlags, Poller, Source, Watched};

const SCRATCH: &str = "pmix";

/// The supervisor's side. Dropping it makes the server tidy up and exit.
pub(super) struct Pmix {
    pub port: u16,
    namespace: String,
    scratch: PathBuf,
    state: State,
}

enum State {
    /// With what other nodes have asked so far.
    Listening(Watched<TcpListener>, Vec<ToServer>),
    Running(Connection),
    Ended,
}

/// Removes what the server and the ranks left in the supervisor's `directory`. The container must
/// be empty. No link in there is followed.
pub(crate) fn remove_scratch(directory: &Path) -> io::Result<()> {
    crate::litter::remove(&directory.join(SCRATCH))
}

impl Pmix {
    /// The listener belongs to the caller's network namespace, which must be the tasks'.
    pub fn listen(poller: &Poller, namespace: &str, directory: &Path) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(|error| {
            io::Error::other(format!(
                "PMIx cannot listen on loopback ({error}); try --mpi=pmi2 or --mpi=none"
            ))
        })?;
        // All of the node's ranks connect while the server is still starting.
        rustix::net::listen(&listener, drover_model::limits::TASKS_PER_NODE as i32)?;
        let port = listener.local_addr()?.port();
        let listener = poller.watch(listener, Source::PmixPort, 0).wanting(EventFlags::IN)?;
        let state = State::Listening(listener, Vec::new());
        Ok(Self { port, namespace: namespace.to_owned(), scratch: directory.join(SCRATCH), state })
    }

    /// The server's stream and its listener, the first time.
    pub fn summon(
        &mut self,
        poller: &Poller,
        owner: &User,
        layout: &Layout,
    ) -> io::Result<Option<[OwnedFd; 2]>> {
        let State::Listening(listener, backlog) = &self.state else { return Ok(None) };
        DirBuilder::new().mode(0o700).create(&self.scratch).map_err(at_path(&self.scratch))?;
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::lchown(&self.scratch, Some(owner.uid), Some(owner.gid))?;
        }
        let (ours, theirs) = UnixStream::pair()?;
        let mut connection = Connection::new(poller, ours, 0)?;
        connection.reassign(Source::PmixServer)?;
        let (namespace, scratch) = (self.namespace.clone(), self.scratch.as_path().into());
        connection.send(&Job { namespace, layout: layout.clone(), scratch });
        backlog.iter().for_each(|message| connection.send(message));
        let listener = listener.try_clone()?;
        self.state = State::Running(connection);
        Ok(Some([theirs.into(), listener.into()]))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running(_))
    }

    pub fn send(&mut self, message: ToServer) {
        match &mut self.state {
            State::Listening(_, backlog) => backlog.push(message),
            State::Running(connection) => connection.send(&message),
            State::Ended => {}
        }
    }

    pub fn flush(&mut self) {
        if let State::Running(connection) = &mut self.state {
            // Reading finds a stream that is broken.
            let _ = connection.flush();
        }
    }

    /// Reads once, and says whether anything came.
    pub fn hear(&mut self) -> (Vec<FromServer>, bool) {
        let mut messages = Vec::new();
        let State::Running(connection) = &mut self.state else { return (messages, false) };
        let filled = connection.fill();
        let heard = loop {
            match connection.take() {
                Ok(Some(message)) => messages.push(message),
                Ok(None) => break filled,
                Err(error) => break Err(error),
            }
        };
        if let Err(error) = &heard {
            self.state = State::Ended;
            messages.push(FromServer::Failed(
                format!("the step's PMIx server was lost: {error}").into(),
            ));
        }
        (messages, heard.unwrap_or(false))
    }
}
