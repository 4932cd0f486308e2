//! The hosts that belong to a cluster, and the invitations by which they join it.

use std::fmt;

use minicbor::{CborLen, Decode, Encode};

use crate::limits::HOST_NAME_BYTES;
use crate::{Digest, Escaped, NodeName, Refusal, RefusalKind, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, Decode, CborLen)]
pub enum Role {
    #[n(0)]
    Controller,
    #[n(1)]
    Compute,
    /// Passes on its users' commands, and runs no job.
    #[n(2)]
    Login,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Controller, Self::Compute, Self::Login];

    pub fn word(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Compute => "compute",
            Self::Login => "login",
        }
    }
}

/// Whom a certificate speaks for.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Encode, Decode, CborLen)]
pub struct Identity {
    #[n(0)]
    pub role: Role,
    #[n(1)]
    pub name: NodeName,
}

impl Identity {
    pub fn controller() -> Self {
        Self { role: Role::Controller, name: Role::Controller.word().into() }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.role {
            Role::Controller => f.write_str("the controller"),
            role => write!(f, "{} node {}", role.word(), Escaped(self.name.as_bytes())),
        }
    }
}

/// One joining of one host. Every certificate that it renews carries the same number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct CredentialId(#[n(0)] pub u64);

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Member {
    #[n(0)]
    pub identity: Identity,
    #[n(1)]
    pub credential: CredentialId,
}

/// What the controller remembers of a member.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Credential {
    #[n(0)]
    pub member: Member,
    #[n(1)]
    pub joined: Timestamp,
    /// Of its longest-lived certificate.
    #[n(2)]
    pub expires: Timestamp,
    #[n(3)]
    pub revoked: Option<Timestamp>,
}

/// What the controller remembers of a join token.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Invitation {
    /// Of the token's secret, which only the token holds.
    #[n(0)]
    pub digest: Digest,
    #[n(1)]
    pub role: Role,
    #[n(2)]
    pub expires: Timestamp,
    #[n(3)]
    pub uses_left: u32,
}

impl NodeName {
    /// Whether hostlists, paths and certificates can all carry it.
    pub fn check(&self) -> Result<(), Refusal> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let fits = (1..=HOST_NAME_BYTES).contains(&self.len());
        if fits && !self.starts_with(['-', '.']) && self.bytes().all(is_plain) {
            return Ok(());
        }
        Err(RefusalKind::InvalidRequest.because(format!(
            "{} cannot name a node; use letters, digits, '-', '_' and '.'",
            Escaped(self.as_bytes())
        )))
    }
}
