//! What a command is told when the store fails.

use drover_model::{Refusal, RefusalKind};
use drover_store::Error;

/// Whether the database, or the lead, is lost for the moment. A write may then have happened.
pub fn is_out_of_reach(error: &Error) -> bool {
    matches!(error, Error::Deposed | Error::Uncertain { .. } | Error::Unreachable { .. })
}

/// Commands wait out an outage, and some must.
fn kind_of(error: &Error) -> RefusalKind {
    if is_out_of_reach(error) { RefusalKind::Unreachable } else { RefusalKind::StoreFailed }
}

pub fn unreadable(error: Error) -> Refusal {
    kind_of(&error).because(format!("the controller cannot read its store: {error}"))
}

pub fn unwritable(error: Error) -> Refusal {
    kind_of(&error).because(format!("the controller cannot write to its store: {error}"))
}
