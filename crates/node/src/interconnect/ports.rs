//! Counters that the kernel keeps for a whole port, followed through wraps and resets.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use drover_model::{Bytes, Channel, Flow, Traffic};
use minicbor::{CborLen, Decode, Encode};

use super::{Mark, Reading};
use crate::at_path;

/// The files of one kind of port, in the order of [`Flow::counts`], and the unit of each.
pub struct Counters {
    pub channel: Channel,
    pub files: [(&'static str, u64); 4],
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Port {
    /// Holds the counters.
    #[n(0)]
    directory: Bytes,
    #[n(1)]
    bits: u8,
    /// The counters as they were last read.
    #[n(2)]
    last: [u64; 4],
    #[n(3)]
    total: Flow,
}

impl Counters {
    pub fn begin(&self, directories: Vec<PathBuf>, bits: u8) -> io::Result<Mark> {
        let port = |directory: PathBuf| {
            let last = self.values(&directory)?;
            Ok(Port { directory: directory.into(), bits, last, total: Flow::default() })
        };
        directories.into_iter().map(port).collect::<io::Result<_>>().map(Mark::Ports)
    }

    pub fn read(&self, mark: &mut Mark) -> io::Result<Reading> {
        let Mark::Ports(ports) = mark else { return Err(ErrorKind::InvalidInput.into()) };
        let mut total = Flow::default();
        for port in ports {
            let values = self.values(port.directory.as_path())?;
            let advance = advance(port.last, values, port.bits);
            let carried = std::array::from_fn(|i| advance[i].saturating_mul(self.files[i].1));
            (port.last, port.total) = (values, port.total.plus(carried.into()));
            total = total.plus(port.total);
        }
        Ok(Reading { totals: Traffic(vec![(self.channel, total)]), peers: Vec::new() })
    }

    fn values(&self, directory: &Path) -> io::Result<[u64; 4]> {
        let mut values = [0; 4];
        for (value, (file, _)) in values.iter_mut().zip(self.files) {
            let path = directory.join(file);
            let number = |text: String| {
                text.trim().parse().map_err(|_| io::Error::other("it holds no number"))
            };
            *value = fs::read_to_string(&path).and_then(number).map_err(at_path(&path))?;
        }
        Ok(values)
    }
}

/// A counter that fell has wrapped if that means less than half a turn. Otherwise the port was
/// reset, which starts all of its counters again, even one that has already passed its old value.
fn advance(old: [u64; 4], new: [u64; 4], bits: u8) -> [u64; 4] {
    let highest = u64::MAX >> (64 - bits.clamp(1, 64));
    let mut advance = [0; 4];
    for ((advance, old), now) in advance.iter_mut().zip(old).zip(new) {
        let wrapped = now.wrapping_sub(old) & highest;
        *advance = match now.checked_sub(old) {
            Some(rise) => rise,
            None if old <= highest && wrapped <= highest / 2 => wrapped,
            None => return new,
        };
    }
    advance
}

/// The entries of a directory, in order of name.
pub fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let listed = fs::read_dir(directory).map_err(at_path(directory))?;
    let mut paths: Vec<PathBuf> = listed.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}
