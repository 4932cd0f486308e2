//! The field tables: what Slurm's commands say about jobs, steps, nodes, partitions and accounts.
//!
//! Only Slurm's own states and reason codes are printed, because tools parse them. A field for
//! something that Drover lacks has the value that Slurm prints on a cluster without it.

pub mod account;
pub mod account_json;
pub mod gres;
pub mod job;
pub mod job_facts;
mod job_json;
pub mod node;
pub mod node_state;
pub mod partition;
pub mod reservation;
pub mod runs;
pub mod state;
pub mod step;
pub mod traffic;
mod tres;
pub mod usage;
