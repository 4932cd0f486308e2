//! Turning what the core wants done into orders for agents.

use std::collections::HashMap;
use std::sync::Arc;

use drover_core::{CheckpointCommand, Effect, NodeCommand};
use drover_model::{Job, NodeName, Step};
use drover_wire::agent::{Launch, Order};
use drover_wire::checkpoint::{CheckpointOrder, CheckpointTask};

/// How many signals and notices are kept for an agent that is away. Later ones are dropped.
const UNDELIVERED_ORDERS: usize = 4096;

/// Most of what an agent misses is worked out again when it returns. The rest is kept here.
#[derive(Default)]
pub struct Undelivered(HashMap<NodeName, Vec<Order>>);

impl Undelivered {
    pub fn keep(&mut self, node: &NodeName, order: Order) {
        if matches!(order, Order::Signal { .. } | Order::Notify { .. }) {
            let kept = self.0.entry(node.clone()).or_default();
            kept.extend((kept.len() < UNDELIVERED_ORDERS).then_some(order));
        }
    }

    pub fn take(&mut self, node: &NodeName) -> Vec<Order> {
        self.0.remove(node).unwrap_or_default()
    }
}

/// Forgetting a run forgets its steps.
pub fn without_covered(effects: Vec<Effect>) -> impl Iterator<Item = Effect> {
    let mut effects = effects.into_iter().peekable();
    std::iter::from_fn(move || {
        let effect = effects.next()?;
        let covering = effects.next_if(|next| {
            matches!(
                (&effect, next),
                (Effect::Node(node, NodeCommand::ForgetStep(step)), Effect::Node(same, NodeCommand::ForgetRun(run)))
                    if step.run == *run && same == node
            )
        });
        covering.or(Some(effect))
    })
}

/// `launch` is given the records, the node id and `ends_run`, and adds what the store holds.
pub fn order_for(
    command: NodeCommand,
    launch: impl FnOnce(Arc<(Job, Step)>, u32, bool) -> Option<Launch>,
) -> Option<Order> {
    Some(match command {
        NodeCommand::Launch { records, node_id, ends_run } => {
            Order::Launch(Box::new(launch(records, node_id, ends_run)?))
        }
        NodeCommand::Signal { run, signal, target } => Order::Signal { run, signal, target },
        NodeCommand::Notify { run, text } => Order::Notify { run, text },
        NodeCommand::EndStep { step, why } => Order::EndStep { step, why },
        NodeCommand::EndRun { run, why } => Order::EndRun { run, why, job: None },
        NodeCommand::GrantLease { clock, seconds } => Order::GrantLease { clock, seconds },
        NodeCommand::Checkpoint { run, number, directory, command } => {
            let task = task_of(command);
            Order::Checkpoint(Box::new(CheckpointOrder { run, number, directory, task }))
        }
        NodeCommand::LiftLease => Order::LiftLease,
        NodeCommand::SetSuspended { run, suspended } => Order::SetSuspended { run, suspended },
        NodeCommand::ForgetStep(step) => Order::ForgetStep(step),
        NodeCommand::ForgetRun(run) => Order::ForgetRun(run),
    })
}

fn task_of(command: CheckpointCommand) -> CheckpointTask {
    match command {
        CheckpointCommand::Freeze(job) => CheckpointTask::Freeze(job),
        CheckpointCommand::Dump => CheckpointTask::Dump,
        CheckpointCommand::Flush => CheckpointTask::Flush,
        CheckpointCommand::Seal(image) => CheckpointTask::Seal {
            nodes: image.allocation.len() as u32,
            // Writing to memory cannot fail.
            record: minicbor::to_vec(&image).unwrap_or_default().into(),
        },
        CheckpointCommand::Continue => CheckpointTask::Continue,
        CheckpointCommand::Prune { keep } => CheckpointTask::Prune { keep },
        CheckpointCommand::Restore { job, saved, others_outputs } => {
            CheckpointTask::Restore { job, saved, others_outputs }
        }
        CheckpointCommand::Resume => CheckpointTask::Resume,
        CheckpointCommand::Signal { signal, steps } => CheckpointTask::Signal { signal, steps },
    }
}
