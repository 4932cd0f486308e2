//! What a warden is told. It outlives its agent, so these follow the wire's rules for staying
//! readable across versions. A connection carries one request and its answer.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use drover_model::{Bytes, CheckpointError, Fault, IndexSet, Job, NodeName, RunId, User};
use drover_wire::frame::{self, FrameBuffer};
use drover_wire::socket;
use minicbor::{CborLen, Decode, Encode};

use super::Result;
use crate::proctrack::Cgroups;
use crate::switch::Ticket;

pub(super) const SOCKET: &str = "socket";
pub(super) const CHARGE: &str = "charge";
/// A sandbox is built in milliseconds. This is less than an agent waits for a supervisor's answer.
const BUILD_PATIENCE: Duration = Duration::from_secs(8);

/// What a warden is to build.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Charge {
    #[n(0)]
    pub run: RunId,
    #[n(1)]
    pub owner: User,
    /// The job's, which exist.
    #[n(2)]
    pub cgroups: Cgroups,
    /// The job's, in the kernel's numbering. None where jobs are not bound.
    #[n(3)]
    pub cpus: Option<IndexSet>,
    /// This node's in the job's allocation.
    #[n(4)]
    pub position: u32,
    #[n(5)]
    pub network: Ticket,
    #[n(6)]
    pub door: Bytes,
    #[n(7)]
    pub commands_dir: Option<Bytes>,
    /// The checksum of the agent's binary, by which `programs` has a copy.
    #[n(8)]
    pub program: String,
    #[n(9)]
    pub criu: Bytes,
    /// The sandbox is to stay empty until a `Restore`.
    #[n(10)]
    pub awaits_restore: bool,
    #[n(11)]
    pub node: NodeName,
    #[n(12)]
    pub programs: Bytes,
    /// The job's, on this node.
    #[n(13)]
    pub memory_mb: u64,
}

impl Charge {
    pub(super) fn read(directory: &Path) -> io::Result<Self> {
        FrameBuffer::default().read(File::open(directory.join(CHARGE))?).map_err(io::Error::other)
    }

    pub(super) fn cgroup(&self) -> io::Result<&Path> {
        self.cgroups.unified().ok_or_else(|| io::Error::other("the job has no cgroup v2"))
    }
}

/// Each is safe to repeat.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Request {
    /// Answered once the sandbox is built, whatever else is under way.
    #[n(0)]
    Enter,
    #[n(1)]
    Freeze(#[n(0)] u32),
    #[n(2)]
    Dump {
        #[n(0)]
        number: u32,
        #[n(1)]
        directory: Bytes,
    },
    #[n(3)]
    Continue(#[n(0)] u32),
    #[n(4)]
    Restore {
        #[n(0)]
        number: u32,
        #[n(1)]
        directory: Bytes,
        #[n(2)]
        job: Box<Job>,
        #[n(3)]
        saved: RunId,
        #[n(4)]
        others_outputs: Vec<Bytes>,
    },
    #[n(5)]
    Resume,
    /// The run is ending. If it stands still for a save or a restore, it is killed as it stands.
    #[n(6)]
    End,
    /// Kill whatever is left, and exit. Not answered.
    #[n(7)]
    Close,
}

pub(super) type Answer = Option<CheckpointError>;

/// Requests are taken in the order in which they were sent.
pub(crate) struct Asked(pub(super) io::Result<UnixStream>);

impl Request {
    pub(crate) fn send(&self, warden: &Path) -> Asked {
        Asked(socket::connect(warden).and_then(|stream| {
            frame::write(&stream, self).map_err(io::Error::other)?;
            Ok(stream)
        }))
    }
}

impl Asked {
    pub fn answer(self) -> Result<()> {
        match self
            .0
            .map_err(Into::into)
            .and_then(|stream| FrameBuffer::default().read::<Answer>(stream))
        {
            Ok(answer) => answer.map_or(Ok(()), Err),
            Err(error) => {
                Err(Fault::Interrupted.because(format!("the job's sandbox has ended: {error}")))
            }
        }
    }
}

pub(crate) fn await_sandbox(warden: &Path) -> io::Result<()> {
    let Asked(stream) = Request::Enter.send(warden);
    let stream =
        stream.and_then(|stream| stream.set_read_timeout(Some(BUILD_PATIENCE)).map(|()| stream));
    Asked(stream).answer().map_err(|error| io::Error::other(error.cause))
}
