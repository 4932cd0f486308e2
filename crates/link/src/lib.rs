//! What the daemons share: connections, the door for commands and the stdio relay.
//!
//! Everything here runs on a Tokio runtime, which may be single-threaded.

mod connection;
mod door;
mod peer;
mod relay;
mod transport;
mod uplink;

pub use connection::{Connection, Reader, Writer};
pub use door::{Desk, Door, DoorEvent, Replies};
pub use relay::{StepHost, serve_relays};
pub use transport::{Listener, connect};
pub use uplink::{Incoming, Instruction, Uplink};
