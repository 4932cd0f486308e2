//! The replies to recent requests that changed something, so that a retry has no second effect.

use std::collections::HashMap;

use drover_model::Timestamp;
use drover_store::Receipt;
use drover_wire::call::{Reply, RequestId};

/// Longer than any command goes on retrying.
const KEPT_SECONDS: u64 = 600;

pub struct Receipts {
    replies: HashMap<(RequestId, u32), (Timestamp, Vec<u8>)>,
    unsaved: Vec<Receipt>,
    last_pruned: Timestamp,
}

impl Receipts {
    /// Whatever the store has is kept for a full term, however long the controller was away.
    pub fn restore(stored: Vec<Receipt>, now: Timestamp) -> Self {
        let replies = stored.into_iter().map(|receipt| {
            ((RequestId(receipt.request), receipt.uid), (receipt.at, receipt.reply))
        });
        Self { replies: replies.collect(), unsaved: Vec::new(), last_pruned: now }
    }

    pub fn find(&self, request: RequestId, uid: u32) -> Option<Reply> {
        minicbor::decode(&self.replies.get(&(request, uid))?.1).ok()
    }

    pub fn add(&mut self, request: RequestId, uid: u32, reply: &Reply, at: Timestamp) {
        let Ok(reply) = minicbor::to_vec(reply) else { return };
        self.replies.insert((request, uid), (at, reply.clone()));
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
        if let Some(cutoff) = self.cutoff(now) {
            self.replies.retain(|_, (at, _)| *at >= cutoff);
            self.last_pruned = now;
        }
        self.unsaved.clear();
    }

    pub fn discard_unsaved(&mut self) {
        for receipt in self.unsaved.drain(..) {
            self.replies.remove(&(RequestId(receipt.request), receipt.uid));
        }
    }
}
