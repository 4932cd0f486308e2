//! The keeper: the process that loads one table on one node, and holds it until it is unloaded.
//!
//! It is started before it is needed, and waits on its standard input for its directory, its
//! listening socket, and the descriptor that keeps the host's firewall table in being. A caller
//! sends one byte. The keeper takes no call before the load has ended, well or badly, and needs no
//! agent for any of this.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use drover_model::{NetworkHolder, NetworkTable, Shared};
use drover_wire::frame::FrameBuffer;
use minicbor::{CborLen, Decode, Encode};
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::loaded::Loaded;
use super::resolver::Relay;
use super::unsent::Unsent;
use super::vxlan::Vxlan;
use super::{Ticket, descriptors, names};

/// The binary's hidden first argument.
pub const COMMAND: &str = "__network";

pub(super) const SOCKET: &str = "socket";
pub(super) const CHARGE: &str = "table";

/// Answered with the namespaces and then the firewall table, or with why the load failed.
pub(super) const JOIN: u8 = b'J';
/// Answered with one byte, once the table is unloaded.
pub(super) const UNLOAD: u8 = b'U';
/// The unloading is not to wait for what the job has yet to send. Not answered.
const ABANDON: u8 = b'A';

/// How often it checks that its node has not been deleted.
const ORPHAN_CHECK: Duration = Duration::from_secs(20);
/// For a receiver that takes nothing. When a step ends on one node its tasks on others may read on;
/// when a job does, they are ending too.
const STEP_RECEIVER_PATIENCE: Duration = Duration::from_secs(60);
const JOB_RECEIVER_PATIENCE: Duration = Duration::from_secs(3);
const CALLER_PATIENCE: Duration = Duration::from_secs(5);
/// An unload costs the kernel more than a load, and should not hold up the end or start of a step.
const UNLOADING_NICENESS: i32 = 10;

/// What a keeper is to load.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Charge {
    #[n(0)]
    pub holder: NetworkHolder,
    #[n(1)]
    pub table: Shared<NetworkTable>,
    #[n(2)]
    pub position: usize,
}

impl Charge {
    pub(super) fn read(directory: &Path) -> io::Result<Self> {
        FrameBuffer::default()
            .read(fs::File::open(directory.join(CHARGE))?)
            .map_err(io::Error::other)
    }
}

struct Kept {
    loaded: Loaded,
    unsent: Unsent,
    patience: Duration,
}

impl Kept {
    fn unload(self) -> io::Result<()> {
        self.unsent.wait(self.patience);
        self.loaded.unload()
    }
}

impl Ticket {
    /// For a job that is killed with its connections saved. Its other nodes may have unloaded
    /// already, and would never acknowledge the closing of them.
    pub fn abandon_connections(&self) {
        if let Self::Keeper { socket, .. } = self {
            let keeper = drover_wire::socket::connect(socket.as_path());
            let _ = keeper.and_then(|mut keeper| keeper.write_all(&[ABANDON]));
        }
    }
}

pub fn main() -> ExitCode {
    crate::own_process::exit_code("keeper", serve())
}

fn serve() -> io::Result<()> {
    // Fails only if we lead a session already.
    let _ = rustix::process::setsid();
    rustix::thread::set_name(c"drover-spare")?;
    let (directory, given) = descriptors::receive(io::stdin())?;
    // With none, the agent has gone and had no work for us.
    let Ok([listener, firewall]) = <[OwnedFd; 2]>::try_from(given) else { return Ok(()) };
    let (directory, listener) =
        (Path::new(OsStr::from_bytes(&directory)), UnixListener::from(listener));
    rustix::thread::set_name(c"drover-network")?;
    set_socket_timeout(&listener, Timeout::Recv, Some(ORPHAN_CHECK))?;
    let mut kept = load(directory);
    let mut unloader = None;
    while unloader.is_none() && directory.exists() {
        let Ok((mut caller, _)) = listener.accept() else { continue };
        let mut wish = [0];
        let _ = caller.set_read_timeout(Some(CALLER_PATIENCE)).and(caller.read_exact(&mut wish));
        match (wish[0], &mut kept) {
            (JOIN, Ok(kept)) => drop(admit(&caller, &kept.loaded, &firewall)),
            (JOIN, Err(error)) => drop(caller.write_all(error.to_string().as_bytes())),
            (ABANDON, Ok(kept)) => kept.patience = Duration::ZERO,
            (UNLOAD, _) => unloader = Some(caller),
            _ => {}
        }
    }
    let _ = rustix::process::nice(UNLOADING_NICENESS);
    kept.map_or(Ok(()), Kept::unload)?;
    if let Some(mut caller) = unloader {
        let _ = caller.write_all(&[UNLOAD]);
        // Left to our exit, which is how the caller learns of that.
        std::mem::forget(caller);
    }
    Ok(())
}

fn load(directory: &Path) -> io::Result<Kept> {
    let Charge { holder, table, position } = Charge::read(directory)?;
    let patience = holder.step.map_or(JOB_RECEIVER_PATIENCE, |_| STEP_RECEIVER_PATIENCE);
    let scratch = directory.join("mounts");
    fs::create_dir(&scratch)?;
    let loaded = Loaded::load(&Vxlan, &table, position)?;
    let furnish = || {
        names::install(&table, position, &scratch)?;
        let relays = Relay::listen()?;
        let unsent = Unsent::watch();
        loaded.host.enter_network()?;
        relays.into_iter().try_for_each(Relay::start).map(|()| unsent)
    };
    match furnish() {
        Ok(unsent) => Ok(Kept { loaded, unsent, patience }),
        Err(error) => loaded.unload().and(Err(error)),
    }
}

fn admit(caller: &UnixStream, loaded: &Loaded, firewall: &OwnedFd) -> io::Result<()> {
    let all = loaded.namespaces.0.iter().chain([firewall]);
    descriptors::send(caller, &[JOIN], &all.map(AsFd::as_fd).collect::<Vec<_>>())
}
