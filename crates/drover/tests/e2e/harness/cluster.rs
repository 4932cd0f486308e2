//! A cluster in a scratch directory, stopped and checked for leftovers when it is dropped.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use rustix::thread::UnshareFlags;
use serde_json::Value;
use tempfile::TempDir;

use super::command::{Ran, Running};
use super::{process, wait_until};

const SHAPE: &str = "--nodes 4 --cpus 4 --memory 4000";

/// `./gate NAME` makes NAME.in and waits for NAME.go, which holds a job open for as long as needed.
const GATE: &str = "#!/bin/sh\ntouch \"$1.in\"\nwhile [ ! -e \"$1.go\" ] && [ -e \"$1.in\" ]; do sleep 0.1; done\n";

/// Commands see `$CLUSTER`, the directory of a cluster that is not the personal one.
pub struct Cluster {
    scratch: TempDir,
    owner: Option<u32>,
    personal: bool,
}

impl Cluster {
    /// Nodes n1 to n4, each with 4 CPUs and 4000 MB.
    pub fn start() -> Self {
        Self::start_with(SHAPE)
    }

    pub fn start_with(options: &str) -> Self {
        let cluster = Self::not_started();
        cluster.up(options);
        cluster
    }

    /// The same nodes as [`Cluster::start`], with a configuration file.
    pub fn configured(toml: &str) -> Self {
        let cluster = Self::not_started();
        cluster.write("drover.toml", toml);
        cluster.up(&format!("{SHAPE} --config drover.toml"));
        cluster
    }

    pub fn not_started() -> Self {
        Self::prepare(None, false)
    }

    /// Not started. The calling thread, and all that it starts, moves to a new mount namespace, and
    /// to any others that are named. Needs root.
    pub fn in_namespaces(others: UnshareFlags) -> Self {
        assert!(!others.contains(UnshareFlags::FILES));
        // SAFETY: the table of descriptors is not among what is unshared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | others) }.unwrap();
        let cluster = Self::not_started();
        cluster.output("mount --make-rprivate /");
        cluster
    }

    /// An empty home directory, nothing configured, and only `drover` on `PATH`. The commands of
    /// a test that runs as root run as an ordinary user.
    pub fn personal() -> Self {
        Self::prepare(rustix::process::geteuid().is_root().then_some(super::USER), true)
    }

    fn prepare(owner: Option<u32>, personal: bool) -> Self {
        let scratch = tempfile::Builder::new().prefix("drover-test-").tempdir().unwrap();
        let cluster = Self { scratch, owner, personal };
        for (directory, mode) in [("", 0o755), ("bin", 0o755), ("home", 0o700), ("work", 0o1777)] {
            let path = cluster.scratch(directory);
            fs::create_dir_all(&path).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        }
        std::os::unix::fs::chown(cluster.scratch("home"), owner, owner).unwrap();
        // Other users may have no way into the build directory.
        let mut install = Command::new("sh");
        install.args(["-c", r#"ln "$@" || cp "$@""#, "install", env!("CARGO_BIN_EXE_drover")]);
        install.arg(std::env::current_exe().unwrap().with_file_name("libdrover_tm.so"));
        install.arg(cluster.scratch("bin"));
        Running::start(install).wait().succeeded();
        cluster.script("gate", GATE);
        cluster
    }

    fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().canonicalize().unwrap().join(name)
    }

    /// A path in the directory where commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch("work").join(name)
    }

    pub fn directory(&self) -> PathBuf {
        self.scratch("cluster")
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Writes an executable.
    pub fn script(&self, name: &str, text: &str) {
        // A file that this process had open while another test forked would be "text file busy".
        self.write(&format!("{name}.text"), text);
        self.output(&format!("install -m 755 {name}.text {name}"));
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    fn shell(&self, user: Option<u32>, line: &str) -> Command {
        let inherited = std::env::var("PATH").unwrap();
        let mut path = vec![self.scratch("bin")];
        path.extend(std::env::split_paths(if user.is_some() {
            "/usr/bin:/bin"
        } else {
            &inherited
        }));
        let mut command = Command::new("/bin/bash");
        command.args(["--norc", "-c", line]).current_dir(self.path("")).env_clear();
        command.env("HOME", self.scratch("home")).env("LC_ALL", "C");
        if !self.personal {
            path.insert(0, self.directory().join("commands"));
            command.env("CLUSTER", self.directory());
            command.envs(super::user_manager().map(|path| ("XDG_RUNTIME_DIR", path)));
            command.env("DROVER_SOCKET", self.directory().join("door.sock"));
        }
        command.env("PATH", std::env::join_paths(path).unwrap());
        if let Some(uid) = user {
            command.uid(uid).gid(uid);
        }
        command
    }

    pub fn spawn(&self, line: &str) -> Running {
        Running::start(self.shell(self.owner, line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Ran {
        self.spawn(line).wait()
    }

    /// Needs root.
    #[track_caller]
    pub fn run_as(&self, uid: u32, line: &str) -> Ran {
        Running::start(self.shell(Some(uid), line)).wait()
    }

    /// The output, without its last line end, of a command that must succeed.
    #[track_caller]
    pub fn output(&self, line: &str) -> String {
        self.run(line).succeeded()
    }

    /// Returns the job's id.
    #[track_caller]
    pub fn submit(&self, arguments: &str) -> u64 {
        self.output(&format!("drover sbatch --parsable {arguments}")).parse().unwrap()
    }

    #[track_caller]
    pub fn await_output(&self, line: &str, expected: &str) {
        super::await_output(expected, || self.run(line));
    }

    #[track_caller]
    pub fn await_state(&self, job: impl std::fmt::Display, state: &str) {
        self.await_output(&format!("drover squeue -h -t all -j {job} -o %T"), state);
    }

    /// Waits until the job has left the queue, and returns these fields of `sacct` for it.
    #[track_caller]
    pub fn finish(&self, job: impl std::fmt::Display, fields: &str) -> String {
        self.await_output(&format!("drover squeue -h -j {job} -o %i && echo gone"), "gone");
        self.output(&format!("drover sacct -nXP -j {job} -o {fields}"))
    }

    #[track_caller]
    pub fn await_file(&self, name: &str) {
        wait_until(&format!("there is a file {name}"), || self.path(name).exists());
    }

    #[track_caller]
    pub fn await_text(&self, file: &str, text: &str) {
        wait_until(&format!("{file} has {text:?}"), || self.read(file).contains(text));
    }

    #[track_caller]
    pub fn await_gate(&self, name: &str) {
        self.await_file(&format!("{name}.in"));
    }

    pub fn open_gate(&self, name: &str) {
        self.write(&format!("{name}.go"), "");
    }

    #[track_caller]
    pub fn up(&self, options: &str) {
        self.output(&format!("drover up --dir \"$CLUSTER\" {options}"));
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.run("drover status --json").json()
    }

    /// Of "controller", or of a node's agent.
    #[track_caller]
    pub fn pid(&self, daemon: &str) -> Option<i32> {
        let status = self.status();
        let mut agents = status["agents"].as_array().unwrap().iter();
        let entry = match daemon {
            "controller" => &status["controller"],
            name => agents.find(|agent| agent["name"] == name).unwrap(),
        };
        entry["pid"].as_i64().map(|pid| pid.try_into().unwrap())
    }

    /// `kill -9`, without waiting for the effect.
    #[track_caller]
    pub fn kill(&self, daemons: &[&str]) {
        let pids: Vec<i32> = daemons.iter().map(|daemon| self.pid(daemon).unwrap()).collect();
        for pid in pids {
            process::signal(pid, Signal::KILL);
        }
    }

    /// The pid and command line of each process that runs this cluster's binary or in its directories.
    pub fn processes(&self) -> Vec<(i32, String)> {
        process::under(&self.scratch(""))
    }

    /// Of the processes whose command lines have all of these in them.
    pub fn pids_with(&self, phrases: &[&str]) -> Vec<i32> {
        let mut processes = self.processes();
        processes.retain(|(_, words)| phrases.iter().all(|phrase| words.contains(phrase)));
        processes.into_iter().map(|(pid, _)| pid).collect()
    }

    #[track_caller]
    pub fn await_exit(&self, pids: &[i32]) {
        wait_until(&format!("{pids:?} have exited"), || {
            self.processes().iter().all(|(pid, _)| !pids.contains(pid))
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let line = r#"
            tail -n 20 "$CLUSTER"/{controller,nodes/*}/daemon.log
            if [[ -z $CLUSTER || -d $CLUSTER/controller ]]; then timeout 100 drover down; fi"#;
        let down = self.run(line);
        let since = std::time::Instant::now();
        // The children of a command that was just killed may need a moment.
        wait_until("processes end", || {
            self.processes().is_empty() || since.elapsed().as_secs() > 20
        });
        let left = self.processes();
        for (pid, _) in &left {
            process::signal_if_alive(*pid, Signal::KILL);
        }
        if std::thread::panicking() {
            eprintln!("{}{}", down.stdout, down.stderr);
        } else {
            down.succeeded();
            assert_eq!(left, [], "processes outlived `drover down`");
        }
    }
}
