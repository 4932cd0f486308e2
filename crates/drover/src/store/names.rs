//! The ways to name a store on the command line.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use drover_client::ClusterDir;
use drover_store::{Database, FILE_NAME, Location};

use crate::local::{Shape, files};
use crate::output::shown;
use crate::site::Site;

pub enum Cluster {
    Private(ClusterDir),
    OfHosts(Box<Site>),
}

impl Cluster {
    fn database(&self) -> Result<Option<Database>> {
        match self {
            Self::Private(dir) => Shape::saved(dir)?.database(),
            Self::OfHosts(site) => site.database(),
        }
    }

    fn file(&self) -> Location {
        Location::File(match self {
            Self::Private(dir) => dir.controller().join(FILE_NAME),
            Self::OfHosts(site) => site.store().join(FILE_NAME),
        })
    }

    fn store(&self) -> Result<Location> {
        Ok(self.database()?.map_or_else(|| self.file(), Location::Postgres))
    }

    /// Makes the directories that lead to it, as the first start would.
    fn make_way_for_file(&self) -> Result<Location> {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        match self {
            Self::Private(dir) => drop(files::take_control(dir)?),
            Self::OfHosts(site) => {
                files::make_top(&site.host.state_dir)?;
                files::make_directory(&site.store(), files::PRIVATE)?;
            }
        }
        Ok(self.file())
    }
}

/// Not read until it is used, since a parser's error would repeat a URL with its password.
#[derive(Clone, Default)]
pub struct Name(Option<OsString>);

impl From<OsString> for Name {
    fn from(text: OsString) -> Self {
        Self(Some(text))
    }
}

enum Meaning {
    ClustersStore,
    ClustersFile,
    Directory(Cluster),
    InFull(Location),
}

impl Name {
    fn meaning(&self) -> Result<Meaning> {
        let Some(name) = &self.0 else { return Ok(Meaning::ClustersStore) };
        let (text, path) = (name.to_string_lossy(), Path::new(name));
        // A mistyped URL must not become the name of a file, with the password in it.
        let is_url = text.contains(":/")
            || text.contains(':') && text.contains('@')
            || ["host=", "dbname=", "password="].iter().any(|keyword| text.contains(keyword));
        Ok(if is_url {
            Meaning::InFull(Location::Postgres(text.parse()?))
        } else if text.eq_ignore_ascii_case("sqlite") {
            Meaning::ClustersFile
        } else if path.is_dir() {
            Meaning::Directory(Cluster::Private(ClusterDir::at(path).resolved()?))
        } else {
            Meaning::InFull(Location::File(path.to_owned()))
        })
    }

    pub fn is_file(&self) -> Result<bool> {
        Ok(matches!(self.meaning()?, Meaning::InFull(Location::File(_))))
    }

    pub fn source(&self, cluster: impl Fn() -> Result<Cluster>) -> Result<Location> {
        let location = match self.meaning()? {
            Meaning::ClustersStore => cluster()?.store()?,
            Meaning::ClustersFile => cluster()?.file(),
            Meaning::Directory(cluster) => cluster.store()?,
            Meaning::InFull(location) => location,
        };
        if let Location::File(path) = &location
            && matches!(path.try_exists(), Ok(false))
        {
            bail!("there is no store {}; name one with --dir, --config or --from", shown(path));
        }
        Ok(location)
    }

    pub fn target(&self, cluster: impl Fn() -> Result<Cluster>) -> Result<Location> {
        match self.meaning()? {
            Meaning::ClustersStore => {
                let cluster = cluster()?;
                let database = cluster.database()?.map(Location::Postgres);
                database.map_or_else(|| cluster.make_way_for_file(), Ok)
            }
            Meaning::ClustersFile => cluster()?.make_way_for_file(),
            Meaning::Directory(cluster) => cluster.make_way_for_file(),
            Meaning::InFull(location) => Ok(location),
        }
    }
}
