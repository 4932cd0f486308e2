//! The blocking client that every command uses.
//!
//! A call keeps its request id when it is sent again, so the client may retry through the restart
//! of any daemon, or a change of leader, without doing anything twice.

mod accounts;
mod attach;
mod checkpoints;
mod cluster_dir;
mod discover;
mod feed;
mod patience;
mod queries;
mod session;
mod signpost;
mod tasks;
mod traffic;

use std::io;
use std::path::{Path, PathBuf};

use drover_model::{Refusal, RefusalKind, User};
use drover_wire::call::{Reply, Request, RequestId};
use drover_wire::frame::FrameError;

pub use attach::{Attachment, Readers};
pub use checkpoints::Saving;
pub use cluster_dir::{ClusterDir, Daemon, host_name};
pub use discover::Target;
pub use feed::Feed;
pub use patience::Patience;
pub use queries::JobWithSteps;
pub use session::Session;
pub use tasks::{Tasks, own_task, parse_pbs_id};
pub use traffic::{Remote, traffic_matrix};

const IN_DOUBT: &str =
    "the request may have been carried out, so look with `squeue` or `sacct` before you repeat it";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("no cluster is running at {}; start it with `drover up`, or start this host's `drover agent`", .socket.display())]
    NotRunning { socket: PathBuf },
    #[error("the cluster at {} does not answer ({cause}); {}", .socket.display(), if *.is_in_doubt { IN_DOUBT } else { "`drover status` says what to do" })]
    Unreachable { socket: PathBuf, cause: String, is_in_doubt: bool },
    #[error("cannot find a cluster: {0}")]
    NoCluster(String),
    #[error(transparent)]
    Protocol(#[from] FrameError),
    #[error(
        "the controller gave a reply that does not fit the request; run the same Drover release everywhere"
    )]
    UnexpectedReply,
    /// A save or a restore has failed.
    #[error("{0}")]
    Checkpoint(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn refusal_kind(&self) -> Option<RefusalKind> {
        match self {
            Self::Refused(refusal) => Some(refusal.kind),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Client {
    socket: PathBuf,
    patience: Patience,
    on_behalf_of: Option<Box<User>>,
}

impl Client {
    pub fn at(socket: impl Into<PathBuf>) -> Self {
        Self { socket: socket.into(), patience: Patience::of_this_process(), on_behalf_of: None }
    }

    pub fn with_patience(self, patience: Patience) -> Self {
        Self { patience, ..self }
    }

    /// For a process of the daemon's own user that has made sure whom it serves.
    pub fn on_behalf_of(self, user: User) -> Self {
        Self { on_behalf_of: Some(Box::new(user)), ..self }
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// Makes a call that has one reply.
    pub fn call(&self, request: Request) -> Result<Reply, Error> {
        self.open(request)?.next_reply()
    }

    /// A call with the id of one that has had an effect gets that one's reply.
    pub fn call_with_id(&self, id: RequestId, request: Request) -> Result<Reply, Error> {
        Session::open_with_id(self.clone(), id, request)?.next_reply()
    }

    /// Starts a call that has a stream of replies.
    pub fn open(&self, request: Request) -> Result<Session, Error> {
        Session::open(self.clone(), request)
    }
}
