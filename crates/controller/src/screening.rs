//! What an agent on another host may say. Its certificate decides who it is, and nothing that it
//! sends can speak for another node or swell the records that every command reads.

use drover_link::Peer;
use drover_model::limits::{HOST_NAME_BYTES, LABEL_BYTES, SPEC_BYTES};
use drover_model::{Refusal, RefusalKind, Role};
use drover_wire::agent::{FromAgent, Hello};
use drover_wire::{Address, Endpoint};

/// The node chooses only the port of the address that other daemons are given.
pub fn hello(hello: &mut Hello, peer: &Peer, controller: &Endpoint) -> Result<(), Refusal> {
    let identity = &peer.member.identity;
    let refuse =
        |fault| Err(RefusalKind::PermissionDenied.because(format!("{identity} may not {fault}")));
    if identity.role != Role::Compute || identity.name != hello.node {
        return refuse("offer that node for jobs");
    }
    let Address::Tcp(Endpoint { port, .. }) = hello.address else {
        return refuse("be reached through a Unix socket");
    };
    let facts = &hello.facts;
    let texts = [&facts.host, &facts.architecture, &facts.kernel, &facts.version, &facts.proctrack];
    let is_plain =
        |text: &&String| text.len() <= HOST_NAME_BYTES && !text.contains(char::is_control);
    if !texts.iter().all(is_plain) || minicbor::len(facts) > 16 * LABEL_BYTES {
        return refuse("describe itself with control characters, or at such length");
    }
    // An agent on the controller's own host is reached as the controller is.
    let host = match peer.address.is_loopback() && !controller.is_loopback() {
        true => controller.host.clone(),
        false => peer.address.to_string(),
    };
    hello.address = Address::Tcp(Endpoint { host, port, peer: identity.clone() });
    Ok(())
}

pub fn allows(message: &FromAgent, peer: &Peer) -> bool {
    match message {
        FromAgent::Call { .. } | FromAgent::HungUp { .. } => true,
        _ if peer.member.identity.role != Role::Compute => false,
        FromAgent::Report(report) => minicbor::len(report) <= SPEC_BYTES,
        _ => true,
    }
}
