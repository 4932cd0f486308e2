//! Several controllers on one PostgreSQL database, and what users see when any of them fails.

mod between_hosts;
mod leader;
mod lifecycle;
mod outages;

use std::ops::Deref;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Cluster, Postgres, wait_until};

/// Two controllers, and nodes n1 and n2 with 4 CPUs each.
pub struct Pair {
    cluster: Cluster,
    postgres: Postgres,
}

impl Deref for Pair {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Pair {
    pub fn start(toml: &str) -> Self {
        let (postgres, cluster) = (Postgres::start(), Cluster::not_started());
        cluster.write("drover.toml", toml);
        let shape = "--nodes 2 --cpus 4 --memory 4000 --config drover.toml --controllers 2";
        cluster.up(&format!("{shape} --store '{}'", postgres.url()));
        Self { cluster, postgres }
    }

    /// Once both serve: the pids of the leader and of the standby.
    #[track_caller]
    pub fn controllers(&self) -> [i32; 2] {
        let mut pids = [0; 2];
        wait_until("one controller leads and one stands by", || {
            let status = self.status();
            let both = [&status["controller"], &status["standbys"][0]];
            pids = both.map(|one| one["pid"].as_i64().unwrap_or_default().try_into().unwrap());
            both.iter().all(|one| one["responding"] == true)
        });
        pids
    }
}

#[track_caller]
pub fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}
