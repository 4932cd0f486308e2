//! What the core asks its caller to store and to do.

use std::sync::Arc;

use drover_model::{
    Bytes, Checkpoints, Event, Image, Job, JobId, MailEvent, Node, NodeName, Outcome, RunId,
    SignalTarget, Step, StepId, StepKey,
};

#[derive(Debug, Default)]
pub struct Outbox {
    /// Each changed attempt, oldest state first if one occurs twice.
    pub jobs: Vec<Job>,
    pub steps: Vec<Step>,
    pub nodes: Vec<Node>,
    pub removed_nodes: Vec<NodeName>,
    pub checkpoints: Vec<Checkpoints>,
    pub removed_checkpoints: Vec<JobId>,
    /// Each changed one by name, with no record if it is gone.
    pub reservations: Vec<(String, Option<drover_model::Reservation>)>,
    pub events: Vec<Event>,
    /// All of them, if any has changed.
    pub accounts: Option<drover_model::Accounts>,
    /// One with nothing spent is to be removed.
    pub charges: Vec<drover_model::Charged>,
    /// Jobs and arrays that can never run again, so that their payloads can go.
    pub forgotten: Vec<JobId>,
    pub effects: Vec<Effect>,
    /// A step of any job may have been waiting for one.
    pub frees_windows: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    Node(NodeName, NodeCommand),
    Mail { job: Box<Job>, event: MailEvent },
}

/// Each is safe to repeat. All but `Signal` and `Notify` are worked out again when a node
/// reconnects, so they may be dropped while it is away.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NodeCommand {
    /// The nodes of a step share one copy of its records.
    Launch {
        records: Arc<(Job, Step)>,
        node_id: u32,
        ends_run: bool,
    },
    Signal {
        run: RunId,
        signal: u8,
        target: SignalTarget,
    },
    Notify {
        run: RunId,
        text: Bytes,
    },
    EndStep {
        step: StepKey,
        why: Outcome,
    },
    EndRun {
        run: RunId,
        why: Outcome,
    },
    SetSuspended {
        run: RunId,
        suspended: bool,
    },
    ForgetStep(StepKey),
    ForgetRun(RunId),
    GrantLease {
        clock: u64,
        seconds: u32,
    },
    LiftLease,
    Checkpoint {
        run: RunId,
        number: u32,
        directory: Bytes,
        command: CheckpointCommand,
    },
}

/// `drover_wire::checkpoint` says what each asks of the node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CheckpointCommand {
    Freeze(Box<Job>),
    Dump,
    Flush,
    Seal(Box<Image>),
    Continue,
    Prune { keep: Vec<u32> },
    Restore { job: Box<Job>, saved: RunId, others_outputs: Vec<Bytes> },
    Resume,
    Signal { signal: u8, steps: Vec<StepId> },
}

impl Outbox {
    pub fn append(&mut self, mut later: Self) {
        self.jobs.append(&mut later.jobs);
        self.steps.append(&mut later.steps);
        self.nodes.append(&mut later.nodes);
        self.removed_nodes.append(&mut later.removed_nodes);
        self.checkpoints.append(&mut later.checkpoints);
        self.removed_checkpoints.append(&mut later.removed_checkpoints);
        self.reservations.append(&mut later.reservations);
        self.events.append(&mut later.events);
        self.accounts = later.accounts.or(self.accounts.take());
        self.charges.append(&mut later.charges);
        self.forgotten.append(&mut later.forgotten);
        self.effects.append(&mut later.effects);
        self.frees_windows |= later.frees_windows;
    }

    /// What this turn has ordered so far was meant for the node's last connection, and perhaps for
    /// its last boot. All that is worked out again is withdrawn.
    pub(crate) fn withdraw_orders(&mut self, node: &NodeName) {
        self.effects.retain(|effect| match effect {
            Effect::Node(_, NodeCommand::Signal { .. } | NodeCommand::Notify { .. }) => true,
            Effect::Node(own, _) => own != node,
            Effect::Mail { .. } => true,
        });
    }

    pub(crate) fn command(&mut self, node: &NodeName, command: NodeCommand) {
        self.effects.push(Effect::Node(node.clone(), command));
    }
}
