//! Starting steps.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::limits::LABEL_BYTES;
use drover_model::{
    Exit, IndexSet, Input, Job, JobId, JobKind, JobRef, JobState, NetworkTable, NodeName, Outcome,
    Output, PayloadRef, Refusal, RefusalKind, RunId, Shared, Stdio, Step, StepId, StepKey,
    StepPart, StepSpec, TimeLimit, file_pattern,
};

use super::end::open_part;
use super::gpus;
use super::layout::Layout;
use crate::checkpoint::with_present_names;
use crate::switch::StepNetwork;
use crate::{Caller, Cluster, NodeCommand};

/// How many of the steps in the way are named.
const HOLDERS_NAMED: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub enum StepStart {
    Started(StepKey),
    /// Ask again when windows are freed, or the job changes.
    LacksWindow(JobId),
    /// Ask again when the job or one of its steps changes.
    Waiting {
        job: JobId,
        holders: Vec<StepKey>,
    },
    /// The job stands still for a save or a restore, which its `srun` is not to notice. Ask again
    /// when its checkpoint record changes.
    Paused(JobId),
}

impl Cluster {
    pub fn start_step(
        &mut self,
        caller: Caller,
        reference: &JobRef,
        spec: &StepSpec,
        payload: PayloadRef,
    ) -> Result<StepStart, Refusal> {
        let job = self.resolve(reference)?;
        let id = job.id;
        caller.may_control(job)?;
        if spec.name.len() > LABEL_BYTES {
            return Err(RefusalKind::InvalidRequest
                .because(format!("a step's name is at most {LABEL_BYTES} bytes; shorten it")));
        }
        match &job.state {
            JobState::Running(_) if self.is_held_still(id) => return Ok(StepStart::Paused(id)),
            JobState::Running(run) if run.suspended_since.is_none() => {}
            JobState::Running(_) => return Ok(StepStart::Waiting { job: id, holders: Vec::new() }),
            JobState::Pending(_) => {
                return Err(RefusalKind::JobNotRunning
                    .because(format!("job {id} has not started; wait until it runs")));
            }
            _ => {
                return Err(RefusalKind::JobFinished
                    .because(format!("job {id} has ended; start a new one")));
            }
        }
        Self::check_step_network(job, spec)?;
        let renamed = with_present_names(job, spec);
        let spec = gpus::completed(job, renamed.as_ref().unwrap_or(spec))?;
        let layout = Layout::new(job, &spec, &self.nodes)?;
        let running = || self.steps.of_run(job.run_id());
        match layout.fit(running()) {
            Ok(parts) => {
                let network = match self.network_for_step(id, &spec, &parts)? {
                    StepNetwork::Shared => None,
                    StepNetwork::Own(table) => Some(table),
                    StepNetwork::NoWindow => return Ok(StepStart::LacksWindow(id)),
                };
                Ok(StepStart::Started(self.add_step(
                    id,
                    Shared::new(spec),
                    payload,
                    parts,
                    network,
                )))
            }
            Err(_) => {
                layout.fit(std::iter::empty())?;
                let holders =
                    running().filter(|step| layout.competes_with(step)).map(|step| step.key);
                Ok(StepStart::Waiting { job: id, holders: holders.take(HOLDERS_NAMED).collect() })
            }
        }
    }

    /// Launches the script or the one step of a job that has just been given nodes.
    pub(crate) fn start_first_step(&mut self, id: JobId) {
        let job = &self.jobs[id];
        let (Some(payload), Some(first)) = (job.payload, job.allocation().first()) else { return };
        let node = first.node.clone();
        let Some(spec) = job.step.clone() else {
            let part = StepPart {
                node,
                ranks: IndexSet::single(0),
                cpus: first.cpus.clone(),
                memory_mb: None,
                result: None,
                gpus: first.gpus.iter().map(|gpu| gpu.index).collect(),
            };
            let key = StepKey { run: job.run_id(), step: StepId::Batch };
            return self.launch(self.new_step(
                key,
                Shared::new(batch_step(job)),
                payload,
                vec![part],
            ));
        };
        // The job's limit is the step's, and follows any update to it.
        let spec = StepSpec {
            time_limit: TimeLimit::Unlimited,
            is_transfer: false,
            ..StepSpec::clone(&spec)
        };
        let laid_out = gpus::completed(job, &spec).and_then(|spec| {
            Ok((Layout::new(job, &spec, &self.nodes)?.fit(std::iter::empty())?, spec))
        });
        match laid_out {
            Ok((parts, spec)) => _ = self.add_step(id, Shared::new(spec), payload, parts, None),
            Err(refusal) => self.end(
                id,
                Outcome::LaunchFailed { node, problem: refusal.detail },
                Exit::Code(1),
                None,
            ),
        }
    }

    fn add_step(
        &mut self,
        id: JobId,
        spec: Shared<StepSpec>,
        payload: PayloadRef,
        parts: Vec<StepPart>,
        network: Option<Shared<NetworkTable>>,
    ) -> StepKey {
        let mut number = 0;
        self.edit_run(id, |run| {
            let count =
                if spec.is_transfer { &mut run.transfers_started } else { &mut run.steps_started };
            number = std::mem::replace(count, count.saturating_add(1));
        });
        let step =
            if spec.is_transfer { StepId::Transfer(number) } else { StepId::Numbered(number) };
        let key = StepKey { run: self.jobs[id].run_id(), step };
        if let Some(table) = &network {
            self.ledger.claim(key.into(), table, |_| true);
        }
        self.launch(Step { network, ..self.new_step(key, spec, payload, parts) });
        key
    }

    fn new_step(
        &self,
        key: StepKey,
        spec: Shared<StepSpec>,
        payload: PayloadRef,
        parts: Vec<StepPart>,
    ) -> Step {
        Step {
            key,
            spec,
            payload,
            started: self.now,
            parts,
            network: None,
            stopping: None,
            ending: None,
        }
    }

    fn launch(&mut self, step: Step) {
        let job = &self.jobs[step.key.run.job];
        let records = Arc::new((job.clone(), step.clone()));
        for (node_id, part) in (0..).zip(&step.parts) {
            self.outbox.command(&part.node, launch_command(Arc::clone(&records), node_id));
        }
        self.steps.put(step);
    }

    pub(crate) fn repeat_step_orders(
        &mut self,
        run: RunId,
        node: &NodeName,
        known: &BTreeSet<StepKey>,
    ) {
        for step in self.steps.of_run(run) {
            let Some(node_id) = open_part(step, node) else { continue };
            if let Some(why) = step.stopping.clone() {
                self.outbox.command(node, NodeCommand::EndStep { step: step.key, why });
            } else if !known.contains(&step.key) {
                let records = Arc::new((self.jobs[run.job].clone(), step.clone()));
                self.outbox.command(node, launch_command(records, node_id as u32));
            }
        }
    }

    pub fn step(&self, key: StepKey) -> Option<&Step> {
        self.steps.get(key)
    }

    /// The steps that have not ended.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter()
    }

    pub fn steps_of(&self, run: RunId) -> impl Iterator<Item = &Step> {
        self.steps.of_run(run)
    }
}

/// Whether the job ends when this step does.
pub fn is_whole_job(job: &Job, step: StepId) -> bool {
    step == StepId::Batch || (job.spec.kind == JobKind::OneStep && step == StepId::Numbered(0))
}

/// Only a step's sole node can know by itself that the step, and so the job, is over.
pub fn node_ends_run(job: &Job, step: &Step) -> bool {
    is_whole_job(job, step.key.step) && step.parts.len() == 1
}

fn launch_command(records: Arc<(Job, Step)>, node_id: u32) -> NodeCommand {
    NodeCommand::Launch { ends_run: node_ends_run(&records.0, &records.1), records, node_id }
}

fn batch_step(job: &Job) -> StepSpec {
    let spec = &job.spec;
    let output = file_pattern::batch_output(job);
    let error = spec.stderr.clone().filter(|error| *error != output);
    let stdio = Stdio {
        input: spec.stdin.clone().map_or(Input::Null, Input::File),
        output: Output::File(output),
        error: error.map(Output::File),
        // A job that carries on from its own checkpoint carries on its output too.
        append: spec.append_output.unwrap_or(job.resumption.is_some()),
        ..Stdio::default()
    };
    StepSpec {
        name: "batch".into(),
        work_dir: spec.work_dir.clone(),
        stdio,
        submit_host: spec.submit_host.clone(),
        ..StepSpec::default()
    }
}
