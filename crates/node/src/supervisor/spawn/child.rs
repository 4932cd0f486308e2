//! What a child does between its birth and `execve`.
//!
//! It may share the supervisor's memory, so nothing here allocates, locks or panics. It takes the
//! user's identity before it touches any path that the user named.

use std::ffi::CStr;
use std::os::fd::RawFd;

use rustix::io::Errno;

use super::raw::syscall;
use super::{Identity, MOST_DESCRIPTORS, Redirect, Setup, Stage};

/// Where `close_range` is missing, descriptors are closed one by one up to here.
const HIGHEST_DESCRIPTOR: RawFd = 1 << 16;

/// How a child tells its supervisor what became of it.
#[derive(Clone, Copy)]
pub struct Reporter {
    pub(super) pipe: RawFd,
    pub(super) tag: u32,
}

impl Reporter {
    /// `detail` is an error number, or the negated status of a program that failed.
    pub fn report(self, stage: Stage, detail: i32) {
        let record = [self.tag, stage as u32, detail as u32];
        // SAFETY: the buffer is as long as we say.
        let _ = unsafe { syscall!(SYS_write, self.pipe, record.as_ptr(), size_of_val(&record)) };
    }

    /// As under Slurm, a program that cannot be started exits with the error's number.
    pub fn fail(self, stage: Stage, detail: i32) -> ! {
        self.report(stage, detail);
        exit(if stage == Stage::Program { detail } else { 1 })
    }

    fn require<T>(self, stage: Stage, result: Result<T, Errno>) -> T {
        match result {
            Ok(value) => value,
            Err(error) => self.fail(stage, error.raw_os_error()),
        }
    }
}

pub fn exit(code: i32) -> ! {
    loop {
        // SAFETY: takes no pointer.
        let _ = unsafe { syscall!(SYS_exit_group, code) };
    }
}

/// Exits on any failure. Otherwise returns the reporter, whose descriptor has moved.
pub(super) fn set_up(setup: &Setup, mut reporter: Reporter) -> Reporter {
    let no_signals = 0_u64;
    // SAFETY: every pointer is to a live value, and comes with that value's size.
    unsafe {
        for &members in &setup.joins {
            reporter.require(Stage::Cgroup, syscall!(SYS_write, members, c"0".as_ptr(), 1));
        }
        reporter.pipe =
            reporter.require(Stage::Process, arrange(&setup.descriptors, reporter.pipe));
        if let Some(target) = setup.last_moves_to {
            reporter.require(Stage::Process, syscall!(SYS_dup3, reporter.pipe - 1, target, 0));
            let _ = syscall!(SYS_close, reporter.pipe - 1);
        }
        if setup.terminal {
            reporter.require(Stage::Process, syscall!(SYS_setsid));
            reporter.require(Stage::Process, syscall!(SYS_ioctl, 0, libc::TIOCSCTTY, 0));
        } else {
            reporter.require(Stage::Process, syscall!(SYS_setpgid, 0, 0));
        }
        if let Some(mask) = setup.affinity.as_deref() {
            let bound = syscall!(SYS_sched_setaffinity, 0, size_of_val(mask), mask.as_ptr());
            reporter.require(Stage::Binding, bound);
        }
        if let Some(identity) = &setup.identity {
            reporter.require(Stage::Identity, assume(identity));
        }
        let _ = syscall!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const no_signals, 0, 8);
        let _ = syscall!(SYS_umask, setup.umask);
        if let Some(directory) = &setup.work_dir {
            reporter.require(Stage::WorkDir, syscall!(SYS_chdir, directory.as_ptr()));
        }
        for (target, stage) in [(0, Stage::Stdin), (1, Stage::Stdout), (2, Stage::Stderr)] {
            if let Some(Some(redirect)) = setup.redirects.get(target) {
                let file = reporter.require(stage, open(redirect));
                reporter.require(stage, syscall!(SYS_dup3, file, target, 0));
                let _ = syscall!(SYS_close, file);
            }
        }
        if setup.stderr_joins_stdout {
            reporter.require(Stage::Process, syscall!(SYS_dup3, 1, 2, 0));
        }
        for (resource, limit) in &setup.limits {
            let set = syscall!(SYS_prlimit64, 0, *resource, limit.as_ptr(), 0);
            reporter.require(Stage::Limits, set);
        }
    }
    reporter
}

/// Puts `descriptors` at 0, 1, 2 and on, and `reports` after them, and closes every other. A child
/// that then hangs on a path keeps none of the supervisor's sockets open.
fn arrange(descriptors: &[RawFd], reports: RawFd) -> Result<RawFd, Errno> {
    let last = descriptors.len() as RawFd;
    let mut sources = [-1; MOST_DESCRIPTORS + 1];
    // SAFETY: these calls take no pointers, and this process has no other use for its descriptors.
    unsafe {
        for (source, &given) in sources.iter_mut().zip(descriptors.iter().chain([&reports])) {
            *source = match given <= last {
                true => syscall!(SYS_fcntl, given, libc::F_DUPFD, last + 1)? as RawFd,
                false => given,
            };
        }
        for (target, source) in (0..=last).zip(sources) {
            syscall!(SYS_dup3, source, target, if target == last { libc::O_CLOEXEC } else { 0 })?;
        }
        if syscall!(SYS_close_range, last + 1, u32::MAX, 0).is_err() {
            for descriptor in last + 1..HIGHEST_DESCRIPTOR {
                let _ = syscall!(SYS_close, descriptor);
            }
        }
    }
    Ok(last)
}

fn assume(Identity { uid, gid, groups }: &Identity) -> Result<usize, Errno> {
    // SAFETY: the list of groups comes with its length.
    unsafe {
        syscall!(SYS_setgroups, groups.len(), groups.as_ptr())?;
        syscall!(SYS_setresgid, *gid, *gid, *gid)?;
        syscall!(SYS_setresuid, *uid, *uid, *uid)
    }
}

fn open(redirect: &Redirect) -> Result<usize, Errno> {
    let open = |path: &CStr| {
        // SAFETY: the path ends with a NUL.
        unsafe { syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), redirect.flags, 0o666) }
    };
    match open(&redirect.path) {
        Err(Errno::NOENT) => {
            for parent in &redirect.parents {
                // SAFETY: the path ends with a NUL.
                match unsafe { syscall!(SYS_mkdirat, libc::AT_FDCWD, parent.as_ptr(), 0o777) } {
                    Ok(_) | Err(Errno::EXIST) => {}
                    Err(error) => return Err(error),
                }
            }
            open(&redirect.path)
        }
        result => result,
    }
}
