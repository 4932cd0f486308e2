//! A cluster of `drover up` with one real node, for the parts that need a real `srun`.

use std::io::Read;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use drover_client::{ClusterDir, Daemon};

use crate::Options;
use crate::fleet::{Fleet, Way};
use crate::probe::Probe;
use crate::site::Commands;

pub struct Local {
    commands: Commands,
    cluster: ClusterDir,
}

/// The processes that a step passes through, as far as the real node.
pub struct Carriers {
    pub controller: Probe,
    pub agent: Probe,
    pub supervisor: Probe,
    pub srun: Probe,
}

impl Local {
    pub fn start(options: &Options) -> Result<Self> {
        let commands = Commands::new(options, ClusterDir::at("cluster").door())?;
        let cluster = ClusterDir::at(commands.path("cluster"));
        let local = Self { commands, cluster };
        local.commands.output("drover up --dir cluster --nodes 1 --cpus 4 --memory 8000")?;
        Ok(local)
    }

    /// Adds simulated nodes, until there are so many in all.
    pub fn grow_to(&self, nodes: u32) -> Result<Fleet> {
        let controller = self.cluster.home_of(&Daemon::Controller).join("peers.sock");
        let way = Way::Local { controller, sockets: self.commands.path("") };
        let fleet = Fleet::start(way, 2..=nodes)?;
        fleet.let_finish(nodes);
        self.commands.output(&format!("scontrol update PartitionName=main Nodes=n[1-{nodes}]"))?;
        Ok(fleet)
    }

    pub fn controller(&self) -> Result<Probe> {
        self.probe(&Daemon::Controller)
    }

    fn probe(&self, daemon: &Daemon) -> Result<Probe> {
        let pid = self.cluster.pid_of(daemon)?.with_context(|| format!("{daemon} has stopped"))?;
        Probe::of(pid.as_raw_nonzero().get().unsigned_abs())
    }

    /// Runs a step whose tasks print `bytes` between them, and then wait for the end of their input.
    /// Returns the seconds that it took, and what `look` saw while they waited.
    pub fn srun<T>(
        &self,
        options: &str,
        script: &str,
        bytes: u64,
        look: impl FnOnce(Carriers) -> Result<T>,
    ) -> Result<(f64, T)> {
        let mut command = self.commands.command(&format!("srun {options} sh -c"));
        command
            .arg(format!("[ $SLURM_PROCID != 0 ] || echo $PPID >supervisor; {script}; exec cat"));
        let since = Instant::now();
        let mut srun = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = srun.stdout.as_mut().context("srun has no output")?;
        let printed = std::io::copy(&mut output.take(bytes), &mut std::io::sink())?;
        ensure!(printed == bytes, "srun printed {printed} bytes, and not {bytes}");
        let supervisor = std::fs::read_to_string(self.commands.path("supervisor"))?;
        let seen = look(Carriers {
            controller: self.controller()?,
            agent: self.probe(&Daemon::Agent("n1".into()))?,
            supervisor: Probe::of(supervisor.trim().parse()?)?,
            srun: Probe::of(srun.id())?,
        })?;
        let status = srun.wait()?;
        ensure!(status.success(), "srun ended with {status}");
        Ok((since.elapsed().as_secs_f64(), seen))
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        let _ = self.commands.output("drover down --dir cluster");
    }
}
