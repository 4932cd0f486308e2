//! Which hosts belong to the cluster: tokens, joining, renewal and revocation.
//!
//! Each change here is a transaction of its own, on disk before it has any effect.

use std::collections::HashMap;

use drover_core::Caller;
use drover_model::{
    Credential, CredentialId, Digest, Identity, Invitation, Member, NodeName, Refusal, RefusalKind,
    Role, Timestamp,
};
use drover_store::Store;
use drover_trust::{Authority, Secret};
use drover_wire::agent::ToAgent;
use drover_wire::call::Reply;
use drover_wire::membership::{Directions, Grant, Join, MembershipRequest, PublicKey, Roster};

use crate::Error;
use crate::engine::Engine;
use crate::signer::Signer;
use crate::store_errors::{is_out_of_reach, unwritable};
use crate::vouching::denied;

/// A request for a certificate.
pub enum Petition {
    Join(Join),
    Renew(Member, PublicKey),
}

pub struct Members {
    signer: Signer,
    /// A name has at most one that is not revoked.
    credentials: HashMap<CredentialId, Credential>,
    /// These two are indexes of the credentials.
    holders: HashMap<NodeName, CredentialId>,
    pub revoked: Vec<CredentialId>,
    invitations: HashMap<Digest, Invitation>,
}

impl Members {
    pub fn read(store: &Store, signer: Signer) -> Result<Self, Error> {
        let invitations = store.invitations()?.into_iter();
        let mut members = Self {
            signer,
            credentials: HashMap::new(),
            holders: HashMap::new(),
            revoked: Vec::new(),
            invitations: invitations.map(|record| (record.digest, record)).collect(),
        };
        store.credentials()?.into_iter().for_each(|record| members.note(record));
        members.signer.keyring.revoke(&members.revoked)?;
        Ok(members)
    }

    fn note(&mut self, record: Credential) {
        let number = record.member.credential;
        if record.revoked.is_some() {
            self.revoked.push(number);
        } else {
            self.holders.insert(record.member.identity.name.clone(), number);
        }
        self.credentials.insert(number, record);
    }

    /// The authority's signature is not enough: the store must know the credential, too.
    pub fn in_good_standing(&self, member: &Member) -> Result<&Credential, Refusal> {
        let record = self.credentials.get(&member.credential);
        record.filter(|record| record.revoked.is_none() && record.member == *member).ok_or_else(
            || denied("this host's credential is revoked or unknown; join again with a new token"),
        )
    }

    fn held_by(&self, name: &NodeName) -> Option<&Credential> {
        self.credentials.get(self.holders.get(name)?).filter(|record| record.revoked.is_none())
    }

    fn open_invitations(&self, now: Timestamp) -> impl Iterator<Item = &Invitation> {
        self.invitations.values().filter(move |record| record.uses_left > 0 && record.expires > now)
    }
}

fn failed(error: drover_trust::Error) -> Refusal {
    RefusalKind::InvalidRequest.because(error.to_string())
}

impl Engine {
    fn members(&self) -> Result<&Members, Refusal> {
        self.members.as_ref().ok_or_else(|| {
            RefusalKind::InvalidRequest.because(
                "a cluster of `drover up` has no other hosts; run `drover controller` for one that has",
            )
        })
    }

    pub fn hear_petition(&mut self, petition: Petition) -> Result<Grant, Refusal> {
        match petition {
            Petition::Join(join) => self.admit(join),
            Petition::Renew(member, key) => {
                let record = self.members()?.in_good_standing(&member)?.clone();
                let grant = self.grant(member, key)?;
                let expires = record.expires.max(grant.expires);
                self.enrol(vec![Credential { expires, ..record }], Vec::new())?;
                Ok(grant)
            }
        }
    }

    fn admit(&mut self, Join { secret, name, key }: Join) -> Result<Grant, Refusal> {
        let members = self.members()?;
        let refuse =
            |fault| Err(denied(format!("the token {fault}; make one with `drover token`")));
        let invitation = match members.invitations.get(&Secret(secret).digest()) {
            None => return refuse("is not one of this cluster's"),
            Some(record) if record.expires <= self.now => return refuse("has expired"),
            Some(record) if record.uses_left == 0 => return refuse("is used up or withdrawn"),
            Some(record) => Invitation { uses_left: record.uses_left - 1, ..record.clone() },
        };
        name.check()?;
        if let Some(holder) = members.held_by(&name) {
            return Err(denied(format!(
                "there is already a {}; choose another --name or, if this host replaces it, first run `drover revoke {name}`",
                holder.member.identity
            )));
        }
        // The host that had the name may still be running them, until its lease is over.
        self.cluster.check_vacant(std::slice::from_ref(&name))?;
        let identity = Identity { role: invitation.role, name };
        let grant = self.grant(Authority::new_member(identity).map_err(failed)?, key)?;
        let member = grant.member.clone();
        let record = Credential { member, joined: self.now, expires: grant.expires, revoked: None };
        self.enrol(vec![record], vec![invitation])?;
        tracing::info!("{} has joined", grant.member.identity);
        Ok(grant)
    }

    fn grant(&self, member: Member, key: PublicKey) -> Result<Grant, Refusal> {
        let seconds = self.cluster.settings().certificate_lifetime;
        self.members()?.signer.authority.grant(member, key, self.now, seconds).map_err(failed)
    }

    fn enrol(
        &mut self,
        credentials: Vec<Credential>,
        invitations: Vec<Invitation>,
    ) -> Result<(), Refusal> {
        self.store.enrol(&credentials, &invitations).map_err(|error| {
            if is_out_of_reach(&error) {
                // It may have been stored, and only the next term will know.
                self.term.end();
            }
            unwritable(error)
        })?;
        if let Some(members) = &mut self.members {
            credentials.into_iter().for_each(|record| members.note(record));
            members.invitations.extend(invitations.into_iter().map(|new| (new.digest, new)));
        }
        Ok(())
    }

    pub fn administer_members(
        &mut self,
        caller: Caller,
        request: MembershipRequest,
    ) -> Result<Reply, Refusal> {
        caller.may_administer("see or change which hosts belong to the cluster")?;
        match request {
            MembershipRequest::Invite { digest, role, seconds, uses } => {
                let expires = self.now.plus_seconds(seconds.into());
                return self.invite(Invitation { digest, role, expires, uses_left: uses });
            }
            MembershipRequest::List => return self.roster(),
            MembershipRequest::WithdrawInvitations => {
                let open = self.members()?.open_invitations(self.now).cloned();
                let closed = open.map(|record| Invitation { uses_left: 0, ..record }).collect();
                self.enrol(Vec::new(), closed)?;
            }
            MembershipRequest::Revoke(names) => self.revoke(&names)?,
            MembershipRequest::Remove(names) => {
                self.cluster.check_vacant(&names)?;
                // A node that `drover up` made in this store never had a credential.
                let members = self.members()?;
                let has_joined = |name: &&NodeName| {
                    self.cluster.node(name).is_none() || members.held_by(name).is_some()
                };
                self.revoke(&names.iter().filter(has_joined).cloned().collect::<Vec<_>>())?;
                self.cluster.remove_nodes(&names)?;
            }
        }
        Ok(Reply::Done)
    }

    fn invite(&mut self, invitation: Invitation) -> Result<Reply, Refusal> {
        if invitation.role == Role::Controller {
            return Err(denied("a host joins as a compute node or a login node"));
        }
        if !self.members()?.invitations.contains_key(&invitation.digest) {
            self.enrol(Vec::new(), vec![invitation])?;
        }
        let Signer { authority, controller, .. } = &self.members()?.signer;
        let mut standbys = self.roll.borrow().endpoints.clone();
        standbys.retain(|other| other != controller);
        Ok(Reply::Invited(Directions {
            host: controller.host.clone(),
            port: controller.port,
            pin: authority.pin(),
            uid: self.identity.uid,
            standbys,
        }))
    }

    fn roster(&self) -> Result<Reply, Refusal> {
        let (members, connected) = (self.members()?, self.agents.links_by_credential());
        let mut records: Vec<_> = members.credentials.values().collect();
        records.sort_by_key(|record| (&record.member.identity.name, record.joined));
        let describe = |record: &Credential| {
            (record.clone(), connected.contains_key(&record.member.credential))
        };
        let mut invitations: Vec<_> = members.open_invitations(self.now).cloned().collect();
        invitations.sort_by_key(|record| record.expires);
        let credentials = records.into_iter().map(describe).collect();
        Ok(Reply::Roster(Roster { credentials, invitations }))
    }

    fn revoke(&mut self, names: &[NodeName]) -> Result<(), Refusal> {
        let mut by_name: HashMap<&NodeName, Vec<&Credential>> = HashMap::new();
        for record in self.members()?.credentials.values() {
            by_name.entry(&record.member.identity.name).or_default().push(record);
        }
        let mut records = Vec::new();
        for name in names {
            name.check()?;
            let held = by_name.get(name).ok_or_else(|| {
                RefusalKind::UnknownNode.because(format!(
                    "no host has joined as {name}; `drover credentials` lists them"
                ))
            })?;
            let unrevoked = held.iter().copied().filter(|record| record.revoked.is_none()).cloned();
            records
                .extend(unrevoked.map(|record| Credential { revoked: Some(self.now), ..record }));
        }
        let numbers: Vec<_> = records.iter().map(|record| record.member.credential).collect();
        self.enrol(records, Vec::new())?;
        self.members()?.signer.keyring.revoke(&numbers).map_err(failed)?;
        let links = self.agents.links_by_credential();
        for &link in numbers.iter().filter_map(|number| links.get(number)) {
            self.drop_agent(link);
        }
        self.agents.tell_all(&ToAgent::Revoked(numbers));
        Ok(())
    }
}
