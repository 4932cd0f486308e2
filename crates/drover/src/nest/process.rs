//! Signals, and children that do not outlive their parent.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::task::Poll;
use std::time::{Duration, Instant};

use drover_model::{Escaped, Exit};
use drover_node::proctrack::{Container, Subreaper};
use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, kill_process};
use tokio::runtime::Runtime;
use tokio::signal::unix::{self, SignalKind};

use crate::timeout::within;

/// For a process to die of SIGKILL.
pub const KILL_TIME: Duration = Duration::from_secs(5);

/// Signals that are waited for. The children of this process get their default actions.
pub struct Signals {
    streams: Vec<(Signal, unix::Signal)>,
    runtime: Runtime,
}

impl Signals {
    /// Of several that are pending, the one that is named first comes first.
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let runtime = crate::daemon::runtime()?;
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        let streams = {
            let _inside = runtime.enter();
            signals.into_iter().map(listen).collect::<io::Result<_>>()?
        };
        Ok(Self { streams, runtime })
    }

    /// What `nohup` or a shell's `&` has turned off stays off.
    pub fn of_a_nest() -> io::Result<Self> {
        let optional = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::USR1, Signal::USR2];
        let optional = optional.into_iter().filter(|&signal| !is_ignored(signal));
        Self::catch([Signal::TERM].into_iter().chain(optional).chain([Signal::CHILD]))
    }

    pub fn next(&mut self, patience: Duration) -> Option<Signal> {
        let arrival = std::future::poll_fn(|context| {
            let mut streams = self.streams.iter_mut();
            let arrived = streams.find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        });
        self.runtime.block_on(async { tokio::time::timeout(patience, arrival).await.ok() })
    }

    pub fn is_terminated_within(&mut self, time: Duration) -> bool {
        let deadline = Instant::now() + time;
        std::iter::from_fn(|| self.next(deadline.checked_duration_since(Instant::now())?))
            .any(|signal| signal == Signal::TERM)
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Whether Ctrl-C reaches this process's group.
pub fn is_in_foreground() -> bool {
    let terminal = std::fs::File::open("/dev/tty").ok();
    terminal.and_then(|terminal| rustix::termios::tcgetpgrp(terminal).ok())
        == Some(rustix::process::getpgrp())
}

/// This program as one of a nest's parts, which gets SIGTERM when this process dies. Spawn it from
/// the main thread: the kernel watches the thread, and not the process.
pub fn part(name: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([super::PART, name]);
    let parent = getpid();
    let follow_parent = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(follow_parent) };
    Ok(command)
}

pub fn is_running(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}

pub fn signal(child: &mut Child, signal: Signal) {
    // The pid of a child that has been waited for may be another process's.
    if is_running(child) {
        let _ = kill_process(Pid::from_child(child), signal);
    }
}

pub fn exit_of(status: ExitStatus) -> Exit {
    match status.signal() {
        Some(signal) => Exit::Signal(signal as u8),
        None => Exit::Code(status.code().unwrap_or_default() as u8),
    }
}

pub fn describe(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exited with status {code}"),
        Exit::Signal(signal) => format!("was killed by signal {signal}"),
    }
}

/// The last line of a log, which is where a program says why it gave up.
pub fn last_words(log: &Path) -> Option<String> {
    let text = std::fs::read(log).ok()?;
    let line = text.trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?;
    (!line.is_empty()).then(|| words_of(line))
}

pub fn words_of(line: &[u8]) -> String {
    let line = line.trim_ascii();
    Escaped(line.strip_prefix(b"drover: ").unwrap_or(line)).to_string()
}

/// One child and all that descends from it, orphans included. It must be this process's only one.
pub struct Family {
    head: Pid,
    exit: Option<Exit>,
    pub members: Subreaper,
}

impl Family {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let members = Subreaper::create()?;
        Ok(Self { head: Pid::from_child(&command.spawn()?), exit: None, members })
    }

    /// Collects the dead, and gives the child's exit if it is among them.
    pub fn exit(&mut self) -> Option<Exit> {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if pid == self.head && self.exit.is_none() {
                self.exit = Some(exit_of(ExitStatus::from_raw(status.as_raw())));
            }
        }
        self.exit
    }

    pub fn signal_head(&mut self, signal: Signal) {
        if self.exit().is_none() {
            let _ = kill_process(self.head, signal);
        }
    }

    /// Waits until no member is left but `others`.
    pub fn await_end(&mut self, others: &[Pid], time: Duration) {
        within(time, || {
            self.members.pids().unwrap_or_default().iter().all(|pid| others.contains(pid))
        });
    }

    pub fn kill(&mut self) {
        within(KILL_TIME, || {
            self.exit();
            self.members.is_empty().unwrap_or(true) || self.members.kill().is_err()
        });
    }
}
