//! The `sysfs` source: the counters of whole network interfaces.

use std::io;
use std::path::Path;

use drover_model::{Channel, TrafficSettings};

use super::ports::{self, Counters};
use super::{Began, Mark, Reading, Source};

const COUNTERS: Counters = Counters {
    channel: Channel::Interfaces,
    files: [("tx_bytes", 1), ("tx_packets", 1), ("rx_bytes", 1), ("rx_packets", 1)],
};

#[derive(Default)]
pub struct Sysfs;

impl Source for Sysfs {
    fn begin(&mut self, settings: &TrafficSettings, _cgroup: Option<&Path>) -> Began {
        let Some(settings) = &settings.sysfs else { return Ok(None) };
        let directory = settings.directory.as_path();
        let mut interfaces: Vec<_> =
            settings.names.iter().map(|name| directory.join(name)).collect();
        if interfaces.is_empty() {
            // A bond, bridge or tunnel has no device, and would count its hardware's bytes again.
            interfaces = ports::entries(directory)?;
            interfaces.retain(|interface| interface.join("device").exists());
        }
        if interfaces.is_empty() {
            return Err(io::Error::other(
                "no interface has a device; name some in `interfaces` under [traffic.sysfs]",
            ));
        }
        let counters = interfaces.iter().map(|interface| interface.join("statistics"));
        COUNTERS.begin(counters.collect(), settings.counter_bits).map(Some)
    }

    fn read(&mut self, mark: &mut Mark) -> io::Result<Reading> {
        COUNTERS.read(mark)
    }
}
