//! Writing a backup, which is a SQLite store in one file. It gets its name only once it is whole.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use drover_store::Location;
use tempfile::TempPath;

use crate::output::{count, note, shown};

pub fn write(source: &Location, file: &Path) -> Result<()> {
    if file.to_str().is_some_and(|name| name.contains("://")) {
        bail!("a backup goes to a file; name the store to back up with --from");
    } else if file.symlink_metadata().is_ok() {
        bail!("{} is there already; name a new file", shown(file));
    }
    let writing = || format!("cannot write {}", shown(file));
    let whole = std::path::absolute(file).with_context(writing)?;
    let directory = whole.parent().with_context(writing)?;
    let scratch = tempfile::Builder::new().prefix(".drover-backup-").tempdir_in(directory);
    let scratch = scratch.with_context(writing)?;
    let partial = scratch.path().join("store");
    let copied = drover_store::back_up(source, &Location::File(partial.clone()))?;
    let named = TempPath::try_from_path(partial)?.persist_noclobber(&whole);
    named.map_err(|failure| failure.error).with_context(writing)?;
    File::open(directory).and_then(|directory| directory.sync_all()).with_context(writing)?;
    note(format_args!("backed up {} from {source} to {}", count(copied.jobs, "job"), shown(file)));
    Ok(())
}
