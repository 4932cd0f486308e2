//! This process's connection, between `tm_init` and `tm_finalize`.
//!
//! A fork may copy a lock that another thread holds, so the child never looks at its parent's
//! state: it makes its own.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::connection::Connection;
use crate::failure::{Failure, Result};

struct Process {
    pid: u32,
    connection: Mutex<Option<Arc<Connection>>>,
}

/// Null, or a value that is never freed.
static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

fn slot() -> MutexGuard<'static, Option<Arc<Connection>>> {
    let pid = std::process::id();
    loop {
        let known = PROCESS.load(Ordering::Acquire);
        // SAFETY: see `PROCESS`.
        if let Some(process) = unsafe { known.as_ref() }.filter(|process| process.pid == pid) {
            return process.connection.lock().unwrap_or_else(PoisonError::into_inner);
        }
        let fresh = Box::leak(Box::new(Process { pid, connection: Mutex::new(None) }));
        // If another thread was first, the next look finds its value.
        let _ = PROCESS.compare_exchange(known, fresh, Ordering::AcqRel, Ordering::Acquire);
    }
}

pub fn connection() -> Result<Arc<Connection>> {
    slot().clone().ok_or(Failure::BadInit)
}

pub fn connect() -> Result<Arc<Connection>> {
    let mut slot = slot();
    if slot.is_some() {
        return Err(Failure::BadInit);
    }
    Ok(Arc::clone(slot.insert(Arc::new(Connection::open()?))))
}

pub fn disconnect() -> Result<()> {
    slot().take().ok_or(Failure::BadInit)?.events.close();
    Ok(())
}
