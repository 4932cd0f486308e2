//! The bpf(2) system call. Each structure is the start of one member of the kernel's `bpf_attr`.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use aya_obj::generated::bpf_cmd;

/// Of a map or a program: at most 15 bytes, then zeros.
pub type Name = [u8; 16];

pub fn name(text: &str) -> Name {
    let mut name = Name::default();
    name.iter_mut().take(15).zip(text.bytes()).for_each(|(to, from)| *to = from);
    name
}

#[repr(C)]
pub struct CreateMap {
    pub kind: u32,
    pub key_size: u32,
    pub value_size: u32,
    pub capacity: u32,
    pub flags: u32,
    pub unused: [u32; 2],
    pub name: Name,
}

#[repr(C)]
#[derive(Default)]
pub struct Element {
    pub map: i32,
    pub unused: u32,
    pub key: u64,
    pub value: u64,
}

#[repr(C)]
pub struct LoadProgram {
    pub kind: u32,
    pub instruction_count: u32,
    pub instructions: u64,
    pub license: u64,
    pub unused: [u32; 6],
    pub name: Name,
    pub device: u32,
    pub hook: u32,
}

#[repr(C)]
pub struct Attach {
    pub cgroup: i32,
    pub program: i32,
    pub hook: u32,
    pub flags: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct Query {
    pub cgroup: i32,
    pub hook: u32,
    pub flags: [u32; 2],
    pub ids: u64,
    pub count: u32,
    /// Newer kernels write a revision number at the end of this.
    pub unused: [u32; 9],
}

#[repr(C)]
struct Describe {
    object: i32,
    length: u32,
    description: u64,
}

/// # Safety
///
/// `T` must suit the command and have no padding, and each address in it must be valid for as
/// much as the command reads or writes there.
pub unsafe fn call<T>(command: bpf_cmd, attributes: &mut T) -> io::Result<i32> {
    let attributes = std::ptr::from_mut(attributes);
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
///
/// As for [`call`], and the command must return a new descriptor.
pub unsafe fn open<T>(command: bpf_cmd, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe { Ok(OwnedFd::from_raw_fd(call(command, attributes)?)) }
}

/// # Safety
///
/// `T` must be the kernel's description of this kind of object, with any address in it valid.
pub unsafe fn describe<T>(object: &OwnedFd, description: &mut T) -> io::Result<()> {
    let mut attributes = Describe {
        object: object.as_raw_fd(),
        length: size_of::<T>() as u32,
        description: std::ptr::from_mut(description) as u64,
    };
    // SAFETY: the kernel writes at most `length` bytes, and the rest is the caller's promise.
    unsafe { call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes) }.map(drop)
}
