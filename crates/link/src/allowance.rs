//! How much of a daemon's memory one user's messages may fill, over all of their connections.
//!
//! A large frame is counted whole from its header on, so every frame that has begun can finish.
//! Whoever fills their allowance delays nobody else.

use std::sync::Arc;

use drover_model::limits::FRAME_BYTES;
use drover_wire::frame::FrameBuffer;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const BYTES_PER_USER: usize = 2 * FRAME_BYTES;
/// A message up to this size is not counted: it costs less than its socket does.
const SMALL_BYTES: usize = 16 << 10;

/// One connection's claim on its user's allowance.
pub(crate) struct Allowance {
    bytes: Arc<Semaphore>,
    held: Option<OwnedSemaphorePermit>,
}

fn counted(bytes: usize) -> u32 {
    if bytes > SMALL_BYTES { bytes.min(FRAME_BYTES) as u32 } else { 0 }
}

impl Allowance {
    pub fn for_new_user() -> Self {
        Self { bytes: Arc::new(Semaphore::new(BYTES_PER_USER)), held: None }
    }

    /// For another connection of the same user.
    pub fn share(&self) -> Self {
        Self { bytes: Arc::clone(&self.bytes), held: None }
    }

    /// Waits for room for the frame that is arriving, and gives up that of the last. Safe to cancel.
    pub async fn cover(&mut self, frames: &mut FrameBuffer) {
        let wanted = counted(frames.announced().unwrap_or(0));
        if self.held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits) != wanted as usize {
            self.held = None;
            frames.shrink();
            self.held = Arc::clone(&self.bytes).acquire_many_owned(wanted).await.ok();
        }
    }

    /// Room for a message that is already in memory, and so cannot wait for it.
    pub fn try_cover(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.bytes).try_acquire_many_owned(counted(bytes)).ok()
    }
}
