//! The supervisor's own process: its signals, limits and children.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

use drover_model::{Exit, ResourceLimit, Usage};

use crate::own_process;
use crate::proctrack::{self, Pid};

const RESOURCES: usize = 16;
const UNLIMITED: u64 = u64::MAX;
const BLOCK_BYTES: u64 = 512;
/// The kernel's count of resident pages lags behind the truth.
const COUNTING_ERROR_BYTES: u64 = 1 << 20;

/// The soft and hard limit of each resource, as a child inherits them.
pub struct Limits([[u64; 2]; RESOURCES]);

impl Limits {
    /// What a child has to set to get `wanted`, as far as our hard limits allow.
    pub fn changes(&self, wanted: impl Iterator<Item = ResourceLimit>) -> Vec<(u32, [u64; 2])> {
        let mut limits = self.0;
        for limit in wanted {
            if let Some([soft, hard]) = limits.get_mut(limit.resource as usize) {
                *soft = limit.soft.unwrap_or(UNLIMITED).min(*hard);
            }
        }
        (0..).zip(limits).filter(|&(resource, limit)| limit != self.0[resource as usize]).collect()
    }
}

/// Sheds what the agent's surroundings left us, so that children inherit none of it. Returns a
/// descriptor that is readable when a child has died.
pub fn become_supervisor() -> io::Result<(OwnedFd, Limits)> {
    // Fails only if we lead a session already.
    let _ = rustix::process::setsid();
    rustix::thread::set_name(c"drover-step")?;
    // A task could reach any other directory through /proc/self/cwd, past its parents' modes.
    rustix::process::chdir("/")?;
    // Also with cgroups: reaping the orphans is how their usage is counted.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    own_process::close_inherited_descriptors()?;
    own_process::allow_most_open_files()?;
    keep_freed_memory();
    let mut limits = [[UNLIMITED; 2]; RESOURCES];
    for (resource, limit) in limits.iter_mut().enumerate() {
        // SAFETY: the kernel writes two 64-bit words.
        unsafe { libc::syscall(libc::SYS_prlimit64, 0, resource, 0_usize, limit.as_mut_ptr()) };
    }
    Ok((take_over_signals()?, Limits(limits)))
}

/// Heavy output allocates and frees its window over and over, and the C library would give it
/// back to the kernel each time.
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: takes no pointer, and there is one thread.
    unsafe {
        let window = drover_wire::stream::OUTPUT_WINDOW_BYTES as i32;
        libc::mallopt(libc::M_MMAP_THRESHOLD, window);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 3 * window);
    }
}

/// Every signal gets its default action, and those we cannot allow are blocked in place of being
/// ignored. A child then only has to clear its mask.
fn take_over_signals() -> io::Result<OwnedFd> {
    const KERNEL_SET_BYTES: usize = 8;
    // All zeroes is the default action with no flags, whatever the layout.
    let default_action = [0_u64; 4];
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set, and no code here relies on a handler. The raw
    // call also reaches the signals that the C library keeps for itself.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            let action = default_action.as_ptr();
            libc::syscall(libc::SYS_rt_sigaction, signal, action, 0_usize, KERNEL_SET_BYTES);
        }
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        let children = libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
        if children < 0 {
            return Err(io::Error::last_os_error());
        }
        for signal in [libc::SIGPIPE, libc::SIGHUP, libc::SIGXFSZ] {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut());
        Ok(OwnedFd::from_raw_fd(children))
    }
}

/// Call before reaping, so that a later death makes the descriptor readable again.
pub fn acknowledge_signals(child_signals: &OwnedFd) {
    let _ = rustix::io::read(child_signals, &mut [0; size_of::<libc::signalfd_siginfo>()]);
}

pub struct Death {
    pub pid: Pid,
    pub exit: Exit,
    /// With the descendants that it waited for. The peak is that of the largest among them, or 0
    /// if it is too small to be told.
    pub usage: Usage,
}

/// The most memory that this process is known to have had.
///
/// A child starts in our memory, or in a copy, and the kernel carries that peak over `execve`. So a
/// child's peak is its own only if it is higher than ours.
#[derive(Default)]
pub struct OwnPeak(u64);

impl OwnPeak {
    fn is_below(&mut self, bytes: u64) -> bool {
        if bytes > self.0 {
            let kilobytes = proctrack::status("self").and_then(|status| status.vmhwm);
            self.0 = kilobytes.map_or(0, |kilobytes| kilobytes * 1024 + COUNTING_ERROR_BYTES);
        }
        bytes > self.0
    }
}

/// Collects one dead child, if there is any.
pub fn reap(own_peak: &mut OwnPeak) -> Option<Death> {
    let mut status = 0;
    // SAFETY: the structure holds only integers, and both pointers are to live values.
    let (pid, used) = unsafe {
        let mut used: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut used), used)
    };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let peak = used.ru_maxrss as u64 * 1024;
    Some(Death {
        pid: Pid::from_raw(pid.max(0))?,
        exit: match libc::WIFSIGNALED(status) {
            true => Exit::Signal(libc::WTERMSIG(status) as u8),
            false => Exit::Code(libc::WEXITSTATUS(status) as u8),
        },
        usage: Usage {
            user_micros: micros(used.ru_utime),
            system_micros: micros(used.ru_stime),
            peak_memory_bytes: if own_peak.is_below(peak) { peak } else { 0 },
            major_faults: used.ru_majflt as u64,
            read_bytes: used.ru_inblock as u64 * BLOCK_BYTES,
            written_bytes: used.ru_oublock as u64 * BLOCK_BYTES,
        },
    })
}
