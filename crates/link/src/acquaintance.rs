//! What an agent has learnt of its controllers, kept in a file that outlives it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use drover_wire::lead::NewestEpoch;
use drover_wire::{Address, Endpoint};
use minicbor::{Decode, Encode};

/// Where an agent looks for the leader.
#[derive(Debug, Clone, Default)]
pub struct Controllers {
    /// It also looks wherever these say that there are others.
    pub addresses: Vec<Address>,
    /// The file for what it learns.
    pub memory: Option<PathBuf>,
}

#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(crate) struct Acquaintance {
    #[n(0)]
    pub epoch: NewestEpoch,
    #[n(1)]
    pub endpoints: Vec<Endpoint>,
}

impl Controllers {
    pub fn at(address: Address) -> Self {
        Self { addresses: vec![address], memory: None }
    }

    /// Starts the file afresh, for a host that has just joined.
    pub fn introduce(memory: &Path, endpoints: Vec<Endpoint>) -> io::Result<()> {
        Acquaintance { endpoints, ..Acquaintance::default() }.write(memory)
    }
}

impl Acquaintance {
    /// Controllers fence themselves too, so an agent does better to start without it than not at all.
    pub fn read(path: &Path) -> Self {
        let read = || minicbor::decode(&fs::read(path)?).map_err(io::Error::other);
        read().unwrap_or_else(|error: io::Error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!("cannot read {}, and will make it anew: {error}", path.display());
            }
            Self::default()
        })
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let fresh = path.with_added_extension("new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&fresh)?;
        file.write_all(&minicbor::to_vec(self).map_err(io::Error::other)?)?;
        file.sync_all()?;
        fs::rename(&fresh, path)
    }
}
