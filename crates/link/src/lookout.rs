//! Finding the controller that leads.
//!
//! An agent holds an idle connection to each controller that does not, on which that one says when
//! it has taken over. So a leader that has frozen is left at once, with no polling, and the new one
//! is greeted with no handshake.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use drover_wire::agent::{FromAgent, ToAgent};
use drover_wire::frame::FrameError;
use drover_wire::lead::Standing;
use drover_wire::{Address, Endpoint};
use tokio::sync::{Notify, oneshot, watch};

use crate::acquaintance::Acquaintance;
use crate::{Connection, Controllers, connect, tls};

pub const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Lookouts {
    given: Controllers,
    state: Mutex<State>,
    /// Whether no leader is in hand.
    adrift: watch::Sender<bool>,
    news: Notify,
}

#[derive(Default)]
struct State {
    known: Acquaintance,
    /// Each has a task, which ends once its address is no longer wanted.
    posted: Vec<Address>,
    /// By address.
    troubles: BTreeMap<String, Trouble>,
    found: Option<(Connection, Tie)>,
    /// The other end of the newest tie.
    ouster: Option<oneshot::Sender<()>>,
}

/// Lasts as long as a leader is followed.
pub struct Tie {
    /// Completes once a newer leader has been found.
    pub ousted: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

/// Why no leader was found at an address.
#[derive(Clone, Default)]
pub struct Trouble {
    pub detail: String,
    pub is_revoked: bool,
    pub is_closed_port: bool,
}

impl From<String> for Trouble {
    fn from(detail: String) -> Self {
        Self { detail, ..Self::default() }
    }
}

impl From<FrameError> for Trouble {
    fn from(error: FrameError) -> Self {
        let FrameError::Io(error) = error else { return error.to_string().into() };
        Self {
            detail: tls::explain(&error),
            is_revoked: tls::is_revoked(&error),
            is_closed_port: error.kind() == ErrorKind::ConnectionRefused,
        }
    }
}

/// How long to wait before trying again.
pub fn pause(failing_since: Instant) -> Duration {
    (failing_since.elapsed() / 4).clamp(Duration::from_millis(5), LONGEST_PAUSE)
}

impl Lookouts {
    pub fn post(given: Controllers) -> Arc<Self> {
        let known = given.memory.as_deref().map(Acquaintance::read).unwrap_or_default();
        let state = Mutex::new(State { known, ..State::default() });
        let adrift = watch::Sender::new(true);
        let lookouts = Arc::new(Self { given, state, adrift, news: Notify::new() });
        lookouts.post_missing(&mut lookouts.state());
        lookouts
    }

    /// A connection to the leader or, after a while, the reason that there is none. Safe to cancel.
    pub async fn leader(&self) -> Result<(Connection, Tie), Trouble> {
        if self.state().found.is_none() {
            let _ = tokio::time::timeout(LONGEST_PAUSE, self.news.notified()).await;
        }
        let found = self.state().found.take();
        found.ok_or_else(|| self.trouble())
    }

    pub fn trouble(&self) -> Trouble {
        let state = self.state();
        let describe = |(address, trouble): (&String, &Trouble)| match state.posted.len() {
            1 => trouble.detail.clone(),
            _ => format!("{address}: {}", trouble.detail),
        };
        let details: Vec<String> = state.troubles.iter().map(describe).collect();
        Trouble {
            detail: if details.is_empty() { "no answer yet".into() } else { details.join("; ") },
            is_revoked: state.troubles.values().any(|trouble| trouble.is_revoked),
            is_closed_port: state.troubles.values().any(|trouble| trouble.is_closed_port),
        }
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        let posted = self.state().posted.clone();
        posted.into_iter().filter_map(Address::into_endpoint).collect()
    }

    /// The leader's list, which is the whole truth.
    pub fn learn(self: &Arc<Self>, endpoints: Vec<Endpoint>) {
        let mut state = self.state();
        let known = Acquaintance { endpoints, epoch: state.known.epoch };
        self.remember(&mut state, known);
    }

    /// The list of a controller that may be cut off from the database, and so be out of date.
    fn learn_more(self: &Arc<Self>, mut endpoints: Vec<Endpoint>) {
        let known = self.state().known.endpoints.clone();
        endpoints.retain(|endpoint| !known.contains(endpoint));
        self.learn([known, endpoints].concat());
    }

    fn remember(self: &Arc<Self>, state: &mut State, known: Acquaintance) {
        if known == state.known {
            return;
        }
        if let Some(path) = &self.given.memory
            && let Err(error) = known.write(path)
        {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
        state.known = known;
        self.post_missing(state);
    }

    fn wanted(&self, state: &State) -> Vec<Address> {
        let learnt = state.known.endpoints.iter().cloned().map(Address::Tcp);
        self.given.addresses.iter().cloned().chain(learnt).collect()
    }

    fn post_missing(self: &Arc<Self>, state: &mut State) {
        for address in self.wanted(state) {
            if !state.posted.contains(&address) {
                state.posted.push(address.clone());
                tokio::spawn(Arc::clone(self).keep_watch(address));
            }
        }
    }

    async fn keep_watch(self: Arc<Self>, address: Address) {
        let mut since = Instant::now();
        while self.stays_posted(&address) {
            match self.await_lead(&address).await {
                Ok(released) => {
                    let _ = released.await;
                    if self.state().ouster.take_if(|ouster| ouster.is_closed()).is_some() {
                        self.adrift.send_replace(true);
                    }
                    since = Instant::now();
                }
                Err(error) => self.note(&address, error.into()),
            }
            tokio::time::sleep(pause(since)).await;
        }
    }

    fn stays_posted(&self, address: &Address) -> bool {
        let mut state = self.state();
        let is_wanted = self.wanted(&state).contains(address);
        if !is_wanted {
            state.posted.retain(|other| other != address);
            state.troubles.remove(&address.to_string());
        }
        is_wanted
    }

    /// Hands the connection over once that controller leads, and returns what tells of its end.
    async fn await_lead(
        self: &Arc<Self>,
        address: &Address,
    ) -> Result<oneshot::Receiver<()>, FrameError> {
        let mut connection = connect(address).await?;
        let mut adrift = self.adrift.subscribe();
        adrift.mark_changed();
        let mut standing = None;
        loop {
            tokio::select! {
                _ = adrift.changed() => {
                    let is_adrift = *adrift.borrow_and_update();
                    connection.writer.send(&FromAgent::Seek { is_adrift }).await?;
                }
                message = connection.reader.next() => match message? {
                    ToAgent::Standing(new) => standing = Some(new),
                    ToAgent::Controllers(endpoints) => self.learn_more(endpoints),
                    _ => return Err(FrameError::NotDrover),
                },
            }
            let objection = match &standing {
                None => continue,
                Some(Standing::Waits { why }) => Some(why.clone()),
                Some(Standing::Leads { epoch }) => self.objection_to(*epoch),
            };
            match objection {
                Some(objection) => self.note(address, objection.into()),
                None => return Ok(self.hand_over(address, connection)),
            }
        }
    }

    fn objection_to(self: &Arc<Self>, epoch: Option<u64>) -> Option<String> {
        let mut state = self.state();
        let mut known = state.known.clone();
        if let Some(epoch) = epoch.filter(|&epoch| !known.epoch.admit(epoch)) {
            let remedy = self.given.memory.as_ref().map(|path| {
                format!("; if that one is gone for good, remove {} and restart", path.display())
            });
            return Some(format!(
                "it claims the lead in epoch {epoch}, but another has led in epoch {}{}",
                known.epoch.get(),
                remedy.unwrap_or_default()
            ));
        }
        // One controller may be known by two addresses.
        if known == state.known && state.ouster.is_some() {
            return Some("the leader is reached at another address".to_owned());
        }
        self.remember(&mut state, known);
        None
    }

    fn hand_over(&self, address: &Address, connection: Connection) -> oneshot::Receiver<()> {
        let ((ouster, ousted), (_release, released)) = (oneshot::channel(), oneshot::channel());
        let mut state = self.state();
        state.troubles.remove(&address.to_string());
        state.ouster = Some(ouster);
        state.found = Some((connection, Tie { ousted, _release }));
        self.adrift.send_if_modified(|adrift| std::mem::replace(adrift, false));
        self.news.notify_waiters();
        released
    }

    fn note(&self, address: &Address, trouble: Trouble) {
        self.state().troubles.insert(address.to_string(), trouble);
        self.news.notify_waiters();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
