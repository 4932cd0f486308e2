//! The controller's life: its sockets, its signals, and an engine for each term in which it leads.

use std::future::pending;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use drover_link::{Controllers, Door, Listener, Uplink};
use drover_store::{Location, Store};
use drover_trust::Authority;
use drover_wire::Address;
use drover_wire::lead::Candidate;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;

use crate::election::{Election, Victory};
use crate::engine::{Charter, Engine};
use crate::inbox::{Inbox, Input};
use crate::office::{Lead, Office, OwnDesk};
use crate::signer::{AuthorityParts, Signer};
use crate::term::Term;
use crate::{Config, Error, Sharing, mail, port};

const FAREWELL_TIME: Duration = Duration::from_secs(3);
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(250);

struct Server {
    config: Config,
    office: Arc<Office>,
    mailer: mail::Mailer,
    /// None where every daemon is on this machine.
    signer: Option<Signer>,
    door_interruption: Arc<Notify>,
    is_stopping: watch::Receiver<bool>,
}

pub async fn serve(mut config: Config) -> Result<(), Error> {
    let office = Arc::<Office>::default();
    let (is_stopping, sharing) = (heed_signals(Arc::clone(&office))?, config.sharing.take());
    let (mailer, door_interruption) = (mail::start(), Arc::default());
    let server = Server { config, office, mailer, signer: None, door_interruption, is_stopping };
    match sharing {
        None => server.serve_alone().await,
        Some(sharing) => server.serve_in_turns(sharing).await,
    }
}

fn heed_signals(office: Arc<Office>) -> std::io::Result<watch::Receiver<bool>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    let (stop, is_stopping) = watch::channel(false);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => drop(stop.send(true)),
                _ = interrupt.recv() => drop(stop.send(true)),
                _ = hang_up.recv() => match office.lead() {
                    Some(lead) => lead.inbox.send(Input::Reload),
                    None => tracing::info!("a standby reads its configuration when it takes over"),
                },
            }
        }
    });
    Ok(is_stopping)
}

impl Server {
    async fn serve_alone(mut self) -> Result<(), Error> {
        let mut store = Store::open(&self.config.state_dir.join(drover_store::FILE_NAME))?;
        let authority = self.new_authority()?.map(|new| store.authority(new)).transpose()?;
        self.open_port(authority)?;
        self.open_door()?;
        self.lead(Term::unrivalled(), move || Ok(store)).await
    }

    async fn serve_in_turns(mut self, sharing: Sharing) -> Result<(), Error> {
        self.open_door()?;
        let Some(election) = self.enter_election(&sharing).await? else { return Ok(()) };
        let ((stop, stopped), (won, mut victories)) = (mpsc::channel(), unbounded_channel());
        let election = spawn_blocking(move || election.run(&won, &stopped));
        let serving = async {
            loop {
                let victory = tokio::select! {
                    biased;
                    () = self.stopping() => return Ok(()),
                    () = self.stand_by() => return Ok(()),
                    Some(victory) = victories.recv() => victory?,
                };
                self.take_over(victory, &sharing).await?;
            }
        };
        let served = serving.await;
        drop(stop);
        election.await.map_err(std::io::Error::from)?;
        served
    }

    /// Waits for the database, and opens the port. None if the controller is stopped meanwhile.
    async fn enter_election(&mut self, sharing: &Sharing) -> Result<Option<Election>, Error> {
        let own = Candidate {
            host: crate::host_name(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            address: self.config.listen.clone(),
            directory: matches!(self.config.listen, Address::Unix(_))
                .then(|| self.config.state_dir.as_path().into()),
            agents: 0,
        };
        while !*self.is_stopping.borrow() {
            let (database, own) = (sharing.database.clone(), own.clone());
            let (office, new) = (Arc::clone(&self.office), self.new_authority()?);
            let entered = spawn_blocking(move || {
                let mut store = Store::open_at(&Location::Postgres(database.clone()))?;
                let election = Election::new(&database, own, office);
                election.check_company()?;
                let authority = new.map(|new| store.authority(new)).transpose()?;
                Ok((election, authority))
            });
            match entered.await.map_err(std::io::Error::from)? {
                Ok((election, authority)) => {
                    return self.open_port(authority).map(|()| Some(election));
                }
                Err(Error::Store(error @ drover_store::Error::Open { .. })) => {
                    return Err(error.into());
                }
                Err(error) if Error::is_lasting(&error) => return Err(error),
                Err(error) if self.office.explain(&error.to_string()) => tracing::warn!("{error}"),
                Err(_) => {}
            }
            tokio::time::sleep(BETWEEN_CONNECTIONS).await;
        }
        Ok(None)
    }

    /// For a store that has none yet. A cluster on one machine needs none.
    fn new_authority(&self) -> Result<Option<AuthorityParts>, Error> {
        let is_needed = matches!(self.config.listen, Address::Tcp(_));
        Ok(is_needed.then(Authority::generate).transpose()?.map(|new| new.to_parts()))
    }

    fn open_port(&mut self, authority: Option<AuthorityParts>) -> Result<(), Error> {
        if let (Address::Tcp(endpoint), Some(parts)) = (&self.config.listen, authority) {
            let lifetime = self.config.settings.certificate_lifetime;
            self.signer = Some(Signer::start(parts, endpoint, lifetime)?);
        }
        let listener = Listener::bind(&self.config.listen)?;
        if let (Some(signer), Address::Tcp(bound)) = (&mut self.signer, listener.address()) {
            signer.controller.port = bound.port;
        }
        tokio::spawn(port::serve(listener, Arc::clone(&self.office)));
        Ok(())
    }

    fn open_door(&mut self) -> Result<(), Error> {
        let door = Door::bind(&self.config.door)?;
        self.door_interruption = door.interruption();
        tokio::spawn(door.serve(OwnDesk(Arc::clone(&self.office))));
        Ok(())
    }

    async fn stopping(&self) {
        let _ = self.is_stopping.clone().wait_for(|&is_stopping| is_stopping).await;
    }

    /// Passes this host's commands to the leader, as a login node does. Never returns.
    async fn stand_by(&self) {
        let Some(signer) = &self.signer else { return pending().await };
        let uplink = self.office.uplink.get_or_init(|| Uplink::new(Controllers::default()));
        let mut roll = self.office.roll.subscribe();
        let learning = async {
            loop {
                let mut others = roll.borrow_and_update().endpoints.clone();
                others.retain(|other| *other != signer.controller);
                uplink.learn(others);
                let _ = roll.changed().await;
            }
        };
        let carrying = async {
            tracing::error!("the leader turned this standby away: {}", uplink.carry_calls().await);
        };
        tokio::join!(learning, carrying);
    }

    /// Fails only if no later term could do better.
    async fn take_over(&mut self, victory: Victory, sharing: &Sharing) -> Result<(), Error> {
        let Victory { term, follows_rival } = victory;
        tracing::info!("taking the lead, in epoch {}", term.epoch.unwrap_or_default());
        if follows_rival {
            match (self.config.read_settings)() {
                Ok(settings) => self.config.settings = settings,
                Err(mistake) => tracing::error!("the configuration stays as it was: {mistake}"),
            }
        }
        if let Some(link) = &sharing.common_door
            && let Err(error) = point_at(link, &self.config.door, &term)
        {
            tracing::error!("commands cannot find this controller: {}: {error}", link.display());
        }
        let location = Location::Postgres(sharing.database.clone());
        match self.lead(term, move || Store::open_at(&location)).await {
            Err(error) if error.is_lasting() => return Err(error),
            Err(error) => {
                tracing::warn!("lost the lead: {error}");
                self.office.explain(&error.to_string());
            }
            Ok(()) => tracing::info!("no longer leading"),
        }
        Ok(())
    }

    /// Calls and greetings wait in the inbox while the engine reads the store.
    async fn lead(
        &mut self,
        term: Term,
        open: impl FnOnce() -> Result<Store, drover_store::Error> + Send + 'static,
    ) -> Result<(), Error> {
        (self.config.on_leading)(true)?;
        let is_cut = watch::Sender::new(false);
        let lead = Arc::new(Lead { term: term.clone(), inbox: Inbox::default(), is_cut });
        self.office.post.send_modify(|post| post.lead = Some(Arc::clone(&lead)));
        let charter = Charter {
            term: term.clone(),
            settings: self.config.settings.clone(),
            read_settings: Arc::clone(&self.config.read_settings),
            signer: self.signer.clone(),
            mailer: self.mailer.clone(),
            roll: self.office.roll.subscribe(),
        };
        let own = Arc::clone(&lead);
        let mut engine = spawn_blocking(move || {
            let mut engine = Engine::start(open()?, charter)?;
            let result = engine.run(&own.inbox);
            Ok::<_, Error>((engine.cluster.settings().clone(), result))
        });
        let stopping = async {
            self.stopping().await;
            lead.inbox.send(Input::Stop);
            pending().await
        };
        let ended = tokio::select! {
            biased;
            ended = &mut engine => Some(ended),
            () = term.over() => None,
            () = stopping => None,
        };
        term.end();
        if ended.is_some() && *self.is_stopping.borrow() {
            // The last orders lift the nodes' leases, and must get out.
            let _ = tokio::time::timeout(FAREWELL_TIME, lead.is_cut.closed()).await;
        }
        // The engine may be waiting for the database, and nobody should wait for it.
        self.office.post.send_modify(|post| post.lead = None);
        lead.is_cut.send_replace(true);
        self.door_interruption.notify_waiters();
        lead.inbox.send(Input::Stop);
        (self.config.on_leading)(false)?;
        let ended = match ended {
            Some(ended) => ended,
            None => engine.await,
        };
        let result;
        (self.config.settings, result) = ended.map_err(std::io::Error::from)??;
        result
    }
}

/// Every controller prepares the link under the same name. One that freezes halfway so finds it
/// gone, and cannot take the door from its successor.
fn point_at(link: &Path, door: &Path, term: &Term) -> std::io::Result<()> {
    let (fresh, name) = (link.with_added_extension("new"), door.file_name().unwrap_or_default());
    while term.is_current() && !link.read_link().is_ok_and(|target| target == name) {
        let _ = std::fs::remove_file(&fresh);
        symlink(name, &fresh)?;
        if term.is_current() {
            std::fs::rename(&fresh, link)?;
        }
    }
    Ok(())
}
