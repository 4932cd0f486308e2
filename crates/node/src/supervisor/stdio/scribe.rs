//! Scribes: children that write to a user's file on the supervisor's behalf.
//!
//! A scribe has the user's identity, and it is the one that hangs if the file does. It stays
//! outside the container, so that it can finish writing after the tasks have been killed.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use drover_model::Bytes;
use drover_wire::stream::OUTPUT_WINDOW_BYTES;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pipe::PipeFlags;

use crate::proctrack::{Pid, Signal};
use crate::supervisor::poller::{EventFlags, Source, Watched};
use crate::supervisor::protocol::Assignment;
use crate::supervisor::spawn::{Redirect, Reporter, Role, Setup, Stage, c_string};
use crate::supervisor::{Tools, launch};

pub struct Scribe {
    pub path: Bytes,
    /// None once it is reaped, or given up.
    pub pid: Option<Pid>,
    pub is_ready: bool,
    /// It writes one line of ours, and none of the tasks' output.
    pub is_brief: bool,
    pipe: Option<Watched<OwnedFd>>,
    backlog: VecDeque<u8>,
    closing: bool,
}

impl Scribe {
    pub fn start(
        tools: &Tools,
        assignment: &Assignment,
        index: usize,
        path: &Bytes,
        is_brief: bool,
    ) -> io::Result<Self> {
        let launch = &assignment.launch;
        let flags = match is_brief {
            true => OFlags::NONBLOCK,
            false => super::truncation(&launch.step.spec.stdio),
        };
        let (from_us, pipe) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let work_dir = path.as_path().is_relative().then(|| c_string(&launch.step.spec.work_dir));
        let setup = Setup {
            descriptors: vec![from_us.as_raw_fd(), tools.null.as_raw_fd(), tools.null.as_raw_fd()],
            identity: launch::identity(&launch.job.owner)?,
            umask: launch.payload.context.umask,
            work_dir: work_dir.transpose()?,
            redirects: [None, Some(Redirect::output(path, flags)?), None],
            ..Setup::default()
        };
        let child = tools.spawner.fork(Role::Scribe(index), None, setup, copy)?;
        Ok(Self {
            path: path.clone(),
            pid: Some(child.pid),
            is_ready: false,
            is_brief,
            pipe: Some(tools.poller.watch(pipe, Source::Scribe, index)),
            backlog: VecDeque::new(),
            closing: false,
        })
    }

    pub fn is_full(&self) -> bool {
        self.backlog.len() >= OUTPUT_WINDOW_BYTES
    }

    pub fn write(&mut self, data: &[u8]) {
        self.backlog.extend(data);
        self.flush();
    }

    /// It exits once it has written what it was given.
    pub fn close(&mut self) {
        self.closing = true;
        self.flush();
    }

    pub fn dismiss(&mut self) {
        if let Some(pid) = self.pid.take() {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        (self.pipe, self.backlog) = (None, VecDeque::new());
    }

    pub fn flush(&mut self) {
        while let Some(pipe) = &mut self.pipe {
            let is_usable = match self.backlog.as_slices().0 {
                [] if self.closing => false,
                [] => return drop(pipe.want(EventFlags::empty())),
                data => match rustix::io::write(&**pipe, data) {
                    Ok(count) => self.backlog.drain(..count).len() > 0,
                    Err(Errno::AGAIN) if pipe.want(EventFlags::OUT).is_ok() => return,
                    Err(_) => false,
                },
            };
            if !is_usable {
                self.pipe = None;
            }
        }
        self.backlog.clear();
    }
}

fn copy(reporter: Reporter) {
    // Set only now, because changing identity clears it.
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    reporter.report(Stage::Ready, 0);
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = rustix::io::read(rustix::stdio::stdin(), &mut buffer) {
        let mut rest = &buffer[..count];
        while !rest.is_empty() {
            match rustix::io::write(rustix::stdio::stdout(), rest) {
                Ok(written) => rest = &rest[written..],
                Err(error) => reporter.fail(Stage::Writing, error.raw_os_error()),
            }
        }
    }
}
