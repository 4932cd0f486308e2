//! `drover join`.

use std::io::{IsTerminal, Read};

use anyhow::{Context, Result, bail};
use clap::Args;
use drover_model::NodeName;
use drover_trust::{Papers, Token};

use super::Site;
use crate::daemon;
use crate::local::Shape;
use crate::output::{note, shown};

const LONGEST_TOKEN: u64 = 4096;

#[derive(Args)]
pub struct JoinOptions {
    /// What `drover token` printed [default: standard input, which other users cannot see]
    token: Option<String>,
    /// This node's name [default: the host's, without its domain]
    #[arg(long)]
    name: Option<String>,
}

pub fn join(site: &Site, options: JoinOptions) -> Result<()> {
    let token: Token = options.token.map_or_else(read_token, Ok)?.parse()?;
    let (theirs, ours) = (token.directions.uid, rustix::process::geteuid().as_raw());
    if theirs != ours {
        bail!("that cluster's daemons run as uid {theirs}, and you are {ours}; join as that user");
    }
    let name = options.name.map_or_else(Shape::name_of_host, NodeName::from);
    name.check()?;
    let _lock = site.occupy(&site.credentials(), "this host's agent")?;
    // A ledger's job ids would be taken for the new cluster's.
    if let Ok(Some(old)) = Papers::read(&site.papers())
        && old.pin() != token.directions.pin
    {
        bail!(
            "this host belongs to another cluster; to leave that one, remove {} and {}",
            shown(&site.credentials()),
            shown(&site.spool())
        );
    }
    let standbys = token.directions.standbys.clone();
    drover_link::Controllers::introduce(&site.known_controllers(), standbys)
        .with_context(|| format!("cannot write {}", shown(&site.known_controllers())))?;
    let papers = daemon::runtime()?.block_on(drover_link::join(token, name))?;
    let identity = &papers.grant.member.identity;
    papers.write(&site.papers()).with_context(|| {
        format!("cannot keep the credential; run `drover revoke {}` and join again", identity.name)
    })?;
    note(format_args!("joined as {identity}; `drover agent` now runs it"));
    Ok(())
}

fn read_token() -> Result<String> {
    let (input, mut text) = (std::io::stdin(), String::new());
    let read = if input.is_terminal() {
        note("paste the token, and press Enter");
        input.read_line(&mut text)
    } else {
        input.take(LONGEST_TOKEN).read_to_string(&mut text)
    };
    read.context("cannot read a token from standard input")?;
    Ok(text)
}
