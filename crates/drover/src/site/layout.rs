//! A host's configuration, and the files that it leads to.
//!
//! ```text
//! STATE/store/         the controller's store, with the authority's key    private
//! STATE/credentials/   the agent's key, certificate and known controllers  private
//! STATE/spool/         the agent's ledger, and running jobs' scripts
//! STATE/bin/           sbatch, srun and the rest
//! RUN/door.sock        leads to controller.sock or, on other hosts, to agent.sock
//! RUN/commands         leads to STATE/bin, since /run may forbid running programs
//! ```

use std::fs::File;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drover_config::{Config, Host, StoreUrl};
use drover_model::{Settings, site};
use rustix::fs::Mode;

use crate::daemon;
use crate::local::files;
use crate::output::{note, shown};

#[derive(Clone)]
pub struct Site {
    /// None is the default one, which need not exist.
    file: Option<PathBuf>,
    pub host: Host,
    pub settings: Settings,
}

fn read(file: Option<&Path>) -> Result<(&Path, Vec<u8>)> {
    let path = file.unwrap_or(Path::new(site::CONFIGURATION));
    let is_absent = file.is_none() && matches!(path.try_exists(), Ok(false));
    Ok((path, if is_absent { Vec::new() } else { files::read_configuration(path)? }))
}

impl Site {
    pub fn read(file: Option<&Path>) -> Result<Self> {
        let (path, text) = read(file)?;
        let Config { host, settings } =
            Config::parse(&text, None).with_context(|| shown(path).to_string())?;
        Ok(Self { file: file.map(std::path::absolute).transpose()?, host, settings })
    }

    pub fn file(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new(site::CONFIGURATION))
    }

    pub fn settings_now(&self) -> Result<Settings> {
        let path = self.file();
        // A file that is gone for a moment must not put a cluster back to the defaults.
        let text = files::read_configuration(path)?;
        Config::parse_again(&text, &self.host).with_context(|| shown(path).to_string())
    }

    /// None if the store is a file in [`Self::store`].
    pub fn database(&self) -> Result<Option<drover_store::Database>> {
        Ok(self.host.store.as_ref().map(|url| url.expose().parse()).transpose()?)
    }

    pub fn warn_of_open_password(&self) {
        let path = self.file();
        if self.host.store.as_ref().is_some_and(StoreUrl::holds_password)
            && path.metadata().is_ok_and(|file| file.mode() & 0o004 != 0)
        {
            note(format_args!(
                "every user may read the database's password in {}; move it to a file of mode 0600, and name that with passfile= in the URL",
                shown(path)
            ));
        }
    }

    pub fn store(&self) -> PathBuf {
        self.host.state_dir.join("store")
    }

    pub fn credentials(&self) -> PathBuf {
        self.host.state_dir.join("credentials")
    }

    pub fn papers(&self) -> PathBuf {
        self.credentials().join("node")
    }

    pub fn known_controllers(&self) -> PathBuf {
        self.credentials().join("controllers")
    }

    pub fn spool(&self) -> PathBuf {
        self.host.state_dir.join("spool")
    }

    /// True also for a host that has no role yet.
    pub fn runs_jobs(&self) -> bool {
        self.spool().exists() || !self.commands().exists()
    }

    pub fn commands(&self) -> PathBuf {
        self.host.state_dir.join("bin")
    }

    pub fn door(&self) -> PathBuf {
        self.host.run_dir.join(site::DOOR)
    }

    /// Makes a private directory in the state directory, and locks it for as long as the file lives.
    pub fn occupy(&self, private: &Path, who: &str) -> Result<File> {
        rustix::process::umask(Mode::from_raw_mode(0o022));
        for directory in [&self.host.state_dir, &self.host.run_dir] {
            files::make_top(directory).context(
                "run this as root, or give --config a file that sets state_dir and run_dir to directories of your own",
            )?;
        }
        files::make_directory(private, files::PRIVATE)?;
        daemon::lock(&private.join("daemon.lock"), who)
    }

    /// Returns where the daemon's own door goes. The controller's is the better one for a host's
    /// commands, so it displaces an agent's.
    pub fn publish(&self, is_controller: bool) -> Result<PathBuf> {
        let run_dir = &self.host.run_dir;
        // A controller and an agent may start on one host at once.
        let turn = files::open_private(&run_dir.join("links.lock"))?;
        turn.lock().with_context(|| format!("cannot lock a file in {}", shown(run_dir)))?;
        files::make_directory(&self.commands(), files::for_users(0o755))?;
        files::link_commands(&self.commands())?;
        files::replace(&run_dir.join(site::COMMANDS), |fresh| symlink(self.commands(), fresh))?;
        let own = if is_controller { "controller.sock" } else { "agent.sock" };
        if is_controller || !self.store().exists() {
            files::replace(&self.door(), |fresh| symlink(own, fresh))?;
        }
        let barriers = [run_dir, &self.host.state_dir].map(|path| files::barrier_to_users(path));
        if rustix::process::geteuid().is_root()
            && let Some(barrier) = barriers.into_iter().flatten().next()
        {
            note(format_args!(
                "other users are shut out, as they may not search {}",
                shown(barrier)
            ));
        }
        Ok(run_dir.join(own))
    }
}
