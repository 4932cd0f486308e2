//! The sending end of a copy.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use drover_client::{Attachment, Client, Error, Readers, Session};
use drover_model::{
    BindTarget, Bytes, CpuBind, Distribution, Exit, Input, Job, NodeCount, NodeName, Output,
    Payload, ProcessContext, Program, Resources, Shared, Stdio, Step, StepSpec, hostlist,
};
use drover_wire::call::{Reply, Request, StepRequest};
use drover_wire::stream::{Channel, StepEvent};
use rustix::event::PollFlags;

use super::receive;
use crate::failure::Failure;
use crate::report;
use crate::signals::{STOPPING, Signals};

/// Several frames fit in the window, so the nodes write one while the next is on its way.
const LARGEST_READ: usize = 64 << 10;

#[derive(Default, Clone, Copy)]
pub struct Manner {
    pub replace: bool,
    pub keep_times: bool,
}

pub struct Transfer {
    pub source: File,
    /// Absolute.
    pub destination: PathBuf,
    pub nodes: Vec<NodeName>,
    pub manner: Manner,
}

/// What has become of the receivers so far.
struct Progress {
    ready: BTreeSet<u32>,
    /// The bytes still to send. None once the input has been ended.
    left: Option<u64>,
}

pub fn open(path: &Bytes) -> Result<File, Failure> {
    let unreadable =
        |cause: &dyn std::fmt::Display| Failure::new(format!("Can't open `{path}`: {cause}"));
    // Opening a pipe would otherwise wait for its writer.
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path.as_path());
    let file = opened.map_err(|error| unreadable(&error))?;
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(unreadable(&"it is not a plain file; put a directory in an archive first")),
    }
}

/// The job's nodes that have not failed.
pub fn nodes_of(job: &Job) -> Vec<NodeName> {
    let failed = job.run().map_or(&[][..], |run| &run.failed_nodes);
    job.allocation()
        .iter()
        .map(|share| share.node.clone())
        .filter(|node| !failed.contains(node))
        .collect()
}

impl Transfer {
    /// On an error the step is left to the controller, which ends it when this command hangs up.
    pub fn run(mut self, client: &Client, job: &Job, signals: &Signals) -> Result<(), Failure> {
        let metadata = self.source.metadata()?;
        let mut session = client.open(self.request(job, &metadata))?;
        let mut step = loop {
            match latest_step(&mut session).map_err(|error| {
                Failure::from(error).during(format!("Unable to copy to job {}", job.id))
            })? {
                Some(step) => break step,
                None => sleep(signals, Some(&session), None)?,
            }
        };
        let mut stream = client.attach(step.key, step.parts.len() as u32, Readers::All);
        let mut progress = Progress { ready: BTreeSet::new(), left: Some(metadata.len()) };
        loop {
            for (node_id, event) in stream.advance()? {
                match event {
                    StepEvent::Output { channel: Channel::Stdout, .. } => {
                        _ = progress.ready.insert(node_id)
                    }
                    StepEvent::Output { data, .. } | StepEvent::Notice(data) => {
                        report::note(Bytes::from(data.trim_ascii()))
                    }
                    // No node finishes before the input has, so this one has failed.
                    StepEvent::Done if progress.left.take().is_some() => stream.end_input()?,
                    StepEvent::Done | StepEvent::TaskEnded { .. } => {}
                }
            }
            if progress.ready.len() == step.parts.len() {
                self.send(&mut stream, &mut progress.left)?;
            }
            if step.ending.is_none() {
                step = latest_step(&mut session)?.unwrap_or(step);
            }
            if step.ending.is_some() && stream.is_done() {
                return self.verdict(&step);
            }
            sleep(signals, step.ending.is_none().then_some(&session), Some(&stream))?;
        }
    }

    fn request(&self, job: &Job, source: &std::fs::Metadata) -> Request {
        let count = (self.nodes.iter().collect::<BTreeSet<_>>().len() as u32).max(1);
        let resources = Resources {
            nodes: Some(NodeCount::exactly(count)),
            tasks: Some(count),
            tasks_per_node: Some(1),
            cpus_per_task: Some(1),
            required_nodes: self.nodes.clone(),
            distribution: Some(Distribution::default()),
            ..Resources::default()
        };
        let to_us = Output::Client { rank: None };
        let spec = StepSpec {
            name: "sbcast".into(),
            is_transfer: true,
            resources,
            overlap: true,
            work_dir: "/".into(),
            stdio: Stdio {
                input: Input::Client { rank: None },
                output: to_us.clone(),
                error: Some(to_us),
                ..Stdio::default()
            },
            cpu_bind: Some(CpuBind { to: Some(BindTarget::Nothing), verbose: false }),
            ..StepSpec::default()
        };
        let program = Program::Command(receive::command(source, &self.destination, self.manner));
        let payload = Payload {
            program: Shared::new(program),
            context: Shared::new(ProcessContext::default()),
        };
        Request::StartStep(Box::new(StepRequest {
            job: job.reference(),
            spec,
            payload,
            immediate: false,
        }))
    }

    /// Sends as much as the nodes have room for.
    fn send(&mut self, stream: &mut Attachment, left: &mut Option<u64>) -> Result<(), Failure> {
        while let (Some(bytes), room @ 1..) = (*left, stream.input_room()) {
            if bytes == 0 {
                *left = None;
                stream.send_input(b".")?;
                return Ok(stream.end_input()?);
            }
            let mut data = vec![0; bytes.min(room.min(LARGEST_READ) as u64) as usize];
            self.source.read_exact(&mut data).map_err(|error| {
                Failure::new(format!(
                    "the file shrank or could not be read ({error}); nothing was copied"
                ))
            })?;
            *left = Some(bytes - data.len() as u64);
            stream.send_input(&data)?;
        }
        Ok(())
    }

    /// A line for each cause of failure. The status is an error's number, as Slurm's is.
    fn verdict(&self, step: &Step) -> Result<(), Failure> {
        let mut causes = std::collections::BTreeMap::<Option<u8>, Vec<&NodeName>>::new();
        for part in &step.parts {
            let result = part.result.as_ref().filter(|result| result.problem.is_none());
            match result.and_then(|result| result.tasks.first()).map(|task| task.exit) {
                Some(Exit::SUCCESS) => {}
                Some(Exit::Code(number)) if i32::from(number) != libc::ECANCELED => {
                    causes.entry(Some(number)).or_default().push(&part.node)
                }
                _ => causes.entry(None).or_default().push(&part.node),
            }
        }
        let Some(last) = causes.keys().next_back() else { return Ok(()) };
        let line = |(number, nodes): (&Option<u8>, &Vec<&NodeName>)| {
            let cause = match number.map(i32::from) {
                Some(libc::EEXIST) if self.manner.replace => {
                    "it is not a plain file; choose another name".to_owned()
                }
                Some(libc::EEXIST) => "File exists; --force replaces it".to_owned(),
                Some(number) => io::Error::from_raw_os_error(number).to_string(),
                None => "the copy was given up".to_owned(),
            };
            let nodes = hostlist::compress(nodes.iter().copied());
            format!("cannot write {} on {nodes}: {cause}", self.destination.display())
        };
        Err(Failure { status: last.unwrap_or(1), lines: causes.iter().rev().map(line).collect() })
    }
}

/// The step's newest record, if any has come.
fn latest_step(session: &mut Session) -> Result<Option<Box<Step>>, Error> {
    let mut latest: Option<Box<Step>> = None;
    while latest.as_ref().is_none_or(|step| step.ending.is_none()) {
        match session.advance()? {
            Some(Reply::Step(step)) => latest = Some(step),
            Some(_) => {}
            None => break,
        }
    }
    Ok(latest)
}

fn sleep(
    signals: &Signals,
    session: Option<&Session>,
    stream: Option<&Attachment>,
) -> Result<(), Failure> {
    let replies = session.and_then(Session::descriptor).map(|socket| (socket, PollFlags::IN));
    let watched: Vec<_> =
        replies.into_iter().chain(stream.and_then(crate::signals::interest_of)).collect();
    let retries = [session.and_then(Session::retry_in), stream.and_then(Attachment::retry_in)];
    signals.wait(&watched, retries.into_iter().flatten().min())?;
    match std::iter::from_fn(|| signals.next()).find(|signal| STOPPING.contains(signal)) {
        Some(signal) => Err(Failure::silent(Exit::Signal(signal as u8).status())),
        None => Ok(()),
    }
}
