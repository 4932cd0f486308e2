//! Ids, specifications and records shared by every part of Drover. No I/O.
//!
//! These types are stored and sent as CBOR with numbered fields. To stay readable across versions,
//! never change or reuse a number, and make a new field an `Option` or mark it `#[cbor(default)]`.

mod bytes;
mod checkpoint;
mod dependency;
pub mod environment;
mod exit;
pub mod file_pattern;
mod filter;
mod gpu;
mod gpu_request;
pub mod hostlist;
mod id;
mod index_set;
mod job;
mod job_spec;
mod licence;
pub mod limits;
mod membership;
mod network;
mod network_request;
mod node;
mod payload;
mod refusal;
mod reservation;
mod resources;
mod settings;
mod shared;
pub mod site;
mod step;
mod step_spec;
mod switch_tree;
mod time;
mod traffic;
pub mod units;
mod update;

pub use bytes::*;
pub use checkpoint::*;
pub use dependency::*;
pub use exit::*;
pub use filter::*;
pub use gpu::*;
pub use gpu_request::*;
pub use id::*;
pub use index_set::*;
pub use job::*;
pub use job_spec::*;
pub use licence::*;
pub use membership::*;
pub use network::*;
pub use network_request::*;
pub use node::*;
pub use payload::*;
pub use refusal::*;
pub use reservation::*;
pub use resources::*;
pub use settings::*;
pub use shared::*;
pub use step::*;
pub use step_spec::*;
pub use switch_tree::*;
pub use time::*;
pub use traffic::*;
pub use update::*;
