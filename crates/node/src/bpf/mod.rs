//! BPF programs on cgroups.
//!
//! A program is attached to the cgroup itself, not through a link that some process holds. So it
//! and its maps outlive the agent, need no BPF file system, and go when the cgroup is removed. A
//! later agent finds them by asking the cgroup. aya's own loader offers only links, and reads the
//! kernel's whole BTF first, so only its object parser is used.

mod call;
mod devices;
mod map;

use std::collections::HashSet;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use aya_obj::generated::{
    BPF_F_ALLOW_MULTI, bpf_attach_type, bpf_cmd, bpf_insn, bpf_prog_info, bpf_prog_type,
};
pub use devices::DeviceRule;
pub use map::Map;

use crate::at_path;

/// The kernel's limit on the programs at one hook of a cgroup, and on the maps of one program.
const MOST_IDS: usize = 64;

#[derive(Debug, Clone, Copy)]
pub enum Hook {
    Ingress,
    Egress,
    Device,
}

impl Hook {
    fn number(self) -> u32 {
        (match self {
            Self::Ingress => bpf_attach_type::BPF_CGROUP_INET_INGRESS,
            Self::Egress => bpf_attach_type::BPF_CGROUP_INET_EGRESS,
            Self::Device => bpf_attach_type::BPF_CGROUP_DEVICE,
        }) as u32
    }

    fn program_kind(self) -> u32 {
        (match self {
            Self::Ingress | Self::Egress => bpf_prog_type::BPF_PROG_TYPE_CGROUP_SKB,
            Self::Device => bpf_prog_type::BPF_PROG_TYPE_CGROUP_DEVICE,
        }) as u32
    }
}

/// The maps of an object or a program.
#[derive(Default)]
pub struct Maps(Vec<Map>);

impl Maps {
    pub fn take(&mut self, name: &str) -> io::Result<Map> {
        let position = self.0.iter().position(|map| map.name == call::name(name));
        position.map(|position| self.0.swap_remove(position)).ok_or_else(|| missing(name))
    }
}

fn missing(name: &str) -> io::Error {
    io::Error::other(format!("the BPF object has no {name}"))
}

/// A compiled source file, with its maps made.
pub struct Object {
    code: aya_obj::Object,
    pub maps: Maps,
}

impl Object {
    /// `capacities` replace those that the source gives these maps.
    pub fn open(elf: &[u8], capacities: &[(&str, u32)]) -> io::Result<Self> {
        // The parser needs an alignment that `include_bytes!` does not promise, and the heap has.
        let aligned = Box::<[u8]>::from(elf);
        let mut code = aya_obj::Object::parse(&aligned).map_err(io::Error::other)?;
        let mut definitions = std::mem::take(&mut code.maps);
        for &(name, capacity) in capacities {
            definitions.get_mut(name).ok_or_else(|| missing(name))?.set_max_entries(capacity);
        }
        let maps = definitions.iter().map(|(name, definition)| Map::create(name, definition));
        let maps = maps.collect::<io::Result<Vec<_>>>()?;
        let made = definitions.iter().zip(&maps).map(|((name, definition), map)| {
            (name.as_str(), map.descriptor.as_raw_fd(), definition)
        });
        code.relocate_maps(made, &HashSet::new()).map_err(io::Error::other)?;
        Ok(Self { code, maps: Maps(maps) })
    }

    /// Every map that the function uses must still be open.
    pub fn load(&self, function: &str, hook: Hook) -> io::Result<Program> {
        let key = self.code.programs.get(function).map(|program| program.function_key());
        let code = key.and_then(|key| self.code.functions.get(&key));
        Program::load(
            function,
            hook,
            &code.ok_or_else(|| missing(function))?.instructions,
            &self.code.license,
        )
    }
}

pub struct Program {
    descriptor: OwnedFd,
    hook: Hook,
}

impl Program {
    fn load(
        function: &str,
        hook: Hook,
        instructions: &[bpf_insn],
        license: &CStr,
    ) -> io::Result<Self> {
        let mut attributes = call::LoadProgram {
            kind: hook.program_kind(),
            instruction_count: instructions.len() as u32,
            instructions: instructions.as_ptr() as u64,
            license: license.as_ptr() as u64,
            unused: [0; 6],
            name: call::name(function),
            device: 0,
            hook: hook.number(),
        };
        loop {
            // SAFETY: the kernel reads that many instructions, and the licence up to its NUL.
            match unsafe { call::open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) } {
                // The verifier gives up when a signal is pending.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result.map(|descriptor| Program { descriptor, hook }),
            }
        }
    }

    /// Beside any others, there or above, for as long as the cgroup exists.
    pub fn attach(&self, cgroup: &Path) -> io::Result<()> {
        let directory = File::open(cgroup).map_err(at_path(cgroup))?;
        let mut attributes = call::Attach {
            cgroup: directory.as_raw_fd(),
            program: self.descriptor.as_raw_fd(),
            hook: self.hook.number(),
            flags: BPF_F_ALLOW_MULTI,
        };
        // SAFETY: the attributes are this command's, and hold no address.
        unsafe { call::call(bpf_cmd::BPF_PROG_ATTACH, &mut attributes) }.map(drop)
    }

    /// The maps of the program of this name, if one is attached to the cgroup.
    pub fn attached(cgroup: &Path, hook: Hook, function: &str) -> io::Result<Option<Maps>> {
        let directory = File::open(cgroup).map_err(at_path(cgroup))?;
        let mut ids = [0_u32; MOST_IDS];
        let mut query = call::Query {
            cgroup: directory.as_raw_fd(),
            hook: hook.number(),
            ids: ids.as_mut_ptr() as u64,
            count: MOST_IDS as u32,
            ..call::Query::default()
        };
        // SAFETY: the kernel writes at most `count` ids.
        unsafe { call::call(bpf_cmd::BPF_PROG_QUERY, &mut query) }?;
        for mut id in ids.into_iter().take(query.count as usize) {
            let mut maps = [0_u32; MOST_IDS];
            // SAFETY: the first command takes an id alone. The description is integers, and its
            // one address has room for `nr_map_ids`.
            let about = unsafe {
                let program = call::open(bpf_cmd::BPF_PROG_GET_FD_BY_ID, &mut id)?;
                let mut about: bpf_prog_info = std::mem::zeroed();
                (about.nr_map_ids, about.map_ids) = (MOST_IDS as u32, maps.as_mut_ptr() as u64);
                call::describe(&program, &mut about)?;
                about
            };
            if about.name.map(|letter| letter.to_ne_bytes()[0]) == call::name(function) {
                let maps = maps.into_iter().take(about.nr_map_ids as usize).map(Map::with_id);
                return maps.collect::<io::Result<_>>().map(|maps| Some(Maps(maps)));
            }
        }
        Ok(None)
    }
}
