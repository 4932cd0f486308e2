//! The step that runs a task. It overlaps the job's other steps, so it never waits for them, and
//! it may use all that the job has on its node.

use drover_core::Caller;
use drover_model::environment::Environment;
use drover_model::file_pattern::{self, Place};
use drover_model::limits::TASKS_PER_NODE;
use drover_model::{
    BindTarget, Bytes, CpuBind, Job, JobKind, JobRef, NodeCount, Output, Payload, ProcessContext,
    Program, Refusal, RefusalKind, Resources, Shared, Stdio, StepId, StepSpec, TaskSpec,
};
use drover_wire::call::StepRequest;

use super::slots;
use crate::engine::Engine;
use crate::store_errors::unreadable;

const DEFAULT_UMASK: u32 = 0o022;
const NAME_BYTES: usize = 255;

impl Engine {
    pub(super) fn step_for_task(
        &mut self,
        caller: Caller,
        reference: &JobRef,
        task: TaskSpec,
        words: Vec<Bytes>,
        environment: &[Bytes],
    ) -> Result<StepRequest, Refusal> {
        let job = self.job_with_tasks(caller, reference)?;
        let position = slots::position(job, task.slot)?;
        self.check_room_for_task(job, position)?;
        let program = words.first().and_then(|word| word.rsplit(|&byte| byte == b'/').next());
        let name = program.unwrap_or(b"attached");
        let spec = StepSpec {
            name: name[..name.len().min(NAME_BYTES)].into(),
            resources: Resources {
                nodes: Some(NodeCount::exactly(1)),
                tasks: Some(1),
                cpus_per_task: Some(1),
                ..Resources::default()
            },
            relative: Some(position as u32),
            overlap: true,
            work_dir: job.spec.work_dir.clone(),
            stdio: stdio(job, task),
            cpu_bind: Some(CpuBind { to: Some(BindTarget::Nothing), verbose: false }),
            submit_host: job.spec.submit_host.clone(),
            task: Some(task),
            ..StepSpec::default()
        };
        let (id, own) = (job.id, job.payload);
        let own = own.map(|own| self.payloads.load(&self.store, own)).transpose();
        let context = own.map_err(unreadable)?.flatten().map_or_else(
            || ProcessContext { umask: DEFAULT_UMASK, ..ProcessContext::default() },
            |own| ProcessContext::clone(&own.context),
        );
        let payload = Payload {
            program: Shared::new(Program::Command(words)),
            context: Shared::new(with_variables(context, environment)),
        };
        Ok(StepRequest { job: id.into(), spec, payload, immediate: false })
    }

    fn check_room_for_task(&self, job: &Job, position: usize) -> Result<(), Refusal> {
        let node = &job.allocation()[position].node;
        if job.run().is_some_and(|run| run.failed_nodes.contains(node)) {
            return Err(RefusalKind::InvalidNodeState
                .because(format!("node {node} has failed; use another of the job's")));
        }
        let tasks = self.cluster.steps_of(job.run_id()).filter(|step| step.spec.task.is_some());
        if tasks.filter(|step| step.nodes().eq([node])).count() >= TASKS_PER_NODE as usize {
            return Err(RefusalKind::StepTooLarge.because(format!(
                "the job has {TASKS_PER_NODE} tasks on {node}, which is the limit; wait for some to end"
            )));
        }
        Ok(())
    }
}

fn with_variables(context: ProcessContext, entries: &[Bytes]) -> ProcessContext {
    let mut variables = Environment::default();
    variables.unpack(&context.environment);
    variables.extend(entries);
    // A launcher that passes a whole environment has no use for a login shell's.
    let is_whole = entries.iter().any(|entry| entry.starts_with(b"HOME="));
    ProcessContext {
        environment: variables.pack(),
        login_environment: context.login_environment && !is_whole,
        ..context
    }
}

fn stdio(job: &Job, task: TaskSpec) -> Stdio {
    let (output, error) = if task.is_relayed {
        (Output::Client { rank: None }, Some(Output::Client { rank: None }))
    } else if job.spec.kind == JobKind::Batch && task.attached_pid.is_none() {
        let file = |pattern: &Bytes| Output::File(as_the_script_has_it(job, pattern));
        (file(&file_pattern::batch_output(job)), job.spec.stderr.as_ref().map(file))
    } else {
        (Output::Null, None)
    };
    Stdio { output, error, append: true, ..Stdio::default() }
}

/// A pattern that names the script's file in any step and on any node.
fn as_the_script_has_it(job: &Job, pattern: &[u8]) -> Bytes {
    let node = job.nodes().next().map_or("", |node| &**node);
    let path = file_pattern::expand(
        pattern,
        job,
        Place { step: StepId::Batch, node, node_id: 0, rank: 0 },
    );
    let escaped =
        |&byte: &u8| matches!(byte, b'%' | b'\\').then_some(b'\\').into_iter().chain([byte]);
    Bytes(path.iter().flat_map(escaped).collect())
}
