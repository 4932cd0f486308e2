//! Whose request this is, and calling the controller in their name.

use std::path::PathBuf;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use drover_client::{Client, Error};
use drover_model::{RefusalKind, User};
use drover_wire::call::{Reply, Request};
use drover_wire::token::TokenRequest;
use rustix::process::{getegid, geteuid, getgroups};
use serde::Serialize;
use uzers::os::unix::UserExt;

use super::turns::Turn;
use super::{Api, Problem, Shared};

const TOKEN_BYTES: usize = 1024;
/// Where clients of `slurmrestd` put it.
const SLURM_HEADER: &str = "x-slurm-user-token";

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
        let Self { client, turn, .. } = self;
        Ok(turn.work(move || work(&client)).await?.0)
    }

    /// For work whose result is the whole answer, which may be long.
    pub async fn answer<T: Serialize + 'static>(
        self,
        work: impl FnOnce(&Client) -> Result<T, Problem> + Send + 'static,
    ) -> Result<Response, Problem> {
        let Self { client, turn, .. } = self;
        let encode = move || serde_json::to_vec(&work(&client)?).map_err(Problem::internal);
        let (json, turn) = turn.work(encode).await?;
        Ok(([(header::CONTENT_TYPE, "application/json")], turn.until_sent(json)).into_response())
    }
}

impl FromRequestParts<Shared> for Bearer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Shared) -> Result<Self, Problem> {
        Self::of(api, &parts.headers).await
    }
}
