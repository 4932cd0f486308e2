//! The `bpf` source: the kernel charges each packet to the step whose socket sends or receives it.
//!
//! The programs are attached to the node's cgroup when its first step starts. The layout of their
//! maps is in `traffic.bpf.c`.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{self, ErrorKind};
use std::net::Ipv6Addr;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use drover_model::{BpfSettings, Bytes, Channel, Flow, Peer, Traffic, TrafficSettings};
use minicbor::{CborLen, Decode, Encode};

use super::{Began, Mark, OpenSockets, Reading, Source};
use crate::at_path;
use crate::bpf::{Hook, Map, Maps, Object, Program};
use crate::switch::Closing;

const OBJECT: &[u8] = include_bytes!("traffic.bpf.o");
const SENT: &str = "drover_sent_1";
const RECEIVED: &str = "drover_recv_1";

/// `struct step`: the unsplit and loopback flows, then these.
type StepEntry = [u64; 10];
const PEER_COUNT: usize = 8;
const PEER_LIMIT: usize = 9;

/// How often the end of a step is read, at most, in the hope that no packet leaves meanwhile.
const LAST_READINGS: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct StepCgroup {
    /// The cgroup that has the programs. It may be an earlier agent's.
    #[n(0)]
    node: Bytes,
    #[n(1)]
    id: u64,
}

#[derive(Default)]
pub struct Bpf {
    /// By the node's cgroup.
    tables: HashMap<PathBuf, Tables>,
    /// Set once it turns out that a source which nobody asked for cannot work here.
    is_unavailable: bool,
}

struct Tables {
    steps: Map,
    peers: Map,
    peer_order: Map,
    slots: Map,
}

/// Whether the programs can be attached to this cgroup, which they then are.
pub fn probe(cgroup: &Path) -> io::Result<()> {
    Tables::attach(cgroup, 1).map(drop)
}

/// As opposed to a shortage, after which the next step may fare better.
fn is_lasting(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported)
}

fn cgroup_id(cgroup: &Path) -> io::Result<u64> {
    Ok(fs::metadata(cgroup).map_err(at_path(cgroup))?.ino())
}

impl Tables {
    fn of(mut maps: Maps) -> io::Result<Self> {
        let (steps, peers) = (maps.take("steps")?, maps.take("peers")?);
        Ok(Self { steps, peers, peer_order: maps.take("peer_order")?, slots: maps.take("slots")? })
    }

    fn find(node: &Path) -> io::Result<Option<Self>> {
        Program::attached(node, Hook::Egress, SENT)?.map(Self::of).transpose()
    }

    fn attach(node: &Path, peers: u32) -> io::Result<Self> {
        let mut object = Object::open(OBJECT, &[("peers", peers), ("peer_order", peers)])?;
        let programs = [object.load(RECEIVED, Hook::Ingress)?, object.load(SENT, Hook::Egress)?];
        object.maps.take("node")?.set(&[0], [cgroup_id(node)?, 0])?;
        // The one that is looked for comes last. If we die between the two, the first is left with
        // maps that never hold a step, and counts nothing.
        programs.iter().try_for_each(|program| program.attach(node))?;
        Self::of(object.maps)
    }

    /// Each peer's key in `peers`.
    fn keys_of(&self, id: u64, step: &StepEntry) -> io::Result<BTreeSet<[u64; 3]>> {
        let addresses = places(step).filter_map(|at| self.peer_order.get(&[id, at]).transpose());
        addresses.map(|address| address.map(|[first, second]| [id, first, second])).collect()
    }

    fn peers_of(&self, id: u64, step: &StepEntry) -> io::Result<Vec<Peer>> {
        let mut peers = Vec::new();
        for key in self.keys_of(id, step)? {
            // Only little-endian machines can load the object.
            let octets = (u128::from(key[2]) << 64 | u128::from(key[1])).to_le_bytes();
            let address = Ipv6Addr::from(octets).to_canonical();
            let Some([in_table @ .., slot]) = self.peers.get::<5>(&key)? else { continue };
            let own = self.slots.get::<8>(&[slot])?.filter(|slot| slot.starts_with(&key));
            let in_slot = own.map(|[_, _, _, counts @ .., _]| Flow::from(counts));
            let flow = Flow::from(in_table).plus(in_slot.unwrap_or_default());
            peers.push(Peer { address, node: None, flow });
        }
        Ok(peers)
    }
}

/// Those in `peer_order` that the step may have.
fn places(step: &StepEntry) -> Range<u64> {
    0..step[PEER_COUNT].min(step[PEER_LIMIT])
}

/// Charges what the kernel will send after the step has ended.
fn add_unsent(reading: &mut Reading, socket: Closing) {
    let unsent = Flow { sent_bytes: socket.bytes, sent_packets: socket.packets, ..Flow::default() };
    let channel = if socket.is_local { Channel::Loopback } else { Channel::Network };
    let total = reading.totals.0.iter_mut().filter(|(known, _)| *known == channel);
    let peer = reading.peers.iter_mut().filter(|peer| peer.address == socket.peer);
    for flow in total.map(|(_, flow)| flow).chain(peer.map(|peer| &mut peer.flow)) {
        *flow = flow.plus(unsent);
    }
}

impl Bpf {
    /// With `settings`, the programs are attached if they are not there yet.
    fn tables(&mut self, node: &Path, settings: Option<BpfSettings>) -> io::Result<&Tables> {
        Ok(match self.tables.entry(node.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(match (Tables::find(node)?, settings) {
                (Some(tables), _) => tables,
                (None, Some(settings)) => Tables::attach(node, settings.peers_per_node)?,
                (None, None) => return Err(io::Error::other("its programs have been detached")),
            }),
        })
    }

    fn step(&mut self, mark: &Mark) -> io::Result<(&Tables, u64, Option<StepEntry>)> {
        let Mark::Cgroup(StepCgroup { node, id }) = mark else {
            return Err(ErrorKind::InvalidInput.into());
        };
        let tables = self.tables(node.as_path(), None)?;
        Ok((tables, *id, tables.steps.get(&[*id])?))
    }
}

impl Source for Bpf {
    fn begin(&mut self, settings: &TrafficSettings, cgroup: Option<&Path>) -> Began {
        let Some(settings) = settings.bpf.filter(|bpf| bpf.is_required || !self.is_unavailable)
        else {
            return Ok(None);
        };
        let places = cgroup.and_then(|step| Some((step, step.parent()?.parent()?)));
        let ready =
            places.ok_or_else(|| io::Error::new(ErrorKind::Unsupported, "there is no cgroup v2"));
        let ready =
            ready.and_then(|(step, node)| Ok((step, node, self.tables(node, Some(settings))?)));
        let (step, node, tables) = match ready {
            Ok(ready) => ready,
            Err(error) if settings.is_required || !is_lasting(&error) => {
                return Err(io::Error::other(format!("{error}; see `drover doctor`")));
            }
            Err(error) => {
                tracing::info!("jobs' traffic is not counted: {error}; see `drover doctor`");
                self.is_unavailable = true;
                return Ok(None);
            }
        };
        // The supervisor would make it, but its id is needed before the first packet.
        let make =
            |_| fs::create_dir_all(step).map_err(at_path(step)).and_then(|()| cgroup_id(step));
        let id = cgroup_id(step).or_else(make)?;
        let mut entry = StepEntry::default();
        entry[PEER_LIMIT] = settings.peers_per_step.into();
        tables.steps.set(&[id], entry).map_err(|error| {
            io::Error::other(format!("there is no room to count another step: {error}"))
        })?;
        Ok(Some(Mark::Cgroup(StepCgroup { node: node.into(), id })))
    }

    fn read(&mut self, mark: &mut Mark) -> io::Result<Reading> {
        let (tables, id, step) = self.step(mark)?;
        let step = step.ok_or_else(|| io::Error::other("the step's counters are gone"))?;
        let flow = |start: usize| Flow::from(std::array::from_fn(|index| step[start + index]));
        let peers = tables.peers_of(id, &step)?;
        let network = peers.iter().map(|peer| peer.flow).fold(flow(0), Flow::plus);
        let totals = Traffic(vec![(Channel::Network, network), (Channel::Loopback, flow(4))]);
        Ok(Reading { totals, peers })
    }

    fn read_last(&mut self, mark: &mut Mark, sockets: OpenSockets<'_>) -> io::Result<Reading> {
        let mut reading = self.read(mark)?;
        if reading.totals.0.iter().all(|(_, flow)| flow.sent_bytes == 0) {
            return Ok(reading);
        }
        // A keeper that was killed takes the way into its namespace with it.
        let Ok(sockets) = sockets() else { return Ok(reading) };
        let (id, mut closing) = (self.step(mark)?.1, Vec::new());
        for _ in 0..LAST_READINGS {
            closing = sockets.closing_in(id).unwrap_or_default();
            let before = std::mem::replace(&mut reading, self.read(mark)?);
            if closing.is_empty() || before.totals == reading.totals {
                break;
            }
        }
        closing.into_iter().for_each(|socket| add_unsent(&mut reading, socket));
        Ok(reading)
    }

    fn forget(&mut self, mark: &Mark) -> io::Result<()> {
        let (tables, id, Some(step)) = self.step(mark)? else { return Ok(()) };
        // First, so that a socket which is still closing adds no peer behind us.
        tables.steps.remove(&[id])?;
        tables.keys_of(id, &step)?.iter().try_for_each(|key| tables.peers.remove(key))?;
        places(&step).try_for_each(|index| tables.peer_order.remove(&[id, index]))
    }
}
