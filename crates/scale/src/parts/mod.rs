//! The parts of the benchmark, each on a cluster of its own.

pub mod growth;
pub mod history;
pub mod idle;
pub mod queue;
pub mod soak;
pub mod step;
