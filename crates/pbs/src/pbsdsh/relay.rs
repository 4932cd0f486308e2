//! Staying with running tasks until their output is written and their ends are recorded.
//!
//! The command owns its tasks as `srun` does, so however it ends, they are ended too.

use std::io::{self, Write};
use std::time::Duration;

use drover_client::{Attachment, Client, Readers, Session};
use drover_model::{Exit, StepKey};
use drover_slurm::report;
use drover_wire::call::Reply;
use drover_wire::stream::{Channel, StepEvent};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Failure;

pub struct Relay {
    tasks: Vec<Task>,
    worst: Exit,
    is_sandboxed: bool,
    verbose: bool,
}

struct Task {
    name: String,
    session: Session,
    stream: Attachment,
    exit: Option<Exit>,
    may_have_news: bool,
}

impl Relay {
    pub fn new(is_sandboxed: bool, verbose: bool) -> Self {
        // Each task takes two descriptors.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        Self { tasks: Vec::new(), worst: Exit::SUCCESS, is_sandboxed, verbose }
    }

    pub fn add(&mut self, name: String, client: &Client, step: StepKey, session: Session) {
        let stream = client.attach(step, 1, Readers::Nobody);
        self.tasks.push(Task { name, session, stream, exit: None, may_have_news: true });
    }

    /// Gives the highest status of all tasks so far.
    pub fn finish(&mut self) -> Result<u8, Failure> {
        while !self.tasks.is_empty() {
            self.turn(None)?;
        }
        Ok(self.worst.status())
    }

    /// Lets go of the tasks that have ended, so that many brief ones do not pile up.
    pub fn catch_up(&mut self) -> Result<(), Failure> {
        self.turn(Some(Duration::ZERO))
    }

    fn turn(&mut self, longest: Option<Duration>) -> Result<(), Failure> {
        self.sleep(longest)?;
        self.tasks.iter_mut().filter(|task| task.may_have_news).try_for_each(Task::advance)?;
        for task in self.tasks.extract_if(.., |task| task.exit.is_some() && task.stream.is_done()) {
            let exit = task.exit.unwrap_or_default();
            if self.verbose || exit != Exit::SUCCESS {
                report::note(format_args!("{} exit status {}", task.name, exit.obituary()));
            }
            self.worst = self.worst.worse(exit);
        }
        Ok(())
    }

    fn sleep(&mut self, mut soonest: Option<Duration>) -> io::Result<()> {
        for task in &mut self.tasks {
            let confirm_in =
                (self.is_sandboxed && task.stream.is_done()).then(|| task.stream.confirm());
            let session = task.session.retry_in().filter(|_| task.exit.is_none());
            let pause = [confirm_in, session, task.stream.retry_in()].into_iter().flatten().min();
            task.may_have_news = pause.is_some();
            soonest = soonest.into_iter().chain(pause).min();
        }
        let (mut owners, mut watched) = (Vec::new(), Vec::new());
        for (index, task) in self.tasks.iter().enumerate() {
            let sending =
                if task.stream.has_unsent() { PollFlags::OUT } else { PollFlags::empty() };
            let session = task.session.descriptor().filter(|_| task.exit.is_none());
            for (socket, flags) in
                [(session, PollFlags::empty()), (task.stream.descriptor(), sending)]
            {
                owners.extend(socket.map(|_| index));
                watched.extend(
                    socket.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN | flags)),
                );
            }
        }
        let timeout = soonest.and_then(|pause| Timespec::try_from(pause).ok());
        match poll(&mut watched, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let are_ready: Vec<bool> =
            watched.iter().map(|entry| !entry.revents().is_empty()).collect();
        for (index, is_ready) in owners.into_iter().zip(are_ready) {
            self.tasks[index].may_have_news |= is_ready;
        }
        Ok(())
    }
}

impl Task {
    fn advance(&mut self) -> Result<(), Failure> {
        while self.exit.is_none() {
            match self.session.advance()? {
                Some(Reply::Step(step)) => self.exit = step.task_exit(),
                Some(_) => {}
                None => break,
            }
        }
        for (_, event) in self.stream.advance()? {
            match event {
                StepEvent::Output { channel: Channel::Stdout, data, .. } => {
                    let mut output = io::stdout().lock();
                    output.write_all(&data).and_then(|()| output.flush())?;
                }
                StepEvent::Output { data, .. } => io::stderr().write_all(&data)?,
                StepEvent::Notice(line) => io::stderr().write_all(&[&line[..], b"\n"].concat())?,
                StepEvent::TaskEnded { .. } | StepEvent::Done => {}
            }
        }
        Ok(())
    }
}
