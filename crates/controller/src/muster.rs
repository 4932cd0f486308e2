//! The moment after a takeover, in which commands wait for the nodes to come back.
//!
//! They would otherwise find every node silent: `sinfo` would say so, `srun` would queue, and
//! `srun --immediate` would fail.

use std::time::{Duration, Instant};

use drover_wire::agent::FromAgent;

use crate::engine::Engine;
use crate::inbox::Input;

/// A node that is dead holds commands up for this long.
const MUSTER_TIME: Duration = Duration::from_millis(500);

pub struct Muster {
    ends: Instant,
    held: Vec<Input>,
}

impl Muster {
    pub fn starting_now() -> Self {
        Self { ends: Instant::now() + MUSTER_TIME, held: Vec::new() }
    }

    pub fn time_left(&self) -> Duration {
        self.ends.saturating_duration_since(Instant::now())
    }
}

fn is_from_command(input: &Input) -> bool {
    matches!(
        input,
        Input::Door(_) | Input::Agent(_, FromAgent::Call { .. } | FromAgent::HungUp { .. })
    )
}

impl Engine {
    /// Whether commands are waiting for no reason any more.
    pub fn muster_is_over(&self) -> bool {
        self.muster.as_ref().is_some_and(|muster| {
            muster.time_left().is_zero()
                || self
                    .cluster
                    .node_statuses()
                    .all(|status| status.responding || status.node.outage.is_some())
        })
    }

    /// The inputs to act on in this turn.
    pub fn past_muster(&mut self, mut inputs: Vec<Input>) -> Vec<Input> {
        let is_over = self.muster_is_over();
        if let Some(mut over) = self.muster.take_if(|_| is_over) {
            over.held.append(&mut inputs);
            return over.held;
        }
        if let Some(muster) = &mut self.muster {
            muster.held.extend(inputs.extract_if(.., |input| is_from_command(input)));
        }
        inputs
    }
}
