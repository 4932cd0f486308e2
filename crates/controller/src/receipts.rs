//! The replies to recent requests that changed something, so that a retry has no second effect.

use drover_model::Timestamp;
use drover_store::{Error, Receipt, Store};
use drover_wire::call::{Reply, RequestId};

/// Longer than any command goes on retrying.
const KEPT_SECONDS: u64 = 600;

/// Only those of the turn in hand are in memory.
pub struct Receipts {
    unsaved: Vec<Receipt>,
    last_pruned: Timestamp,
}

impl Receipts {
    /// Whatever the store has is kept for a full term, however long the controller was away.
    pub fn starting_at(now: Timestamp) -> Self {
        Self { unsaved: Vec::new(), last_pruned: now }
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

    pub fn add(&mut self, request: RequestId, uid: u32, reply: &Reply, at: Timestamp) {
        let Ok(reply) = minicbor::to_vec(reply) else { return };
        self.unsaved.push(Receipt { request: request.0, uid, at, reply });
    }

    pub fn unsaved(&self) -> &[Receipt] {
        &self.unsaved
    }

    /// Set when this turn's commit should also drop the receipts from before that time.
    pub fn cutoff(&self, now: Timestamp) -> Option<Timestamp> {
        let is_due =
            now.seconds_since(self.last_pruned) >= KEPT_SECONDS && !self.unsaved.is_empty();
        is_due.then(|| now.minus_seconds(KEPT_SECONDS))
    }

    pub fn saved(&mut self, now: Timestamp) {
        if self.cutoff(now).is_some() {
            self.last_pruned = now;
        }
        self.unsaved.clear();
    }

    pub fn discard_unsaved(&mut self) {
        self.unsaved.clear();
    }
}
