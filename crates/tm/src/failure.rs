//! TM's error numbers, and the boundary that turns anything else into one.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

use drover_client::Error;
use drover_model::RefusalKind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    System = 17000,
    NotConnected = 17002,
    NotImplemented = 17004,
    /// Also for an argument that cannot be used.
    BadEnvironment = 17005,
    NotFound = 17006,
    BadInit = 17007,
    Session = 17008,
    User = 17009,
    Owner = 17010,
    NoProcess = 17011,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use RefusalKind::*;
        match error {
            Error::NotRunning { .. } | Error::Unreachable { .. } => Self::NotConnected,
            Error::NoCluster(_) => Self::BadEnvironment,
            Error::Refused(refusal) => match refusal.kind {
                UnknownJob | UnknownStep | UnknownNode | JobFinished | JobNotRunning => {
                    Self::NotFound
                }
                PermissionDenied => Self::User,
                InvalidRequest => Self::BadEnvironment,
                _ => Self::System,
            },
            _ => Self::System,
        }
    }
}

pub fn number(outcome: Result<()>) -> c_int {
    outcome.err().map_or(0, |failure| failure as c_int)
}

/// The body of every exported function.
pub fn guarded(call: impl FnOnce() -> Result<()>) -> c_int {
    static IS_SILENCED: AtomicBool = AtomicBool::new(false);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        // The hook is that of our own copy of the standard library, even in a Rust program.
        if !IS_SILENCED.swap(true, Ordering::Relaxed) {
            panic::set_hook(Box::new(|_| {}));
        }
        call()
    }));
    number(outcome.unwrap_or(Err(Failure::System)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_is_an_error_number() {
        assert_eq!(super::guarded(|| panic!("a fault of ours")), 17000);
    }
}
