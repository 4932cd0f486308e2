//! The replies to recent requests that changed something, so that a retry has no second effect.

use std::time::Instant;

use drover_dispatch::Retention;
use drover_model::Timestamp;
use drover_store::{Error, Receipt, Store};
use drover_wire::call::{Reply, RequestId};

/// Only those of the turn in hand are in memory.
pub struct Receipts {
    unsaved: Vec<Receipt>,
    retention: Retention,
    /// Set when this turn's commit should also drop the receipts from before that time.
    pub cutoff: Option<Timestamp>,
}

impl Receipts {
    pub fn starting_at(now: Timestamp) -> Self {
        Self {
            unsaved: Vec::new(),
            retention: Retention::starting_at(now, Instant::now()),
            cutoff: None,
        }
    }

    pub fn find(
        &self,
        store: &Store,
        request: RequestId,
        uid: u32,
    ) -> Result<Option<Reply>, Error> {
        match self.unsaved.iter().find(|own| (own.request, own.uid) == (request.0, uid)) {
            Some(receipt) => Ok(Some(minicbor::decode(&receipt.reply)?)),
            None => store.receipt(request.0, uid),
        }
    }

    pub fn add(&mut self, request: RequestId, uid: u32, reply: &Reply, now: Timestamp) {
        let Ok(reply) = minicbor::to_vec(reply) else { return };
        self.cutoff = self.retention.cutoff(now, Instant::now()).or(self.cutoff);
        let at = self.retention.stamp(now);
        self.unsaved.push(Receipt { request: request.0, uid, at, reply });
    }

    pub fn unsaved(&self) -> &[Receipt] {
        &self.unsaved
    }

    /// The turn is over, whether or not it was stored.
    pub fn clear(&mut self) {
        self.unsaved.clear();
        self.cutoff = None;
    }
}
