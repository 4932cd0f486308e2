//! A cluster of hosts: its daemons, joining it, and the commands that say who belongs.

mod daemons;
mod health;
mod join;
mod layout;
mod members;

pub use daemons::{agent, controller};
pub use health::findings;
pub use join::{JoinOptions, join};
pub use layout::Site;
pub use members::{Nodes, RevokeOptions, TokenOptions, credentials, invite, remove, revoke, token};
