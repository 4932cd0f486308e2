//! Turning what the core wants done into messages for agents.

use std::sync::Arc;

use drover_core::{Effect, NodeCommand};
use drover_dispatch::{order_for, without_covered};
use drover_model::{Job, Mpi, Step, StepKey};
use drover_wire::agent::{Launch, Order, ToAgent};
use drover_wire::wide::{WIDE_STEP_NODES, WideLaunch};

use crate::engine::Engine;

/// The last wide step, whose other nodes come next.
type Packed = Option<(StepKey, WideLaunch)>;

impl Engine {
    /// Every message is ready before the first is sent, so an agent gets its own in one write.
    pub fn carry_out(&mut self, effects: Vec<Effect>) {
        let (mut messages, mut packed) = (Vec::with_capacity(effects.len()), None);
        for effect in without_covered(effects) {
            match effect {
                Effect::Node(node, command) => messages
                    .extend(self.message_for(command, &mut packed).map(|message| (node, message))),
                Effect::Mail { job, event } => {
                    self.mailer.send(self.cluster.settings(), &job, event, self.now)
                }
            }
        }
        messages.into_iter().for_each(|(node, message)| self.agents.send(&node, message));
    }

    fn launch(
        &mut self,
        records: Arc<(Job, Step)>,
        node_id: u32,
        ends_run: bool,
    ) -> Option<Launch> {
        let (job, step) = Arc::unwrap_or_clone(records);
        let payload = match self.payloads.load(&self.store, step.payload) {
            Ok(Some(payload)) => payload,
            missing => {
                if missing.as_ref().is_err_and(crate::store_errors::is_out_of_reach) {
                    // The next term works out every launch again.
                    self.term.end();
                }
                let cause =
                    missing.err().map_or("it is gone".to_owned(), |error| error.to_string());
                tracing::error!(
                    "cannot read the program of step {} from the store: {cause}",
                    step.key
                );
                return None;
            }
        };
        let parts = step.parts.iter().filter(|_| step.spec.mpi != Mpi::None);
        let peers = parts.map(|part| self.agents.address_of(&part.node)).collect();
        let secret = self.step_secret(step.key);
        Some(Launch { job, step, node_id, payload, secret, ends_run, peers })
    }

    fn message_for(&mut self, command: NodeCommand, packed: &mut Packed) -> Option<ToAgent> {
        let mut order = match command {
            NodeCommand::Launch { records, node_id, ends_run }
                if records.1.parts.len() >= WIDE_STEP_NODES =>
            {
                let key = records.1.key;
                if packed.as_ref().is_none_or(|(last, _)| *last != key) {
                    let launch = WideLaunch::pack(&self.launch(records, node_id, ends_run)?)
                        .inspect_err(|error| tracing::error!("cannot launch step {key}: {error}"));
                    *packed = Some((key, launch.ok()?));
                }
                let launch = packed.as_ref()?.1.for_node(node_id);
                return Some(ToAgent::WideLaunch { epoch: self.epoch, launch });
            }
            command => {
                order_for(command, |records, id, ends_run| self.launch(records, id, ends_run))?
            }
        };
        if let Order::EndRun { run, job, .. } = &mut order
            && self.cluster.settings().scripts.epilog.is_some()
        {
            *job = self.find_attempt(*run).ok().map(Box::new);
        }
        Some(ToAgent::Order { epoch: self.epoch, order })
    }
}
