//! Where agents connect, and hosts ask for certificates. Only the leader gets beyond saying
//! whether it is.

use std::sync::Arc;

use drover_link::{Arrival, Connection, Listener, Peer, Writer};
use drover_model::{RefusalKind, Role};
use drover_wire::Address;
use drover_wire::agent::{FromAgent, ToAgent};
use drover_wire::call::Reply;
use drover_wire::frame::FrameError;
use drover_wire::lead::Standing;
use drover_wire::membership::Verdict;
use tokio::sync::{mpsc, oneshot};

use crate::agents::LinkId;
use crate::inbox::{Inbox, Input};
use crate::members::Petition;
use crate::office::{Lead, Office, Visit};
use crate::screening;

pub async fn serve(listener: Listener, office: Arc<Office>) {
    for link in (1..).map(LinkId) {
        let arrival = listener.next_arrival().await;
        let (own, office) = (listener.address().clone(), Arc::clone(&office));
        tokio::spawn(async move {
            let result = match arrival {
                Arrival::Joiner(join, writer) => {
                    petition(Petition::Join(join), writer, &office).await
                }
                Arrival::Daemon(connection) => receive(connection, link, &own, &office).await,
            };
            if let Some(error) = result.err().filter(|error| !error.is_transient()) {
                tracing::warn!("an agent's connection failed: {error}");
            }
        });
    }
}

async fn petition(
    petition: Petition,
    mut writer: Writer,
    office: &Office,
) -> Result<(), FrameError> {
    let mut verdict = None;
    if let Some(lead) = office.lead() {
        let ((reply, answer), mut is_cut) = (oneshot::channel(), lead.is_cut.subscribe());
        lead.inbox.send(Input::Petition(petition, reply));
        tokio::select! {
            biased;
            answer = answer => verdict = answer.ok(),
            _ = is_cut.wait_for(|&is_cut| is_cut) => {}
        }
    }
    writer.send(&verdict.unwrap_or_else(|| Verdict::Refused(office.refusal()))).await
}

async fn receive(
    mut connection: Connection,
    link: LinkId,
    own: &Address,
    office: &Office,
) -> Result<(), FrameError> {
    let mut opening = match connection.reader.opening().await {
        Ok(opening) => opening,
        Err(error) => {
            // Any frame tells a peer of another version what ours is.
            let _ = connection.writer.send(&()).await;
            return Err(error);
        }
    };
    let member = connection.reader.peer().map(|peer| peer.member.clone());
    let host = member.as_ref().filter(|member| member.identity.role != Role::Controller);
    let visit = host.map(|host| office.admit(host.credential, link.0).ok_or(FrameError::Closed));
    let visit = visit.transpose()?;
    let mut lead = office.lead();
    if let FromAgent::Seek { is_adrift } = opening {
        visit.iter().for_each(|visit| visit.count(is_adrift));
        (opening, lead) = keep_posted(&mut connection, visit.as_ref(), office).await?;
    }
    let lead = match (&opening, member, lead) {
        (FromAgent::Renew(key), Some(member), _) => {
            return petition(Petition::Renew(member, *key), connection.writer, office).await;
        }
        (_, _, Some(lead)) => lead,
        (_, _, None) => return connection.writer.send(&ToAgent::Rejected(office.refusal())).await,
    };
    visit.iter().for_each(|visit| visit.count(true));
    let mut is_cut = lead.is_cut.subscribe();
    let result = tokio::select! {
        result = serve_agent(connection, opening, link, own, &lead.inbox) => result,
        _ = is_cut.wait_for(|&is_cut| is_cut) => Ok(()),
    };
    lead.inbox.send(Input::AgentGone(link));
    result
}

/// Says where this controller stands until the agent greets it, and returns that greeting with the
/// lead that the agent was told of.
async fn keep_posted(
    Connection { reader, writer }: &mut Connection,
    visit: Option<&Visit<'_>>,
    office: &Office,
) -> Result<(FromAgent, Option<Arc<Lead>>), FrameError> {
    let (mut post, mut told) = (office.post.subscribe(), None);
    post.mark_changed();
    loop {
        tokio::select! {
            biased;
            _ = post.changed() => {
                if told.is_some() {
                    return Err(FrameError::Closed);
                }
                told = office.lead();
                let standing = match &told {
                    Some(lead) => Standing::Leads { epoch: lead.term.epoch },
                    None => Standing::Waits { why: office.refusal().detail },
                };
                writer.queue(&ToAgent::Controllers(office.roll.borrow().endpoints.clone()))?;
                writer.send(&ToAgent::Standing(standing)).await?;
            }
            message = reader.next() => match message? {
                FromAgent::Seek { is_adrift } => visit.iter().for_each(|visit| visit.count(is_adrift)),
                greeting => return Ok((greeting, told)),
            },
        }
    }
}

/// The connection lasts until the agent closes it or the engine drops its sender.
async fn serve_agent(
    Connection { mut reader, mut writer }: Connection,
    opening: FromAgent,
    link: LinkId,
    own: &Address,
    inputs: &Inbox,
) -> Result<(), FrameError> {
    let peer = reader.peer().cloned();
    let member = peer.as_ref().map(|peer| peer.member.clone());
    let (outgoing, messages) = mpsc::unbounded_channel();
    inputs.send(match (opening, member) {
        (FromAgent::Hello(mut hello), member) => {
            if let (Some(peer), Address::Tcp(controller)) = (&peer, own)
                && let Err(refusal) = screening::hello(&mut hello, peer, controller)
            {
                return writer.send(&ToAgent::Rejected(refusal)).await;
            }
            Input::AgentHello { link, hello, member, outgoing }
        }
        (FromAgent::Login, Some(member)) if member.identity.role != Role::Compute => {
            Input::LoginHello { link, member, outgoing }
        }
        _ => return Err(FrameError::NotDrover),
    });
    let reading = async {
        loop {
            let message = reader.next().await?;
            let is_overstepping = |peer: &&Peer| !screening::allows(&message, peer);
            if let Some(peer) = peer.as_ref().filter(is_overstepping) {
                tracing::warn!("{} sent what it may not, and was cut off", peer.member.identity);
                return Ok(());
            }
            inputs.send(Input::Agent(link, message));
        }
    };
    tokio::select! {
        result = reading => result,
        result = writer.send_all_or(messages, |message: Box<_>, error| Ok(refuse_oversized(*message, error)?.map(Box::new))) => result,
    }
}

/// The answer to one user's call must not cost a whole host its connection.
fn refuse_oversized(message: ToAgent, error: FrameError) -> Result<Option<ToAgent>, FrameError> {
    let ToAgent::Reply { session, last, .. } = message else { return Err(error) };
    let refusal = RefusalKind::InvalidRequest.because(format!("{error}; ask about fewer jobs"));
    Ok(Some(ToAgent::Reply { session, reply: Reply::Refused(refusal), last }))
}
