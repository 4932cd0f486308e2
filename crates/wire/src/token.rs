//! The tokens with which users prove themselves to the REST API.

use minicbor::{CborLen, Decode, Encode};

/// A `uid` of none is the caller's own.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum TokenRequest {
    /// Answered with `Token`.
    #[n(0)]
    Issue {
        #[n(0)]
        uid: Option<u32>,
        #[n(1)]
        seconds: u64,
    },
    /// Ends every token that the user has been given so far. Answered with `Done`.
    #[n(1)]
    Revoke {
        #[n(0)]
        uid: Option<u32>,
    },
    /// Answered with `Bearer`.
    #[n(2)]
    Check(#[n(0)] String),
}
