//! The `ofed` source: the counters of InfiniBand and RoCE ports, which also see RDMA.

use std::io;
use std::path::{Path, PathBuf};

use drover_model::{Channel, TrafficSettings};

use super::ports::{self, Counters};
use super::{Began, Mark, Reading, Source};

/// InfiniBand counts data in words of four bytes.
const COUNTERS: Counters = Counters {
    channel: Channel::Ports,
    files: [
        ("port_xmit_data", 4),
        ("port_xmit_packets", 1),
        ("port_rcv_data", 4),
        ("port_rcv_packets", 1),
    ],
};

#[derive(Default)]
pub struct Ofed;

pub fn has_ports(directory: &Path) -> bool {
    counters(directory, &[]).is_ok()
}

/// A name is `DEVICE:PORT`, or `DEVICE` for all of its ports.
fn counters(directory: &Path, names: &[String]) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for name in names {
        match name.split_once(':') {
            Some((device, port)) => found.push(directory.join(device).join("ports").join(port)),
            None => found.extend(ports::entries(&directory.join(name).join("ports"))?),
        }
    }
    if names.is_empty() {
        for device in ports::entries(directory)? {
            // Soft-RoCE and iWARP ports have no such counters.
            let all = ports::entries(&device.join("ports"))?.into_iter();
            found.extend(all.filter(|port| port.join("counters").exists()));
        }
    }
    found.sort();
    found.dedup();
    if found.is_empty() {
        return Err(io::Error::other(format!("no port in {} has counters", directory.display())));
    }
    Ok(found.iter().map(|port| port.join("counters")).collect())
}

impl Source for Ofed {
    fn begin(&mut self, settings: &TrafficSettings, _cgroup: Option<&Path>) -> Began {
        let Some(settings) = &settings.ofed else { return Ok(None) };
        let counters = counters(settings.directory.as_path(), &settings.names)?;
        COUNTERS.begin(counters, settings.counter_bits).map(Some)
    }

    fn read(&mut self, mark: &mut Mark) -> io::Result<Reading> {
        COUNTERS.read(mark)
    }
}
