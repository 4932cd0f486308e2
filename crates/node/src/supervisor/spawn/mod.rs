//! Starting the supervisor's children.
//!
//! A task is born in its cgroup and shares the supervisor's memory until `execve`, which is the
//! cheapest way to start a process. The supervisor does not wait for that, as `vfork` would: the
//! child may hang on the user's files for ever, and the job must stay cancellable. A child that
//! fails says why through a pipe.

mod anteroom;
mod child;
mod image;
mod raw;

use std::ffi::{CString, c_void};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::ptr::NonNull;

use anteroom::Anteroom;
pub use child::{Reporter, exit};
use drover_model::Bytes;
pub use image::{Entries, Image};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pipe::PipeFlags;

use super::numbered::numbered;
use crate::proctrack::{Container, Pid};

const MOST_DESCRIPTORS: usize = 8;
const STACK_BYTES: usize = 64 << 10;

/// How a child's process is made ready for its program.
#[derive(Default, Clone)]
pub struct Setup {
    /// Open `tasks` files of version 1 cgroups, or any others that take the writer in.
    pub joins: Vec<RawFd>,
    /// Become 0, 1, 2 and on. They need stay open only until the child is born.
    pub descriptors: Vec<RawFd>,
    /// The last of them then moves to this number, which is above theirs.
    pub last_moves_to: Option<RawFd>,
    /// Descriptor 0 becomes the terminal of a new session. Otherwise the child leads a group.
    pub terminal: bool,
    pub affinity: Option<Vec<u64>>,
    pub identity: Option<Identity>,
    pub umask: u32,
    pub work_dir: Option<CString>,
    /// Files that replace descriptors 0, 1 and 2.
    pub redirects: [Option<Redirect>; 3],
    pub stderr_joins_stdout: bool,
    /// Each resource with its soft and hard limit.
    pub limits: Vec<(u32, [u64; 2])>,
}

#[derive(Clone)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Clone)]
pub struct Redirect {
    path: CString,
    flags: u32,
    /// To be made if they are missing, outermost first.
    parents: Vec<CString>,
}

impl Redirect {
    pub fn input(path: &Bytes) -> io::Result<Self> {
        Ok(Self { path: c_string(path)?, flags: OFlags::NOCTTY.bits(), parents: Vec::new() })
    }

    /// Always appends, so that the supervisor's lines and the task's cannot overwrite each other.
    pub fn output(path: &Bytes, flags: OFlags) -> io::Result<Self> {
        let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::NOCTTY;
        let parents = path.as_path().ancestors().skip(1).filter(|path| path.file_name().is_some());
        let parents: Vec<&Path> = parents.collect();
        let parents = parents.into_iter().rev().map(|parent| c_string(&Bytes::from(parent)));
        Ok(Self {
            path: c_string(path)?,
            flags: flags.bits(),
            parents: parents.collect::<io::Result<_>>()?,
        })
    }
}

pub fn c_string(text: &[u8]) -> io::Result<CString> {
    CString::new(text).map_err(|_| {
        io::Error::new(ErrorKind::InvalidInput, format!("{} holds a NUL byte", Bytes::from(text)))
    })
}

numbered! {
    /// What a child was doing when it failed.
    pub enum Stage {
        Process,
        Cgroup,
        Binding,
        Identity,
        WorkDir,
        Stdin,
        Stdout,
        Stderr,
        Limits,
        LoginShell,
        CheckpointDir,
        Prolog,
        Program,
        Writing,
        /// No failure: a scribe's file is open.
        Ready,
    }
}

/// Which child a report is from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Task(usize),
    Epilog(usize),
    Scribe(usize),
    Pmix,
}

impl Role {
    fn tag(self) -> u32 {
        match self {
            Self::Task(index) => (index as u32) << 2,
            Self::Epilog(index) => (index as u32) << 2 | 1,
            Self::Scribe(index) => (index as u32) << 2 | 2,
            Self::Pmix => 3,
        }
    }

    fn from_tag(tag: u32) -> Self {
        [Self::Task, Self::Epilog, Self::Scribe, |_| Self::Pmix][(tag & 3) as usize](
            (tag >> 2) as usize,
        )
    }
}

pub struct ChildReport {
    pub role: Role,
    pub stage: Stage,
    /// As [`Reporter::report`] takes it.
    pub detail: i32,
}

/// All that a child reads of the supervisor's memory.
struct Loan {
    setup: Setup,
    image: Image,
    reporter: Reporter,
}

/// Dropped without [`Self::reaped`], it leaks the memory that the child may still be using.
pub struct Child {
    pub pid: Pid,
    lent: Option<(NonNull<Loan>, std::mem::ManuallyDrop<Vec<u128>>)>,
}

impl Child {
    pub fn reaped(self) {
        if let Some((loan, stack)) = self.lent {
            // SAFETY: it was leaked from a box, and its only other user is dead.
            drop(unsafe { Box::from_raw(loan.as_ptr()) });
            drop(std::mem::ManuallyDrop::into_inner(stack));
        }
    }
}

unsafe extern "C" fn run_loan(loan: *const c_void) -> ! {
    // SAFETY: `Spawner::execute` passes a `Loan`, which lives until this child is reaped.
    let loan = unsafe { &*loan.cast::<Loan>() };
    let reporter = child::set_up(&loan.setup, loan.reporter);
    reporter.fail(Stage::Program, loan.image.execute().raw_os_error())
}

/// Only for a process that has no other thread of its own, and no signal handlers.
pub struct Spawner {
    reports: OwnedFd,
    reporter: OwnedFd,
    anteroom: Anteroom,
    shares_memory: bool,
}

impl Spawner {
    pub fn new() -> io::Result<Self> {
        let (reports, reporter) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&reports, true)?;
        // With this debugging mode on, a user could trace a child that has just taken their
        // identity, and through it write to root's memory.
        let traceable =
            std::fs::read("/proc/sys/fs/suid_dumpable").is_ok_and(|mode| mode == b"1\n");
        let anteroom = Anteroom::new(reports.as_fd())?;
        Ok(Self { reports, reporter, anteroom, shares_memory: !traceable })
    }

    /// Readable when [`Self::take_reports`] has something.
    pub fn reports(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
    }

    pub fn take_reports(&self) -> Vec<ChildReport> {
        let mut reports = Vec::new();
        let mut record = [0; 12];
        while rustix::io::read(&self.reports, &mut record) == Ok(record.len()) {
            let word = |index: usize| u32::from_ne_bytes(record.as_chunks().0[index]);
            if let Some(stage) = Stage::from_number(word(1) as usize) {
                let (role, detail) = (Role::from_tag(word(0)), word(2) as i32);
                reports.push(ChildReport { role, stage, detail });
            }
        }
        reports
    }

    /// Starts a program in `container`.
    pub fn execute(
        &mut self,
        role: Role,
        container: &mut dyn Container,
        setup: Setup,
        image: Image,
    ) -> io::Result<Child> {
        if !self.shares_memory {
            let run =
                |reporter: Reporter| reporter.fail(Stage::Program, image.execute().raw_os_error());
            return self.fork(role, Some(container), setup, run);
        }
        let (mut lent, mut cgroup) = (setup.clone(), container.cgroup().map(|it| it.as_raw_fd()));
        let needed = lent.descriptors.iter_mut().chain(&mut lent.joins).chain(&mut cgroup);
        let is_seated = self.anteroom.seat(needed.collect())?;
        let loan = Box::new(Loan { setup: lent, image, reporter: self.reporter(role) });
        let loan = NonNull::from(Box::leak(loan));
        let mut stack = Vec::with_capacity(STACK_BYTES / size_of::<u128>());
        let address = loan.as_ptr().expose_provenance();
        let mut start = || {
            let loan = std::ptr::with_exposed_provenance(address);
            // SAFETY: `run_loan` makes only raw system calls, and `Child` keeps the loan and the stack.
            unsafe { raw::clone(cgroup, &mut stack, run_loan, loan) }
        };
        let born = match is_seated {
            true => self.anteroom.admit(start).unwrap_or(Err(Errno::AGAIN)),
            false => start(),
        };
        match born {
            Ok(pid) => {
                let lent = Some((loan, std::mem::ManuallyDrop::new(stack)));
                Ok(Child { pid: Pid::from_raw(pid as i32).ok_or(Errno::SRCH)?, lent })
            }
            Err(error) => {
                // SAFETY: it was leaked from a box above, and no child was born.
                let Loan { image, .. } = *unsafe { Box::from_raw(loan.as_ptr()) };
                // A seccomp filter hides `clone3`, or the kernel is older than 5.7.
                if ![Errno::NOSYS, Errno::PERM, Errno::TOOBIG].contains(&error) {
                    return Err(error.into());
                }
                self.shares_memory = false;
                self.execute(role, container, setup, image)
            }
        }
    }

    /// Runs `work` in a copy of this process, as the user, and exits. With no container the child
    /// stays beside the supervisor.
    pub fn fork(
        &self,
        role: Role,
        container: Option<&mut dyn Container>,
        mut setup: Setup,
        work: impl FnOnce(Reporter),
    ) -> io::Result<Child> {
        let flags = OFlags::WRONLY | OFlags::CLOEXEC;
        let open = |cgroup| rustix::fs::openat(cgroup, "cgroup.procs", flags, Mode::empty());
        let members =
            container.as_deref().and_then(|container| container.cgroup()).map(open).transpose()?;
        setup.joins.extend(members.as_ref().map(AsRawFd::as_raw_fd));
        // SAFETY: there is one thread, so the child may run any code. It never returns from here.
        let pid = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                let run = || work(child::set_up(&setup, self.reporter(role)));
                exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).map_or(1, |()| 0))
            }
            pid => Pid::from_raw(pid).ok_or(Errno::SRCH)?,
        };
        if let (Some(container), Some(_)) = (container, members) {
            // The child enters by itself before it can fork; this has it in before we next signal.
            let _ = container.add(pid);
        }
        Ok(Child { pid, lent: None })
    }

    fn reporter(&self, role: Role) -> Reporter {
        Reporter { pipe: self.reporter.as_raw_fd(), tag: role.tag() }
    }
}
