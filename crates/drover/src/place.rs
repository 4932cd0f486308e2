//! Which cluster a native command means: `--dir`, `--config`, or the one that any command finds.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use drover_client::{Client, ClusterDir, Target};

use crate::output::shown;
use crate::site::Site;
use crate::store;
use crate::timeout::within;

/// For a controller that has just been started to show itself, and then to serve.
const LAUNCH_TIME: Duration = Duration::from_secs(3);
const OPENING_TIME: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct HostFile {
    /// This host's configuration, in a cluster of hosts [default: /etc/drover/drover.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl HostFile {
    pub fn site(&self) -> anyhow::Result<Site> {
        Site::read(self.config.as_deref())
    }

    fn target(&self) -> anyhow::Result<Target> {
        Ok(match self.config {
            Some(_) => Target::Socket(self.site()?.door()),
            None => Target::of_this_process()?,
        })
    }

    /// A script may ask in the instant after it has started the controller, whose door appears as
    /// a link first and opens once the store has been read.
    pub fn client(&self) -> anyhow::Result<Client> {
        let door = || self.target().map(|target| target.socket());
        let is_opening = || door().is_ok_and(|door| door.is_symlink() && !door.exists());
        within(LAUNCH_TIME, || is_opening() || door().map_or(true, |door| door.exists()));
        within(OPENING_TIME, || !is_opening());
        Ok(Client::at(door()?))
    }

    pub fn is_given(&self) -> bool {
        self.config.is_some()
    }

    /// None if commands here go to a private cluster.
    pub fn site_door(&self) -> anyhow::Result<Option<PathBuf>> {
        Ok(match self.target()? {
            Target::Socket(door) if ClusterDir::around(&door).is_none() => Some(door),
            _ => None,
        })
    }
}

/// A private cluster, or this host's part in a cluster of hosts.
#[derive(Args)]
#[command(group = clap::ArgGroup::new("place").args(["dir", "config"]))]
pub struct AnyPlace {
    #[command(flatten)]
    pub private: Place,
    #[command(flatten)]
    pub host: HostFile,
}

impl AnyPlace {
    /// It need not be running, or be there yet.
    pub fn cluster(&self) -> anyhow::Result<store::Cluster> {
        Ok(match self.site_door()? {
            Some(_) => store::Cluster::OfHosts(Box::new(self.host.site()?)),
            None => store::Cluster::Private(self.private.directory()?),
        })
    }

    pub fn site_door(&self) -> anyhow::Result<Option<PathBuf>> {
        if self.private.dir.is_some() { Ok(None) } else { self.host.site_door() }
    }
}

#[derive(Args)]
pub struct Place {
    /// The cluster's directory [default: the cluster that `drover env` chose, or your personal one]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

impl Place {
    /// Where a cluster is or is to be.
    pub fn directory(&self) -> anyhow::Result<ClusterDir> {
        let dir = match &self.dir {
            Some(path) => ClusterDir::at(path),
            None => match Target::of_this_process()? {
                Target::Personal(dir) => dir,
                Target::Socket(socket) => ClusterDir::around(&socket).with_context(|| {
                    let socket = shown(&socket);
                    format!("{socket} is no cluster of `drover up`; name a directory with --dir")
                })?,
            },
        };
        dir.resolved().with_context(|| format!("cannot find {}", shown(dir.path())))
    }

    /// A directory that the user typed must hold a cluster; the personal one need not, yet.
    pub fn existing(&self) -> anyhow::Result<ClusterDir> {
        let dir = self.directory()?;
        if self.dir.is_some() && !dir.exists() {
            bail!("there is no cluster in {}; make one with `drover up --dir`", shown(dir.path()));
        }
        Ok(dir)
    }

    pub fn client(&self) -> anyhow::Result<Client> {
        Ok(if self.dir.is_some() { Client::at(self.socket()?) } else { Client::discover()? })
    }

    pub fn socket(&self) -> anyhow::Result<PathBuf> {
        Ok(match self.dir {
            Some(_) => self.existing()?.door(),
            None => Target::of_this_process()?.socket(),
        })
    }
}
