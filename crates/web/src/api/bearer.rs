//! Whose request this is, and its turn among everyone's.
//!
//! A request gets its turn before its body is read, so the turns also bound the memory in use.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use drover_client::{Client, Error};
use drover_model::{RefusalKind, User};
use drover_wire::call::{Reply, Request};
use drover_wire::token::TokenRequest;
use rustix::process::{getegid, geteuid, getgroups};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uzers::os::unix::UserExt;

use super::{Api, Problem, Shared};

const TURNS: usize = 32;
/// Those who have yet to be identified count as one user.
const TURNS_PER_USER: usize = 4;
const TOKEN_BYTES: usize = 1024;
/// Where clients of `slurmrestd` put it.
const SLURM_HEADER: &str = "x-slurm-user-token";

type Turn = [OwnedSemaphorePermit; 2];

pub struct Turns {
    all: Arc<Semaphore>,
    by_user: Mutex<HashMap<Option<u32>, Arc<Semaphore>>>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { all: Arc::new(Semaphore::new(TURNS)), by_user: Mutex::default() }
    }
}

impl Turns {
    async fn take(&self, uid: Option<u32>) -> Result<Turn, Problem> {
        let own = {
            let mut by_user = self.by_user.lock().unwrap_or_else(PoisonError::into_inner);
            by_user.entry(uid).or_insert_with(|| Arc::new(Semaphore::new(TURNS_PER_USER))).clone()
        };
        let own = own.acquire_owned().await.map_err(Problem::internal)?;
        Ok([own, Arc::clone(&self.all).acquire_owned().await.map_err(Problem::internal)?])
    }
}

/// The turn lasts as long as the work, even if its request is given up.
async fn on_thread<T: Send + 'static>(
    client: Client,
    turn: Turn,
    work: impl FnOnce(&Client) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let thread = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work(&client)
    });
    thread.await.map_err(Problem::internal)?
}

impl Api {
    /// The work has the controller's own rights.
    pub async fn for_stranger<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Client) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        on_thread(self.client.clone(), self.turns.take(None).await?, work).await
    }
}

/// A user as the controller's host knows them now.
pub struct Account {
    pub user: User,
    pub home: PathBuf,
    pub shell: PathBuf,
}

impl Account {
    fn of(uid: u32) -> Option<Self> {
        let entry = uzers::get_user_by_uid(uid);
        // An ordinary user's cluster can run jobs with no groups but its own.
        let (gid, groups) = if uid != 0 && uid == geteuid().as_raw() {
            (getegid().as_raw(), getgroups().ok()?.iter().map(|group| group.as_raw()).collect())
        } else {
            let entry = entry.as_ref()?;
            (entry.primary_group_id(), entry.groups()?.iter().map(uzers::Group::gid).collect())
        };
        let (name, home, shell) = match &entry {
            Some(own) => (own.name().to_string_lossy().into(), own.home_dir(), own.shell()),
            None => (uid.to_string(), "/".as_ref(), "/bin/sh".as_ref()),
        };
        Some(Self { user: User { uid, gid, groups, name }, home: home.into(), shell: shell.into() })
    }
}

pub struct Bearer {
    pub account: Account,
    /// Speaks for that user.
    pub client: Client,
    turn: Turn,
}

fn unproven(detail: impl ToString) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, detail)
}

fn token_in(headers: &HeaderMap) -> Option<&str> {
    let standard = || {
        let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then_some(token)
    };
    let token = standard().or_else(|| headers.get(SLURM_HEADER)?.to_str().ok())?.trim();
    Some(token.strip_prefix("SLURM_JWT=").unwrap_or(token)).filter(|own| own.len() <= TOKEN_BYTES)
}

fn identify(client: &Client, token: String) -> Result<Account, Problem> {
    match client.call(Request::Token(TokenRequest::Check(token))) {
        Ok(Reply::Bearer(uid)) => Account::of(uid).ok_or_else(|| {
            unproven(format!("the token is for uid {uid}, who has no account on the controller's host; ask an administrator"))
        }),
        Ok(_) => Err(Error::UnexpectedReply.into()),
        Err(Error::Refused(why)) if why.kind == RefusalKind::PermissionDenied => Err(unproven(why)),
        Err(error) => Err(error.into()),
    }
}

impl Bearer {
    pub async fn of(api: &Api, headers: &HeaderMap) -> Result<Self, Problem> {
        let token = token_in(headers).map(str::to_owned).ok_or_else(|| {
            unproven("send the header `Authorization: Bearer TOKEN`; `scontrol token` gives one")
        })?;
        let account = api.for_stranger(|client| identify(client, token)).await?;
        let turn = api.turns.take(Some(account.user.uid)).await?;
        Ok(Self { client: api.client.clone().on_behalf_of(account.user.clone()), account, turn })
    }

    pub async fn work<T: Send + 'static>(
        self,
        work: impl FnOnce(&Client) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        on_thread(self.client, self.turn, work).await
    }
}

impl FromRequestParts<Shared> for Bearer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Shared) -> Result<Self, Problem> {
        Self::of(api, &parts.headers).await
    }
}
