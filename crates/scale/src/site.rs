//! The controller of a cluster of hosts, on loopback, with its commands.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result, ensure};
use drover_client::{Client, Patience};
use drover_model::{JobFilter, JobId};
use drover_wire::SOCKET_VARIABLE;
use tempfile::TempDir;

use crate::fleet::{Fleet, Way};
use crate::probe::Probe;
use crate::{Options, wait_until};

/// Below the ports that the kernel gives to outgoing connections.
static NEXT_PORT: AtomicU16 = AtomicU16::new(17400);

/// A scratch directory, and the commands of the cluster that lives in it.
pub struct Commands {
    program: PathBuf,
    directory: TempDir,
    door: PathBuf,
}

impl Commands {
    pub fn new(options: &Options, door: impl AsRef<Path>) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("drover-scale-").tempdir()?;
        let program = options.drover.canonicalize().context("cannot find what --drover names")?;
        Ok(Self { program, door: directory.path().join(door), directory })
    }

    /// The first word is `drover` or one of Slurm's commands. The caller's variables stay out.
    pub fn command(&self, line: &str) -> Command {
        let (mut command, mut words) = (Command::new(&self.program), line.split_whitespace());
        command.arg0(words.next().unwrap_or_default()).args(words);
        command.env_clear().env("PATH", "/usr/bin:/bin").env(SOCKET_VARIABLE, &self.door);
        command.current_dir(&self.directory).stdin(Stdio::null());
        command
    }

    pub fn output(&self, line: &str) -> Result<String> {
        output_of(&mut self.command(line))
    }

    pub fn client(&self) -> Client {
        Client::at(&self.door).with_patience(Patience::For(crate::DEADLINE))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let ran = command.output()?;
    let arguments: Vec<_> = command.get_args().collect();
    ensure!(ran.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&ran.stderr));
    Ok(String::from_utf8(ran.stdout)?)
}

pub struct Site {
    controller: Child,
    pub commands: Commands,
}

fn spawn_controller(commands: &Commands) -> Result<Child> {
    let log = File::options().create(true).append(true).open(commands.path("log"))?;
    Ok(commands.command("drover controller --config drover.toml").stderr(log).spawn()?)
}

impl Site {
    pub fn start(options: &Options) -> Result<Self> {
        let commands = Commands::new(options, "run/controller.sock")?;
        // No other process has this loopback address, so the port is free there.
        let [_, high, middle, low] = std::process::id().to_be_bytes();
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let configuration = format!(
            "controller = \"127.{}.{middle}.{low}:{port}\"\nstate_dir = {:?}\nrun_dir = {:?}\n",
            high + 1,
            commands.path("state"),
            commands.path("run")
        );
        std::fs::write(commands.path("drover.toml"), configuration)?;
        let mut site = Self { controller: spawn_controller(&commands)?, commands };
        site.await_service()?;
        Ok(site)
    }

    fn await_service(&mut self) -> Result<()> {
        let client = self.commands.client().with_patience(Patience::NONE);
        wait_until("the controller serves", || {
            let log = || std::fs::read_to_string(self.commands.path("log")).unwrap_or_default();
            ensure!(self.controller.try_wait()?.is_none(), "the controller has exited: {}", log());
            Ok(client.jobs(JobFilter::job(JobId(1))).is_ok())
        })
    }

    /// As a crash would.
    pub fn kill(&mut self) -> Result<()> {
        self.controller.kill()?;
        Ok(self.controller.wait().map(drop)?)
    }

    /// Returns once it answers.
    pub fn start_again(&mut self) -> Result<()> {
        self.controller = spawn_controller(&self.commands)?;
        self.await_service()
    }

    pub fn probe(&self) -> Result<Probe> {
        Probe::of(self.controller.id())
    }

    pub fn store(&self) -> PathBuf {
        self.commands.path("state/store/drover.db")
    }

    /// Each joins with a token, and connects through TLS with a certificate of its own.
    pub fn add_nodes(&self, count: u32) -> Result<Fleet> {
        let token = format!("drover token --config drover.toml --uses {count}");
        Fleet::start(Way::Joining(self.commands.output(&token)?.parse()?), 1..=count)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
