//! The shepherd: the root of the tree that is saved. It runs as the job's owner, forks an inner
//! supervisor for each step that is summoned, and adopts what a killed one leaves.
//!
//! Its standard input is a datagram socket, so nothing ties it to a process outside the tree.

use std::collections::HashMap;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::ExitCode;

use drover_model::StepId;
use rustix::process::WaitOptions;

use crate::{own_process, supervisor};

/// The binary's hidden first argument.
pub const COMMAND: &str = "__shepherd";

/// An abstract name belongs to the job's network namespace, and is no path that root could be
/// misled by.
pub(super) fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("drover-shepherd")
}

/// Safe to repeat, and has to be until the inner supervisor calls. The caller must be in the
/// job's network namespace.
pub(crate) fn summon(step: StepId) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    match socket.send_to_addr(&minicbor::to_vec(step).map_err(io::Error::other)?, &address()?) {
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
            Err(io::Error::other(format!("the job's drover-shepherd has been killed ({error})")))
        }
        _ => Ok(()),
    }
}

pub fn main() -> ExitCode {
    if serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve() -> io::Result<()> {
    rustix::thread::set_name(c"drover-shepherd")?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    own_process::close_inherited_descriptors()?;
    own_process::block_signals();
    let mut living: HashMap<i32, StepId> = HashMap::new();
    let mut message = [0; 32];
    loop {
        let receive = || rustix::io::read(rustix::stdio::stdin(), &mut message);
        let length = rustix::io::retry_on_intr(receive)?;
        while let Ok(Some((pid, _))) = rustix::process::wait(WaitOptions::NOHANG) {
            if let Some(step) = living.remove(&pid.as_raw_pid()) {
                let _ = std::fs::remove_dir_all(super::sandbox::directory_of(step));
            }
        }
        let Ok(step) = minicbor::decode::<StepId>(&message[..length]) else { continue };
        if living.values().any(|&other| other == step) {
            continue;
        }
        // SAFETY: there is one thread, so the child may run any code.
        match unsafe { libc::fork() } {
            -1 => {}
            0 => {
                rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
                return supervisor::inner::serve(step);
            }
            pid => drop(living.insert(pid, step)),
        }
    }
}
