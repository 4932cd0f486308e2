//! Where agents connect, and hosts ask for certificates.

use std::sync::Arc;

use drover_link::{Arrival, Connection, Listener, Peer, Writer};
use drover_model::{RefusalKind, Role};
use drover_wire::Address;
use drover_wire::agent::{FromAgent, ToAgent};
use drover_wire::call::Reply;
use drover_wire::frame::FrameError;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::agents::LinkId;
use crate::inbox::{Inbox, Input};
use crate::members::Petition;
use crate::screening;

pub async fn serve(listener: Listener, inputs: &Arc<Inbox>, connections: &mut JoinSet<()>) {
    for link in (1..).map(LinkId) {
        let arrival = listener.next_arrival().await;
        let (own, inputs) = (listener.address().clone(), inputs.clone());
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let result = match arrival {
                Arrival::Joiner(join, writer) => {
                    petition(Petition::Join(join), writer, &inputs).await
                }
                Arrival::Daemon(connection) => {
                    let result = serve_agent(connection, link, &own, &inputs).await;
                    inputs.send(Input::AgentGone(link));
                    result
                }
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
    inputs: &Inbox,
) -> Result<(), FrameError> {
    let (reply, verdict) = oneshot::channel();
    inputs.send(Input::Petition(petition, reply));
    writer.send(&verdict.await.map_err(|_| FrameError::Closed)?).await
}

/// The connection lasts until the agent closes it or the engine drops its sender.
async fn serve_agent(
    Connection { mut reader, mut writer }: Connection,
    link: LinkId,
    own: &Address,
    inputs: &Inbox,
) -> Result<(), FrameError> {
    let opening = match reader.opening().await {
        Ok(opening) => opening,
        Err(error) => {
            // Any frame tells a peer of another version what ours is.
            let _ = writer.send(&()).await;
            return Err(error);
        }
    };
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
        (FromAgent::Login, Some(member)) if member.identity.role == Role::Login => {
            Input::LoginHello { link, member, outgoing }
        }
        (FromAgent::Renew(key), Some(member)) => {
            return petition(Petition::Renew(member, key), writer, inputs).await;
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
