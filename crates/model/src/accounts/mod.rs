//! Accounts, users' associations with them, QOS, and the limits and priorities that they give.

mod change;
mod limit;
mod priority;
mod qos;
mod reached;
mod tree;
mod usage;

pub use change::*;
pub use limit::*;
pub use priority::*;
pub use qos::*;
pub use reached::*;
pub use tree::*;
pub use usage::*;
