//! The controller's sockets and signals.

use std::sync::mpsc::{self, Sender};

use drover_link::{Connection, Desk, Door, DoorEvent, Listener};
use drover_store::Store;
use drover_wire::agent::FromAgent;
use drover_wire::frame::FrameError;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::agents::LinkId;
use crate::engine::{Engine, Input};
use crate::{Config, Error, mail};

const FAREWELL_TIME: std::time::Duration = std::time::Duration::from_secs(3);

pub async fn serve(config: Config) -> Result<(), Error> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let store = Store::open(&config.state_dir.join("drover.db"))?;
    let engine = Engine::start(store, config.settings, mail::start())?;
    let (listener, door) = (Listener::bind(&config.listen)?, Door::bind(&config.door)?);
    let (inputs, inbox) = mpsc::channel();
    let mut engine = tokio::task::spawn_blocking(move || engine.run(&inbox));
    let mut connections = JoinSet::new();
    tokio::select! {
        () = door.serve(LocalDesk(inputs.clone())) => {}
        () = accept_agents(listener, &inputs, &mut connections) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        stopped = &mut engine => return stopped.map_err(std::io::Error::from)?,
    }
    let _ = inputs.send(Input::Stop);
    let stopped = engine.await.map_err(std::io::Error::from)?;
    // The last orders lift the nodes' leases, and must get out.
    let _ = tokio::time::timeout(FAREWELL_TIME, connections.join_all()).await;
    stopped
}

struct LocalDesk(Sender<Input>);

impl Desk for LocalDesk {
    fn deliver(&self, event: DoorEvent) {
        let _ = self.0.send(Input::Door(event));
    }
}

async fn accept_agents(listener: Listener, inputs: &Sender<Input>, connections: &mut JoinSet<()>) {
    for link in (1..).map(LinkId) {
        let (connection, inputs) = (listener.accept().await, inputs.clone());
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            if let Err(error) = serve_agent(connection, link, &inputs).await.or_else(ignore_closing)
            {
                tracing::warn!("an agent's connection failed: {error}");
            }
            let _ = inputs.send(Input::AgentGone(link));
        });
    }
}

fn ignore_closing(error: FrameError) -> Result<(), FrameError> {
    if error.is_transient() { Ok(()) } else { Err(error) }
}

/// The connection lasts until the agent closes it or the engine drops its sender.
async fn serve_agent(
    Connection { mut reader, mut writer }: Connection,
    link: LinkId,
    inputs: &Sender<Input>,
) -> Result<(), FrameError> {
    let hello = match reader.opening().await {
        Ok(FromAgent::Hello(hello)) => hello,
        Ok(_) => return Err(FrameError::NotDrover),
        Err(error) => {
            // Any frame tells a peer of another version what ours is.
            let _ = writer.send(&()).await;
            return Err(error);
        }
    };
    let (outgoing, messages) = tokio::sync::mpsc::unbounded_channel();
    let _ = inputs.send(Input::AgentHello { link, hello, outgoing });
    let reading = async {
        loop {
            let _ = inputs.send(Input::Agent(link, reader.next().await?));
        }
    };
    tokio::select! {
        result = reading => result,
        result = writer.send_all(messages) => result,
    }
}
