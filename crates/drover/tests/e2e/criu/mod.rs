//! Ordinary users' jobs, saved and restored by the real CRIU. Each cluster has a network namespace
//! that its test made.

mod faults;
mod files;
mod images;
mod moves;
mod mpi;
mod operations;
mod surroundings;
mod tasks;

use std::ops::Deref;

use rustix::thread::UnshareFlags;

use crate::harness::{Cluster, USER, lacks_namespaces, lacks_program};

pub struct Saving(Cluster);

impl Deref for Saving {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Saving {
    /// None if the test must be skipped. The calling thread, and all that it starts, moves to new
    /// network and mount namespaces.
    pub fn start(toml: &str) -> Option<Self> {
        if lacks_namespaces() || lacks_program("criu") || lacks_program("ip") {
            return None;
        }
        let cluster = Cluster::in_namespaces(UnshareFlags::NEWNET);
        // CRIU's cache stays out of the machine's own /run.
        cluster.output("mount -t tmpfs run /run && ip link set lo up");
        cluster.write("drover.toml", toml);
        cluster.up("--nodes 4 --cpus 4 --memory 4000 --config drover.toml");
        Some(Self(cluster))
    }

    #[track_caller]
    pub fn user(&self, line: &str) -> String {
        self.run_as(USER, line).succeeded()
    }

    /// The script's output goes to `out`.
    #[track_caller]
    pub fn submit_script(&self, options: &str, script: &str) -> u64 {
        self.write("job.sh", format!("#!/bin/bash\n{script}\n"));
        self.user(&format!("sbatch --parsable --checkpoint -o out {options} job.sh"))
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub fn checkpoint(&self, operation: &str, job: impl std::fmt::Display) {
        self.user(&format!("scontrol checkpoint {operation} {job}"));
    }

    #[track_caller]
    pub fn migrate(&self, job: u64, nodes: &str) {
        self.user(&format!("drover migrate {job} --to '{nodes}'"));
        assert_eq!(self.output(&format!("squeue -h -j {job} -o %N")), nodes);
    }

    /// Starts the cluster again, with a CRIU that first waits at the gate that the file `phase` names.
    fn gate_criu(&self, toml: &str) {
        let (real, work) = (self.output("command -v criu"), self.path(""));
        let gated = format!(
            "#!/bin/sh -p\n[ $1 = swrk ] && (cd {work:?} && ./gate $(cat phase)) >/dev/null 2>&1\nexec {real} \"$@\"\n"
        );
        self.script("gated-criu", &gated);
        self.write("drover.toml", format!("criu = {:?}\n{toml}", self.path("gated-criu")));
        self.output("drover down");
        self.up("--config drover.toml");
    }

    /// Waits for a restore to fail, and returns what `scontrol checkpoint error` says of it.
    #[track_caller]
    fn refused_restart(&self, job: u64) -> String {
        assert_ne!(self.run_as(USER, &format!("scontrol checkpoint restart {job}")).status, 0);
        self.await_output(&format!("squeue -h -j {job} -o '%T %Q'"), "PENDING 0");
        let ran = self.run_as(USER, &format!("scontrol checkpoint error {job}"));
        ran.stdout + &ran.stderr
    }
}

fn numbers(range: std::ops::RangeInclusive<u32>, prefix: &str) -> String {
    range.map(|number| format!("{prefix}{number}\n")).collect()
}
