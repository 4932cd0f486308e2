//! Staying with an interactive job's shell as `srun --pty` does, for a command with other options.

use drover_client::{Client, Error};
use drover_model::{Job, Stdio, Step};
use drover_wire::call::{self, Submission};

use super::options::Request;
use super::routing::Routing;
use super::start::Started;
use super::{terminal, watch};
use crate::failure::Failure;
use crate::request::queue::Waiting;
use crate::signals::Signals;

pub struct Shell {
    request: Request,
    routing: Routing,
    signals: Signals,
}

impl Shell {
    /// The shell gets a terminal if this command has one.
    pub fn prepare() -> Result<Self, Failure> {
        let mut request = Request::default();
        request.quiet = true;
        request.own.quit_on_interrupt = true;
        request.own.unbuffered = true;
        request.own.terminal = terminal::size().is_some();
        let routing = Routing::of(&request)?;
        Ok(Self { request, routing, signals: Signals::catch(&[libc::SIGWINCH])? })
    }

    pub fn stdio(&self) -> Stdio {
        self.routing.stdio.clone()
    }

    /// The job lasts only as long as the result, or the call of `attend` that takes it.
    pub fn submit(&self, client: &Client, submission: Submission) -> Result<Waiting<'_>, Error> {
        let call = call::Request::Submit(Box::new(submission));
        Waiting::open(client, call, &self.request, &self.signals)
    }

    /// Gives the shell's exit status.
    pub fn attend(
        &self,
        client: &Client,
        waiting: Waiting<'_>,
        job: Box<Job>,
        step: Box<Step>,
    ) -> Result<u8, Failure> {
        let session = waiting.session;
        let mut started = Started { session, job, step, owns_job: true, allocation: None };
        watch::until_ended(&self.request, client, &self.signals, &mut started, &self.routing)
    }
}
