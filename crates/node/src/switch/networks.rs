//! The agent's keepers, each with a directory in the spool by which a later agent finds it.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use drover_model::{NetworkHolder, NetworkTable, NodeName, RunId, Shared, StepKey};
use drover_wire::{frame, socket};

use super::keeper::{self, CHARGE, Charge, SOCKET, UNLOAD};
use super::{Sockets, Ticket, descriptors, firewall, join};
use crate::{at_path, own_process};

/// Removing the firewall table holds up the writing of the next, so it waits for a lull.
const FIREWALL_LINGER: Duration = Duration::from_secs(1);

pub struct Networks {
    directory: PathBuf,
    keepers: BTreeMap<NetworkHolder, Keeper>,
    /// The table that the next keeper shares if it is still there, and the port that it guards.
    firewall: (Weak<OwnedFd>, u16),
    /// A keeper with no table yet, which saves the next launch a process start. There is one only
    /// after some job has had a network.
    spare: Arc<Mutex<Option<UnixStream>>>,
}

#[derive(Default)]
struct Keeper {
    /// None for an earlier agent's keeper, which has that agent's table.
    firewall: Option<Arc<OwnedFd>>,
    is_unloading: bool,
}

impl Networks {
    /// Keeps the networks in `directory` that are live, and unloads the rest before it returns.
    pub fn recover(directory: PathBuf, is_live: impl Fn(NetworkHolder) -> bool) -> Self {
        let mut keepers = BTreeMap::new();
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            match Charge::read(&entry.path()) {
                Ok(Charge { holder, .. }) if is_live(holder) => {
                    keepers.insert(holder, Keeper::default());
                }
                _ => {
                    let _ =
                        ask_to_unload(&entry.path()).and_then(|mut keeper| keeper.read(&mut [0]));
                    let _ = fs::remove_dir_all(entry.path());
                }
            }
        }
        Self { directory, keepers, firewall: (Weak::new(), 0), spare: Arc::default() }
    }

    fn directory_of(&self, holder: NetworkHolder) -> PathBuf {
        self.directory.join(format!("{holder}-{}", holder.run.attempt))
    }

    /// Starts the table's keeper, unless it has one. Does not wait for the load.
    pub fn ticket(
        &mut self,
        holder: NetworkHolder,
        table: &Shared<NetworkTable>,
        node: &NodeName,
    ) -> Ticket {
        let socket = self.directory_of(holder).join(SOCKET);
        // If a keeper was killed while tasks still hold its tunnels, the kernel refuses their key
        // to the next, so a job is never split between two sets of namespaces.
        let is_kept = self.keepers.contains_key(&holder) && socket::connect(&socket).is_ok();
        match if is_kept { Ok(()) } else { self.start(holder, table, node) } {
            Ok(()) => {
                let own =
                    table.members.iter().filter(|own| table.bulk_transfer && own.node == *node);
                let names =
                    own.flat_map(|own| &own.windows).map(|window| window.adapter.name.clone());
                Ticket::Keeper { socket: socket.into(), rdma_adapters: names.collect() }
            }
            Err(error) => Ticket::Refused(error.to_string()),
        }
    }

    fn start(
        &mut self,
        holder: NetworkHolder,
        table: &Shared<NetworkTable>,
        node: &NodeName,
    ) -> io::Result<()> {
        let position =
            table.position_of(node).ok_or(io::Error::other("the table lacks this node"))?;
        let firewall = self.firewall(table.members[position].port)?;
        let directory = self.directory_of(holder);
        self.keepers
            .insert(holder, Keeper { firewall: Some(firewall.clone()), is_unloading: false });
        let _ = fs::remove_dir_all(&directory);
        let prepare = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            let charge = Charge { holder, table: table.clone(), position };
            frame::write(&File::create(directory.join(CHARGE))?, &charge)
                .map_err(io::Error::other)?;
            socket::listen(&directory.join(SOCKET), 0o600)
        };
        let listener = prepare().map_err(at_path(&directory))?;
        let engage = |keeper: UnixStream| {
            let given = [listener.as_fd(), firewall.as_fd()];
            descriptors::send(keeper, directory.as_os_str().as_encoded_bytes(), &given)
        };
        let spare = self.spare.lock().ok().and_then(|mut spare| spare.take());
        match spare.map(engage) {
            Some(Ok(())) => Ok(()),
            _ => engage(spawn_keeper()?),
        }
    }

    fn firewall(&mut self, port: u16) -> io::Result<Arc<OwnedFd>> {
        if let Some(table) = self.firewall.0.upgrade().filter(|_| self.firewall.1 == port) {
            return Ok(table);
        }
        // The last one may not have gone yet, and other agents on this host have their own.
        let name = format!("drover-{}-{}", std::process::id(), crate::lease::clock());
        let table = Arc::new(firewall::guard_host(&name, port)?);
        self.firewall = (Arc::downgrade(&table), port);
        Ok(table)
    }

    pub fn has(&self, holder: NetworkHolder) -> bool {
        self.keepers.contains_key(&holder)
    }

    /// Those of the network that a step has run on, which must have been loaded.
    pub fn sockets_of(&self, step: StepKey) -> io::Result<Sockets> {
        match [step.into(), step.run.into()].into_iter().find(|&holder| self.has(holder)) {
            Some(holder) => join::sockets(&self.directory_of(holder).join(SOCKET)),
            None => Sockets::here(),
        }
    }

    /// Its own, and its steps'.
    pub fn of_run(&self, run: RunId) -> Vec<NetworkHolder> {
        let holders = self.keepers.range(NetworkHolder::from(run)..).map(|(&holder, _)| holder);
        holders.take_while(|holder| holder.run == run).collect()
    }

    /// Safe to repeat. `done` is called on another thread, and must lead to [`Self::forget`].
    pub fn unload(&mut self, holder: NetworkHolder, done: impl FnOnce() + Send + 'static) {
        let directory = self.directory_of(holder);
        let Some(keeper) = self.keepers.get_mut(&holder).filter(|keeper| !keeper.is_unloading)
        else {
            return;
        };
        keeper.is_unloading = true;
        let (firewall, spare) = (keeper.firewall.take(), self.spare.clone());
        tokio::spawn(async move {
            let unload = move || {
                let keeper = ask_to_unload(&directory);
                done();
                // The rest can wait for its exit, and would slow the end of the job.
                let _ = keeper.and_then(|mut keeper| keeper.read(&mut [0]));
                fs::remove_dir_all(&directory)
            };
            let _ = tokio::task::spawn_blocking(unload).await;
            if let Ok(mut spare) = spare.lock()
                && spare.is_none()
            {
                *spare = spawn_keeper().ok();
            }
            tokio::time::sleep(FIREWALL_LINGER).await;
            tokio::task::spawn_blocking(move || drop(firewall));
        });
    }

    pub fn forget(&mut self, holder: NetworkHolder) {
        self.keepers.remove(&holder);
    }
}

/// It exits if the socket is closed before it has been given a table.
fn spawn_keeper() -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    own_process::start_helper(keeper::COMMAND, None, theirs.into())?;
    Ok(ours)
}

/// Returns the connection, which ends when the keeper has exited. A keeper that does not answer
/// is dead, and the kernel unloads for it.
fn ask_to_unload(directory: &Path) -> io::Result<UnixStream> {
    let mut keeper = socket::connect(&directory.join(SOCKET))?;
    keeper.write_all(&[UNLOAD])?;
    keeper.read_exact(&mut [0])?;
    Ok(keeper)
}
