//! A cluster under faults, in one thread and on a virtual clock.
//!
//! The core, the dispatch of orders and reports, and the agents' reconciliation are the product's
//! own. Whatever does I/O is modelled here. A seed decides everything, so it replays exactly.

mod agent;
mod agent_turn;
mod calls;
mod controller;
mod dice;
mod drain;
mod faults;
mod invariants;
mod machine;
mod mix;
mod network;
mod sandbox;
mod store;
mod tally;
#[cfg(test)]
mod tests;
mod trace;
mod witness;
mod workload;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use tally::{Mechanism, Tally};
pub use trace::Tracer;

pub struct Verdict {
    /// The first invariant that was broken, or the message of a panic in the product.
    pub failure: Option<String>,
    pub tally: Tally,
    pub steps: u64,
}

pub fn simulate(seed: u64, trace: Option<Tracer>) -> Verdict {
    let mut world = world::World::new(seed, trace);
    let failure = catch_unwind(AssertUnwindSafe(|| world.run())).err().map(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
        text.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    });
    Verdict { failure, tally: world.tally, steps: world.steps }
}
