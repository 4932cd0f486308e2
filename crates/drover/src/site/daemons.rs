//! `drover controller` and `drover agent` on hosts of their own.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use drover_config::{CONTROLLER_PORT, HostAndPort};
use drover_controller::Sharing;
use drover_link::{Controllers, Door};
use drover_model::{Identity, Role};
use drover_trust::{Keyring, Papers};
use drover_wire::{Address, Endpoint};
use rustix::fs::Mode;
use tokio::signal::unix::{SignalKind, signal};

use super::Site;
use crate::daemon;
use crate::output::shown;

fn controller_at(HostAndPort { host, port }: HostAndPort) -> Endpoint {
    Endpoint { host, port, peer: Identity::controller() }
}

pub fn controller(site: Site) -> Result<()> {
    let database = site.database()?;
    site.warn_of_open_password();
    let _lock = site.occupy(&site.store(), "the controller")?;
    let door = site.publish(true)?;
    daemon::start_log();
    daemon::raise_descriptor_limit()?;
    rustix::process::umask(Mode::from_raw_mode(0o077));
    let loopback = HostAndPort { host: Ipv4Addr::LOCALHOST.to_string(), port: CONTROLLER_PORT };
    let endpoint = controller_at(site.host.controller.clone().unwrap_or(loopback));
    let file = site.file().to_owned();
    let config = drover_controller::Config {
        state_dir: site.store(),
        sharing: database.map(|database| Sharing { database, common_door: None }),
        settings: site.settings.clone(),
        door,
        listen: Address::Tcp(endpoint),
        read_settings: Arc::new(move || site.settings_now().map_err(|error| format!("{error:#}"))),
        on_leading: Box::new(|_| Ok(())),
    };
    Ok(drover_controller::run(crate::web::added_to(config, file)?)?)
}

pub fn agent(site: &Site) -> Result<()> {
    let _lock = site.occupy(&site.credentials(), "this host's agent")?;
    let papers = Papers::read(&site.papers())?.with_context(|| {
        format!(
            "this host has not joined a cluster, as there is no {}; run `drover token` on the controller's host, and `drover join` here",
            shown(&site.papers())
        )
    })?;
    let door = site.publish(false)?;
    daemon::start_log();
    let joined_at =
        HostAndPort { host: papers.controller_host.clone(), port: papers.controller_port };
    let controller = controller_at(site.host.controller.clone().unwrap_or(joined_at));
    let addresses = vec![Address::Tcp(controller.clone())];
    let controllers = Controllers { addresses, memory: Some(site.known_controllers()) };
    let identity = papers.grant.member.identity.clone();
    drover_link::use_keyring(Keyring::new(papers, Some(site.papers()))?);
    if identity.role == Role::Login {
        daemon::raise_descriptor_limit()?;
        return daemon::runtime()?.block_on(login(&door, controllers));
    }
    let host = match controller.is_loopback() {
        true => controller.host.clone(),
        false => Endpoint::EVERY_INTERFACE.to_owned(),
    };
    Ok(drover_node::agent::run(drover_node::agent::Config {
        name: identity.name.clone(),
        spool_dir: site.spool(),
        door,
        listen: Address::Tcp(Endpoint { host, port: site.host.agent_port, peer: identity }),
        controllers,
        commands_dir: Some(site.commands()),
        cpus: site.host.cpus,
        memory_mb: site.host.memory_mb,
        machine_share: None,
        is_guest: false,
        criu: site.host.criu.clone(),
    })?)
}

async fn login(door: &Path, controllers: Controllers) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // An agent has nothing to read again, and must outlive a reload of every daemon.
    let _hang_ups = signal(SignalKind::hangup())?;
    tokio::select! {
        refusal = drover_link::serve_login(Door::bind(door)?, controllers) => {
            bail!("the controller turned this host away: {refusal}")
        }
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
