//! `drover token`, `credentials`, `revoke` and `remove`.

use std::fmt::Write;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum, value_parser};
use drover_client::{Client, Error};
use drover_model::Role;
use drover_model::units::duration;
use drover_trust::{Secret, Token};
use drover_wire::Endpoint;
use drover_wire::call::{Reply, Request};
use drover_wire::membership::{MembershipRequest, Roster};
use serde_json::json;

use crate::operands::named_nodes;
use crate::output::{self, count, note};
use crate::words::moment;

#[derive(Clone, Copy, ValueEnum)]
enum JoiningRole {
    /// Runs jobs
    Compute,
    /// Runs nothing, and is believed about every user, root included
    Login,
}

#[derive(Args)]
pub struct TokenOptions {
    /// What a host that joins with it becomes
    #[arg(long, value_enum, ignore_case = true, default_value = "compute")]
    role: JoiningRole,
    /// How long it can be used: seconds, or a time such as 10m or 2d
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_seconds)]
    valid: u32,
    /// How many hosts can join with it
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    uses: u32,
}

fn parse_seconds(text: &str) -> Result<u32, String> {
    let seconds = duration::seconds_or_units(text).map_err(|error| error.to_string())?;
    let seconds = u32::try_from(seconds).ok().filter(|&seconds| seconds > 0);
    seconds.ok_or_else(|| "give at least a second, and at most 136 years".to_owned())
}

#[derive(Args)]
pub struct Nodes {
    /// Names, or lists such as n[1-4]
    #[arg(required = true)]
    nodes: Vec<String>,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct RevokeOptions {
    /// Names, or lists such as n[1-4]
    nodes: Vec<String>,
    /// Make every token that is still open useless
    #[arg(long)]
    tokens: bool,
}

fn ask(client: &Client, request: MembershipRequest) -> Result<Reply, Error> {
    client.call(Request::Membership(request))
}

pub fn invite(client: &Client, role: Role, seconds: u32, uses: u32) -> Result<Token> {
    let secret = Secret::generate()?;
    let request = MembershipRequest::Invite { digest: secret.digest(), role, seconds, uses };
    let Reply::Invited(directions) = ask(client, request)? else { bail!(Error::UnexpectedReply) };
    Ok(Token { directions, secret })
}

pub fn token(client: &Client, options: &TokenOptions) -> Result<()> {
    let role = match options.role {
        JoiningRole::Compute => Role::Compute,
        JoiningRole::Login => Role::Login,
    };
    let token = invite(client, role, options.valid, options.uses)?;
    if Endpoint::ip_of(&token.directions.host).is_some_and(|address| address.is_loopback()) {
        note(
            "the controller listens on loopback, so no other host can join; set `controller` in its configuration and restart it",
        );
    }
    output::print(format!("{token}\n"))
}

pub fn revoke(client: &Client, options: &RevokeOptions) -> Result<()> {
    if !options.nodes.is_empty() {
        ask(client, MembershipRequest::Revoke(named_nodes(&options.nodes.join(","))?))?;
    }
    if options.tokens {
        ask(client, MembershipRequest::WithdrawInvitations)?;
    }
    Ok(())
}

pub fn remove(client: &Client, Nodes { nodes }: &Nodes) -> Result<()> {
    ask(client, MembershipRequest::Remove(named_nodes(&nodes.join(","))?))?;
    Ok(())
}

pub fn credentials(client: &Client, as_json: bool) -> Result<()> {
    let Reply::Roster(Roster { credentials, invitations }) = ask(client, MembershipRequest::List)?
    else {
        bail!(Error::UnexpectedReply)
    };
    let now = drover_trust::now();
    let rows = credentials.iter().map(|(record, is_connected)| {
        let state = match (record.revoked, is_connected) {
            (Some(_), _) => "revoked",
            (None, _) if record.expires <= now => "expired",
            (None, true) => "connected",
            (None, false) => "away",
        };
        let identity = &record.member.identity;
        (&*identity.name, identity.role.word(), state, record.joined, record.expires)
    });
    if as_json {
        let nodes = rows.map(|(name, role, state, joined, expires)| {
            json!({"name": name, "role": role, "state": state, "joined": joined.seconds(), "expires": expires.seconds()})
        });
        let tokens = invitations.iter().map(|token| {
            json!({"role": token.role.word(), "uses_left": token.uses_left, "expires": token.expires.seconds()})
        });
        let all = json!({"nodes": Vec::from_iter(nodes), "tokens": Vec::from_iter(tokens)});
        return output::print(format!("{all:#}\n"));
    }
    let width = rows.clone().map(|(name, ..)| name.len()).fold("NODE".len(), usize::max);
    let line = |[name, role, state, joined, expires]: [&str; 5]| {
        format!("{name:<width$}  {role:<7}  {state:<9}  {joined:<19}  {expires}\n")
    };
    let mut text = line(["NODE", "ROLE", "STATE", "JOINED", "EXPIRES"]);
    for (name, role, state, joined, expires) in rows {
        text += &line([name, role, state, &moment(joined), &moment(expires)]);
    }
    for token in &invitations {
        let nodes = count(token.uses_left, &format!("more {} node", token.role.word()));
        writeln!(text, "A token admits {nodes} until {}.", moment(token.expires))?;
    }
    output::print(text)
}
