//! Which devices a step may open, as a program attached to its cgroup.
//!
//! The program is a list of rules, of which the first that matches decides; any other device is
//! allowed. It stays attached for as long as the cgroup exists, whatever becomes of its loader.

use std::io;

use aya_obj::generated::bpf_insn;

use super::{Hook, Program};

const BPF_DEVCG_DEV_CHAR: u32 = 2;

/// About character devices.
#[derive(Debug, PartialEq, Eq)]
pub struct DeviceRule {
    pub major: u32,
    /// None matches all.
    pub minor: Option<u32>,
    pub allow: bool,
}

impl Program {
    /// Of several programs on a cgroup, each can deny a device.
    pub fn for_devices(name: &str, rules: &[DeviceRule]) -> io::Result<Self> {
        Self::load(name, Hook::Device, &assemble(rules), c"MIT").map_err(|error| {
            io::Error::new(error.kind(), format!("cannot load a cgroup device program: {error}"))
        })
    }
}

fn assemble(rules: &[DeviceRule]) -> Vec<bpf_insn> {
    let [result, context, kind, major, minor] = [0, 1, 2, 3, 4];
    let instruction = |code, (target, source), off, constant: u32| bpf_insn {
        code,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(target, source),
        off,
        imm: constant as i32,
    };
    let load = |register, offset| instruction(0x61, (register, context), offset, 0);
    let skip_unless = |register, value, count| instruction(0x55, (register, 0), count, value);
    let decide = |allow: bool| {
        [instruction(0xb7, (result, 0), 0, allow.into()), instruction(0x95, (0, 0), 0, 0)]
    };
    let keep_low_half = instruction(0x57, (kind, 0), 0, 0xffff);
    let mut program = vec![load(kind, 0), keep_low_half, load(major, 4), load(minor, 8)];
    for rule in rules {
        let minor = rule.minor.map(|number| skip_unless(minor, number, 2));
        let rest = 2 + i16::from(minor.is_some());
        program.push(skip_unless(kind, BPF_DEVCG_DEV_CHAR, rest + 1));
        program.push(skip_unless(major, rule.major, rest));
        program.extend(minor.into_iter().chain(decide(rule.allow)));
    }
    program.extend(decide(true));
    program
}
