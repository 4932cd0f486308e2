//! The controller's sockets and signals.

use std::sync::Arc;
use std::time::Duration;

use drover_link::{Desk, Door, DoorEvent, Listener};
use drover_store::Store;
use drover_wire::Address;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::engine::Engine;
use crate::inbox::{Inbox, Input};
use crate::members::Members;
use crate::{Config, Error, mail, port};

const FAREWELL_TIME: Duration = Duration::from_secs(3);

pub async fn serve(config: Config) -> Result<(), Error> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut store = Store::open(&config.state_dir.join("drover.db"))?;
    let mut members = match &config.listen {
        Address::Tcp(endpoint) => {
            Some(Members::open(&mut store, endpoint, config.settings.certificate_lifetime)?)
        }
        Address::Unix(_) => None,
    };
    let listener = Listener::bind(&config.listen)?;
    if let (Some(members), Address::Tcp(bound)) = (&mut members, listener.address()) {
        members.controller.port = bound.port;
    }
    let engine =
        Engine::start(store, config.settings, config.read_settings, members, mail::start())?;
    let door = Door::bind(&config.door)?;
    let inputs = Arc::new(Inbox::default());
    let inbox = Arc::clone(&inputs);
    let mut engine = tokio::task::spawn_blocking(move || engine.run(&inbox));
    let mut connections = JoinSet::new();
    let reloads = async {
        while hang_up.recv().await.is_some() {
            inputs.send(Input::Reload);
        }
    };
    tokio::select! {
        () = door.serve(LocalDesk(inputs.clone())) => {}
        () = port::serve(listener, &inputs, &mut connections) => {}
        () = reloads => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        stopped = &mut engine => return stopped.map_err(std::io::Error::from)?,
    }
    inputs.send(Input::Stop);
    let stopped = engine.await.map_err(std::io::Error::from)?;
    // The last orders lift the nodes' leases, and must get out.
    let _ = tokio::time::timeout(FAREWELL_TIME, connections.join_all()).await;
    stopped
}

struct LocalDesk(Arc<Inbox>);

impl Desk for LocalDesk {
    fn deliver(&self, event: DoorEvent) {
        self.0.send(Input::Door(event));
    }
}
