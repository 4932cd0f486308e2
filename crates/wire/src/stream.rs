//! A step's input and output, between its client and its supervisors.
//!
//! The client has one connection, to a door, and daemons relay it down a tree to the step's nodes.
//! Relays keep nothing. Each supervisor numbers its events and holds them until they are
//! acknowledged, and the client holds its input likewise, so when any link breaks the client
//! attaches again and nothing is lost or repeated.

use drover_model::{Bytes, Exit, NodeName, Refusal, StepKey, TerminalSize};
use minicbor::{CborLen, Decode, Encode};

use crate::Address;

/// A supervisor stops reading its tasks' output while this much is unacknowledged.
pub const OUTPUT_WINDOW_BYTES: usize = 1 << 20;
/// A client stops reading its input while any node has not acknowledged this much.
pub const INPUT_WINDOW_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Attach {
    #[n(0)]
    pub step: StepKey,
    /// The nodes that are not yet done.
    #[n(1)]
    pub nodes: Vec<Resume>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Resume {
    #[n(0)]
    pub node_id: u32,
    /// How many of the node's events the client already has.
    #[n(1)]
    pub received: u64,
    /// None for the step's own client.
    #[n(2)]
    pub onlooker: Option<Onlooker>,
}

/// A client beside the step's own. It gets the latest events and those that follow, and nothing is
/// held for it: it misses output while it is slow or away. Its input is merged with the other's,
/// and all else that it sends is disregarded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Onlooker {
    /// None gives its input to every task that reads the client's.
    #[n(0)]
    pub input_rank: Option<u32>,
}

impl Resume {
    /// The first frame for the node's supervisor.
    pub fn opening(self) -> ToStep {
        self.onlooker.map_or(ToStep::Resume { received: self.received }, ToStep::Watch)
    }
}

/// To one node or, with none named, to all.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Down {
    #[n(0)]
    pub node_id: Option<u32>,
    #[n(1)]
    pub message: ToStep,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum ToStep {
    /// The first frame that a supervisor gets on a new connection, which replaces any earlier one.
    /// The last relay makes it from the client's [`Resume`].
    #[n(0)]
    Resume {
        #[n(0)]
        received: u64,
    },
    /// Sent when a quarter of the window has arrived, and after `Done`.
    #[n(1)]
    Acknowledge {
        #[n(0)]
        received: u64,
    },
    /// `offset` counts from the start of the input. What a node already has, it skips.
    #[n(2)]
    Input {
        #[n(0)]
        offset: u64,
        #[n(1)]
        data: Bytes,
    },
    #[n(3)]
    InputEnd,
    #[n(4)]
    Resize(#[n(0)] TerminalSize),
    /// The client is gone for good: drop the output. A door sends it when its client hangs up.
    #[n(5)]
    Detach,
    /// An onlooker's first frame, in place of `Resume`.
    #[n(6)]
    Watch(#[n(0)] Onlooker),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Up {
    #[n(0)]
    Node {
        #[n(0)]
        node_id: u32,
        #[n(1)]
        message: FromStep,
    },
    /// From the door, which then closes the connection.
    #[n(1)]
    Refused(#[n(0)] Refusal),
}

/// A supervisor sends these bare; the last relay adds the node id.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum FromStep {
    /// Events are numbered from 0.
    #[n(0)]
    Event {
        #[n(0)]
        number: u64,
        #[n(1)]
        event: StepEvent,
    },
    /// The tasks have taken this much input, or will never read it. Also sent on each `Resume`.
    #[n(1)]
    InputTaken {
        #[n(0)]
        offset: u64,
    },
    /// From the last relay: the part has ended, and no supervisor holds anything for the client.
    #[n(2)]
    Gone,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum StepEvent {
    /// Whole lines, unless the step is unbuffered, a line is very long, or the task ended mid-line.
    #[n(0)]
    Output {
        #[n(0)]
        rank: u32,
        #[n(1)]
        channel: Channel,
        #[n(2)]
        data: Bytes,
    },
    /// Follows the output that the task wrote before it exited.
    #[n(1)]
    TaskEnded {
        #[n(0)]
        rank: u32,
        #[n(1)]
        exit: Exit,
    },
    /// A line from Drover for the client's stderr.
    #[n(2)]
    Notice(#[n(0)] Bytes),
    /// The last event. The supervisor closes the connection once it is acknowledged.
    #[n(3)]
    Done,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, Decode, CborLen)]
pub enum Channel {
    #[n(0)]
    Stdout,
    #[n(1)]
    Stderr,
}

/// The controller gives this only to the step's nodes, and to doors on behalf of its owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct StepSecret(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 32]);

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Route {
    #[n(0)]
    pub secret: StepSecret,
    /// By node id.
    #[n(1)]
    pub nodes: Vec<NodeRoute>,
    /// The step as its nodes know it, which after a restore is not as its `srun` does.
    #[n(2)]
    pub step: StepKey,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NodeRoute {
    #[n(0)]
    pub node: NodeName,
    /// None while its agent is not connected.
    #[n(1)]
    pub address: Option<Address>,
    #[n(2)]
    pub part: PartState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum PartState {
    /// The order to launch it may still be on its way to the node.
    #[n(0)]
    Running,
    /// Its supervisor may still hold output.
    #[n(1)]
    Ended,
    /// Its node or supervisor died.
    #[n(2)]
    Lost,
}

/// The first frame from one relay to the next, which is the agent of the first target.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Relay {
    #[n(0)]
    pub step: StepKey,
    #[n(1)]
    pub secret: StepSecret,
    #[n(2)]
    pub targets: Vec<Target>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Target {
    #[n(0)]
    pub resume: Resume,
    #[n(1)]
    pub node: NodeName,
    #[n(2)]
    pub address: Address,
    #[n(3)]
    pub part: PartState,
}
