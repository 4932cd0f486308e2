//! Sharing the server among users.
//!
//! A request gets its turn before its body is read, and a long answer keeps it until it is sent, so
//! the turns also bound the memory in use.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::body::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Problem;

const TURNS: usize = 32;
/// Those who have yet to be identified count as one user.
const TURNS_PER_USER: usize = 4;

pub struct Turns {
    all: Arc<Semaphore>,
    by_user: Mutex<HashMap<Option<u32>, Arc<Semaphore>>>,
}

pub struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

struct Unsent {
    bytes: Vec<u8>,
    _turn: Turn,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Default for Turns {
    fn default() -> Self {
        Self { all: Arc::new(Semaphore::new(TURNS)), by_user: Mutex::default() }
    }
}

impl Turns {
    pub async fn take(&self, uid: Option<u32>) -> Result<Turn, Problem> {
        let own = {
            let mut by_user = self.by_user.lock().unwrap_or_else(PoisonError::into_inner);
            by_user.entry(uid).or_insert_with(|| Arc::new(Semaphore::new(TURNS_PER_USER))).clone()
        };
        let own = own.acquire_owned().await.map_err(Problem::internal)?;
        let all = Arc::clone(&self.all).acquire_owned().await.map_err(Problem::internal)?;
        Ok(Turn { _permits: [own, all] })
    }
}

impl Turn {
    /// The turn lasts as long as the work, even if its request is given up.
    pub async fn work<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<(T, Self), Problem> {
        let thread = tokio::task::spawn_blocking(move || Ok((work()?, self)));
        thread.await.map_err(Problem::internal)?
    }

    pub fn until_sent(self, bytes: Vec<u8>) -> Bytes {
        Bytes::from_owner(Unsent { bytes, _turn: self })
    }
}
