//! Joining a cluster, staying in it, and being put out of it.

use drover_model::{
    Bytes, Credential, Digest, Invitation, Member, NodeName, Refusal, Role, Timestamp,
};
use minicbor::{CborLen, Decode, Encode};

/// The most that a peer with no certificate may send.
pub const JOIN_BYTES: usize = 1024;

/// The one frame that the controller takes from a peer with no certificate. Answered with a
/// [`Verdict`].
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Join {
    #[n(0)]
    pub secret: Bytes,
    #[n(1)]
    pub name: NodeName,
    #[n(2)]
    pub key: PublicKey,
}

/// Ed25519.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct PublicKey(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 32]);

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Verdict {
    #[n(0)]
    Granted(#[n(0)] Grant),
    #[n(1)]
    Refused(#[n(0)] Refusal),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Grant {
    #[n(0)]
    pub member: Member,
    /// X.509, in DER, as is the authority's own.
    #[n(1)]
    pub certificate: Bytes,
    #[n(2)]
    pub authority: Bytes,
    #[n(3)]
    pub issued: Timestamp,
    #[n(4)]
    pub expires: Timestamp,
}

/// For administrators alone.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum MembershipRequest {
    /// Answered with `Invited`.
    #[n(0)]
    Invite {
        #[n(0)]
        digest: Digest,
        #[n(1)]
        role: Role,
        #[n(2)]
        seconds: u32,
        #[n(3)]
        uses: u32,
    },
    /// Answered with `Roster`.
    #[n(1)]
    List,
    /// Revokes the nodes' credentials. Answered with `Done`, as are those below.
    #[n(2)]
    Revoke(#[n(0)] Vec<NodeName>),
    /// Makes every token useless.
    #[n(3)]
    WithdrawInvitations,
    /// Revokes the nodes' credentials and forgets the nodes, which must have no jobs.
    #[n(4)]
    Remove(#[n(0)] Vec<NodeName>),
}

/// What a token needs beside its secret.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Directions {
    #[n(0)]
    pub host: String,
    #[n(1)]
    pub port: u16,
    /// The hash of the authority's certificate.
    #[n(2)]
    pub pin: Digest,
    /// The user who runs the cluster's daemons.
    #[n(3)]
    pub uid: u32,
    /// The other controllers, one of which may lead by the time that the token is used.
    #[n(4)]
    pub standbys: Vec<crate::Endpoint>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Roster {
    /// In name order, each with whether its agent is connected.
    #[n(0)]
    pub credentials: Vec<(Credential, bool)>,
    /// Those that can still be used.
    #[n(1)]
    pub invitations: Vec<Invitation>,
}
