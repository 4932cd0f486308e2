//! A supervisor's stay in a job's namespaces. Whatever it starts or opens meanwhile is inside.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use drover_model::Bytes;
use minicbor::{CborLen, Decode, Encode};

use super::keeper::JOIN;
use super::namespaces::Namespaces;
use super::{Sockets, descriptors, devices, doing};
use crate::bpf::{DeviceRule, Program};
use crate::own_process;

/// A load takes milliseconds. This is less than an agent waits for a supervisor's answer.
const LOAD_PATIENCE: Duration = Duration::from_secs(20);

/// A step's way into its network.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Ticket {
    #[n(0)]
    Keeper {
        #[n(0)]
        socket: Bytes,
        /// The adapters whose RDMA devices the step may open.
        #[n(1)]
        rdma_adapters: Vec<String>,
    },
    /// Why no keeper could be started.
    #[n(1)]
    Refused(#[n(0)] String),
}

/// Dropping it takes the process back to the host's namespaces.
pub struct Visit {
    home: Namespaces,
    /// The host stays guarded for as long as the step runs, even if the keeper is killed.
    _firewall: OwnedFd,
}

impl Ticket {
    /// Waits until the table is loaded, and confines the step's `cgroup` to its devices. Only for
    /// a process with one thread.
    pub fn enter(&self, cgroup: Option<&Path>) -> io::Result<Visit> {
        let (socket, rdma_adapters) = match self {
            Self::Keeper { socket, rdma_adapters } => (socket, rdma_adapters),
            Self::Refused(reason) => return Err(io::Error::other(reason.clone())),
        };
        let cgroup =
            cgroup.ok_or(io::Error::other("it has no cgroup v2 to deny RDMA devices by"))?;
        confine(cgroup, devices::rdma_rules(Path::new("/sys"), rdma_adapters))?;
        let mut descriptors = fetch(socket.as_path())?;
        let firewall = descriptors.pop().ok_or(io::ErrorKind::UnexpectedEof)?;
        let visit = Visit { home: Namespaces::current()?, _firewall: firewall };
        Namespaces::from_descriptors(descriptors)?.enter()?;
        Ok(visit)
    }
}

/// A supervisor keeps the last program for its next step, which then need not compile one.
fn confine(cgroup: &Path, rules: Vec<DeviceRule>) -> io::Result<()> {
    static LAST: Mutex<Option<(Vec<DeviceRule>, Program)>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    let program = match last.take() {
        Some((known, program)) if known == rules => program,
        _ => devices::program(&rules)?,
    };
    last.insert((rules, program)).1.attach(cgroup)
}

/// Those of the network whose keeper listens at `socket`. The caller stays where it is.
pub(super) fn sockets(socket: &Path) -> io::Result<Sockets> {
    let mut descriptors = fetch(socket)?;
    descriptors.truncate(Namespaces::COUNT);
    let namespaces = Namespaces::from_descriptors(descriptors)?;
    own_process::on_own_thread(|| namespaces.enter_network().and_then(|()| Sockets::here()))
}

fn fetch(socket: &Path) -> io::Result<Vec<OwnedFd>> {
    let ask = || {
        let mut keeper = drover_wire::socket::connect(socket)?;
        keeper.set_read_timeout(Some(LOAD_PATIENCE))?;
        keeper.write_all(&[JOIN])?;
        descriptors::receive(&keeper)
    };
    match ask().map_err(doing("hear from the network's keeper"))? {
        (_, descriptors) if !descriptors.is_empty() => Ok(descriptors),
        (text, _) if text.is_empty() => Err(io::Error::other("the network's keeper has died")),
        (text, _) => Err(io::Error::other(String::from_utf8_lossy(&text))),
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Err(error) = self.home.enter() {
            // The next step would otherwise run in this job's network.
            own_process::log("supervisor", format_args!("cannot leave a network: {error}"));
            std::process::exit(1);
        }
    }
}
