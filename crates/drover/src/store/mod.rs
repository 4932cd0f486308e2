//! `drover store`: moving a cluster from one store to another, and backing it up.

mod backup;
mod names;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use drover_store::{Error, Location};

use crate::output::{count, note};
pub use names::Cluster;
use names::Name;

#[derive(Subcommand)]
pub enum Action<Place: Args> {
    /// Copy a cluster whose controller is stopped to an empty store, or restore a backup
    Copy {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        source: Source,
        /// An empty database's URL, a new file, or "sqlite" for the cluster's own file
        /// [default: the cluster's store]
        #[arg(long, value_name = "STORE", required_unless_present = "from")]
        to: Option<Name>,
    },
    /// Write the store, as it is at one instant, to a new file, while the cluster runs
    Backup {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        source: Source,
        /// The file to make, which only you may read
        file: PathBuf,
    },
}

#[derive(Args)]
pub struct Source {
    /// A postgres:// URL, a backup or other SQLite file, or a private cluster's directory
    /// [default: the cluster's store]
    #[arg(long, value_name = "STORE")]
    from: Option<Name>,
}

/// `find` is asked for the cluster only if a store is not named in full.
pub fn run<Place: Args>(
    action: Action<Place>,
    find: impl Fn(&Place) -> Result<Cluster>,
) -> Result<()> {
    match action {
        Action::Copy { place, source, to } => {
            let is_elsewhere = to.is_some();
            let (from, to) = (source.from.unwrap_or_default(), to.unwrap_or_default());
            // A file that is named in full is a backup, which no cluster runs on.
            let is_move = !from.is_file()? && !to.is_file()?;
            copy(&from.source(|| find(&place))?, &to.target(|| find(&place))?, is_move)?;
            if is_elsewhere && is_move {
                note(
                    "to use the copy, start the cluster with `drover up --store`, or change `store` in its configuration",
                );
            }
            Ok(())
        }
        Action::Backup { place, source, file } => {
            backup::write(&source.from.unwrap_or_default().source(|| find(&place))?, &file)
        }
    }
}

fn copy(source: &Location, target: &Location, is_move: bool) -> Result<()> {
    if source.to_string() == target.to_string() {
        bail!("the cluster's store is {source} already; name another with --from or --to");
    }
    let transfer = if is_move { drover_store::relocate } else { drover_store::copy };
    let copied = match transfer(source, target) {
        Err(Error::InUse(store)) if store == source.to_string() => bail!(
            "the store {store} is in use; send SIGTERM to each controller in `drover status`, which \
             leaves jobs running, or take a copy under them with `drover store backup`"
        ),
        copied => copied?,
    };
    note(format_args!("copied {} from {source} to {target}", count(copied.jobs, "job")));
    Ok(())
}
