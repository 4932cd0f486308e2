//! What the daemons share: connections, the door for commands and the stdio relay.
//!
//! Everything here runs on a Tokio runtime, which may be single-threaded.

mod acquaintance;
mod allowance;
mod connection;
mod door;
mod enrolment;
mod lobby;
mod login;
mod lookout;
mod peer;
mod relay;
mod tls;
mod transport;
mod unix;
mod uplink;

pub use acquaintance::Controllers;
pub use connection::{Connection, Peer, Reader, Writer};
pub use door::{Desk, Door, DoorEvent, Replies};
pub use enrolment::{EnrolmentError, join};
pub use login::serve_login;
pub use relay::{StepHost, serve_relays};
pub use tls::dial;
pub use transport::{Arrival, Listener, connect, use_keyring};
pub use uplink::{Incoming, Instruction, Uplink};
