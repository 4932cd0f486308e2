//! A map whose keys and values are arrays of 64-bit words.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};

use aya_obj::generated::{bpf_cmd, bpf_map_info};

use super::call::{self, CreateMap, Element, Name};

pub struct Map {
    pub(super) descriptor: OwnedFd,
    pub(super) name: Name,
    key_size: u32,
    value_size: u32,
}

impl Map {
    pub(super) fn create(name: &str, definition: &aya_obj::Map) -> io::Result<Self> {
        let (name, key_size, value_size) =
            (call::name(name), definition.key_size(), definition.value_size());
        let mut attributes = CreateMap {
            kind: definition.map_type(),
            key_size,
            value_size,
            capacity: definition.max_entries(),
            flags: definition.map_flags(),
            unused: [0; 2],
            name,
        };
        // SAFETY: the attributes are this command's, and hold no address.
        let descriptor = unsafe { call::open(bpf_cmd::BPF_MAP_CREATE, &mut attributes) }?;
        Ok(Self { descriptor, name, key_size, value_size })
    }

    pub(super) fn with_id(mut id: u32) -> io::Result<Self> {
        // SAFETY: the command takes an id alone. The description is integers, and none an address.
        let (descriptor, about) = unsafe {
            let descriptor = call::open(bpf_cmd::BPF_MAP_GET_FD_BY_ID, &mut id)?;
            let mut about: bpf_map_info = std::mem::zeroed();
            call::describe(&descriptor, &mut about)?;
            (descriptor, about)
        };
        let name = about.name.map(|letter| letter.to_ne_bytes()[0]);
        Ok(Self { descriptor, name, key_size: about.key_size, value_size: about.value_size })
    }

    pub fn get<const V: usize>(&self, key: &[u64]) -> io::Result<Option<[u64; V]>> {
        let mut value = [0; V];
        match self.access(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key, Some(&mut value)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(|()| Some(value)),
        }
    }

    pub fn set<const V: usize>(&self, key: &[u64], mut value: [u64; V]) -> io::Result<()> {
        self.access(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, Some(&mut value))
    }

    /// Safe to repeat.
    pub fn remove(&self, key: &[u64]) -> io::Result<()> {
        match self.access(bpf_cmd::BPF_MAP_DELETE_ELEM, key, None) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn access(&self, command: bpf_cmd, key: &[u64], value: Option<&mut [u64]>) -> io::Result<()> {
        let fits = |words: &[u64], size: u32| words.len() == size.div_ceil(8) as usize;
        if !fits(key, self.key_size) || value.as_ref().is_some_and(|v| !fits(v, self.value_size)) {
            return Err(io::Error::other("a BPF map has another layout than this program expects"));
        }
        let mut attributes = Element {
            map: self.descriptor.as_raw_fd(),
            key: key.as_ptr() as u64,
            value: value.map_or(0, |value| value.as_mut_ptr() as u64),
            ..Element::default()
        };
        // SAFETY: both buffers are as large as the map says, and no map here has a value per CPU.
        unsafe { call::call(command, &mut attributes) }.map(drop)
    }
}
