//! System calls for a child that shares its parent's memory.
//!
//! The C library's wrappers store `errno` in memory that the parent is using at the same time, so
//! such a child enters the kernel directly. Where we have no assembly for that, the child gets a
//! copy of the memory, and the C library is safe again.

use std::ffi::{c_long, c_void};

use rustix::io::Errno;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// `struct clone_args` as of Linux 5.7.
#[repr(C)]
#[derive(Default)]
struct CloneArguments {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
    exit_signal: u64,
    stack: u64,
    stack_size: u64,
    tls: u64,
    set_tid: u64,
    set_tid_size: u64,
    cgroup: u64,
}

impl CloneArguments {
    fn new(cgroup: Option<i32>) -> Self {
        Self {
            flags: if cgroup.is_some() { CLONE_INTO_CGROUP } else { 0 },
            cgroup: cgroup.unwrap_or(0) as u64,
            exit_signal: libc::SIGCHLD as u64,
            ..Self::default()
        }
    }
}

pub type Entry = unsafe extern "C" fn(*const c_void) -> !;

/// `syscall!(SYS_name, arguments...)`. Unsafe in the way that the call named is.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)*) => {
        $crate::supervisor::spawn::raw::call(libc::$name, &[$($argument as usize),*])
    };
}
pub(super) use syscall;

/// # Safety
/// The arguments must be valid for the system call.
pub unsafe fn call(number: c_long, arguments: &[usize]) -> Result<usize, Errno> {
    let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    unsafe { enter_kernel(number, arguments) }
}

#[cfg(target_arch = "x86_64")]
fn decode(returned: isize) -> Result<usize, Errno> {
    match returned {
        -4095..0 => Err(Errno::from_raw_os_error(-returned as i32)),
        _ => Ok(returned as usize),
    }
}

#[cfg(target_arch = "x86_64")]
unsafe fn enter_kernel(number: c_long, arguments: [usize; 4]) -> Result<usize, Errno> {
    let returned;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number as isize => returned,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    decode(returned)
}

/// Starts `entry(argument)` as a child in `cgroup`, and returns its pid without waiting for it.
///
/// # Safety
/// `entry` may use no allocator, lock or thread-local value. `stack`, and all that `argument`
/// leads to, must stay in place and unchanged until the child has been reaped.
#[cfg(target_arch = "x86_64")]
pub unsafe fn clone(
    cgroup: Option<i32>,
    stack: &mut Vec<u128>,
    entry: Entry,
    argument: *const c_void,
) -> Result<usize, Errno> {
    let mut arguments = CloneArguments::new(cgroup);
    arguments.flags |= libc::CLONE_VM as u64;
    arguments.stack = stack.as_mut_ptr() as u64;
    arguments.stack_size = (stack.capacity() * size_of::<u128>()) as u64;
    let returned;
    // SAFETY: the parent sees an ordinary system call. The child wakes on its own stack, which is
    // aligned to 16 bytes, and never comes back from `entry`.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r13",
            "call r12",
            "2:",
            inlateout("rax") libc::SYS_clone3 as isize => returned,
            in("rdi") &raw const arguments, in("rsi") size_of::<CloneArguments>(),
            in("r12") entry, in("r13") argument,
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    decode(returned)
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn enter_kernel(number: c_long, [a, b, c, d]: [usize; 4]) -> Result<usize, Errno> {
    // SAFETY: the caller vouches for the arguments.
    match unsafe { libc::syscall(number, a, b, c, d) } {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        returned => Ok(returned as usize),
    }
}

/// # Safety
/// `entry` may use no allocator, lock or thread-local value.
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn clone(
    cgroup: Option<i32>,
    _stack: &mut Vec<u128>,
    entry: Entry,
    argument: *const c_void,
) -> Result<usize, Errno> {
    let arguments = CloneArguments::new(cgroup);
    // SAFETY: without `CLONE_VM` this is a fork, and the child has its own copy of everything.
    unsafe {
        match syscall!(SYS_clone3, &raw const arguments, size_of::<CloneArguments>())? {
            0 => entry(argument),
            pid => Ok(pid),
        }
    }
}
