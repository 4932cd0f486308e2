//! A cluster of hosts, each in network, mount and host-name namespaces of its own.
//!
//! They meet on a bridge that is in one more namespace, so no packet reaches the machine's own
//! network. Each has its own /run, /var/lib and /dev/shm, and all share the working directory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::command::{Ran, Running};
use super::{Cluster, lacks, lacks_program, wait_until};

/// `head` runs the controller.
const HOSTS: [&str; 5] = ["head", "login", "n1", "n2", "spare"];
const SWITCH: &str = "switch";
/// Every ordinary user on these hosts is also in this group.
pub const EXTRA_GROUP: u32 = 61999;

#[must_use]
pub fn lacks_hosts() -> bool {
    let tried = Command::new("unshare").args(["--net", "--mount", "--uts", "true"]).output();
    lacks("root, to make namespaces", tried.is_ok_and(|ran| ran.status.success()))
        || lacks_program("ip")
        || lacks_program("nft")
}

pub struct Hosts {
    /// A process that keeps each host's namespaces, and ends when its input is closed.
    keepers: BTreeMap<&'static str, Child>,
    daemons: RefCell<BTreeMap<String, Child>>,
    /// For the shared directory and its gates. It runs no cluster of its own.
    pub files: Cluster,
}

impl Hosts {
    /// The controller on `head`, a login node `login`, and `n1` and `n2` with 4 CPUs and 4000 MB.
    /// `toml` is added to the controller's configuration.
    pub fn start(toml: &str) -> Self {
        let hosts = Self::with_controller(toml);
        for (host, role) in [("login", "login"), ("n1", "compute"), ("n2", "compute")] {
            hosts.join(host, &hosts.token(&format!("--role {role}"))).succeeded();
            hosts.start_daemon(host);
        }
        hosts.await_output("head", "drover credentials | grep -c connected", "3");
        hosts.await_output("head", "sinfo -h -o '%N %T'", "n[1-2] idle");
        hosts
    }

    pub fn with_controller(toml: &str) -> Self {
        let hosts = Self::bare();
        hosts.configure(toml);
        hosts.start_daemon("head");
        hosts.await_output("head", "drover credentials | wc -l", "1");
        hosts
    }

    /// Wired together, with nothing running.
    pub fn bare() -> Self {
        let files = Cluster::not_started();
        let keepers = HOSTS.into_iter().chain([SWITCH]).map(|host| (host, keep_namespaces()));
        let hosts = Self { keepers: keepers.collect(), daemons: RefCell::default(), files };
        hosts.output(SWITCH, "ip link add br0 up type bridge");
        let names = HOSTS.map(|host| format!("{} {host}\n", Self::address(host))).concat();
        hosts.files.write("etc-hosts", format!("127.0.0.1 localhost\n{names}"));
        for host in HOSTS {
            let (pid, address) = (hosts.keepers[host].id(), Self::address(host));
            let cable =
                format!("ip link add to-{host} up master br0 type veth peer name eth0 netns {pid}");
            hosts.output(SWITCH, &cable);
            let set_up = format!(
                "set -e; echo {host} >/proc/sys/kernel/hostname
                ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up
                mkdir -p ../{host}; mount -n --bind ../{host} /var/lib; mount -n --bind etc-hosts /etc/hosts
                mount -n -t tmpfs -o mode=755,noexec none /run; mount -n -t tmpfs none /dev/shm"
            );
            hosts.output(host, &set_up);
            // A node's cgroups are named after its state's path, which must differ between tests.
            let state = hosts.state(host);
            let own = format!("state_dir = {state:?}\nagent_cpus = 4\nagent_memory = 4000\n");
            hosts.files.write(&format!("{host}.toml"), own);
        }
        hosts
    }

    pub fn address(host: &str) -> String {
        format!("10.77.0.{}", HOSTS.iter().position(|known| *known == host).unwrap() + 1)
    }

    /// What the host knows as /var/lib/drover.
    pub fn state(&self, host: &str) -> PathBuf {
        self.files.directory().with_file_name(host).join("drover")
    }

    /// Writes the controller's file, in which `toml` starts at line 2.
    pub fn configure(&self, toml: &str) {
        self.files.write("head.toml", format!("controller = 'head'\n{toml}"));
    }

    /// The login node has no configuration at all.
    fn configuration(&self, host: &str) -> String {
        if host == "login" { String::new() } else { format!("--config {host}.toml") }
    }

    pub fn token(&self, options: &str) -> String {
        self.output("head", &format!("drover token {options}"))
    }

    /// `arguments` are a token, and any options.
    pub fn join(&self, host: &str, arguments: &str) -> Ran {
        self.run(host, &format!("drover join {} {arguments}", self.configuration(host)))
    }

    /// The controller on `head`, and an agent on any other.
    pub fn start_daemon(&self, host: &str) {
        let daemon = if host == "head" { "controller" } else { "agent" };
        self.start_as(0, host, host, &format!("drover {daemon} {}", self.configuration(host)));
    }

    /// Runs a daemon, which `name` stands for from then on.
    pub fn start_as(&self, uid: u32, host: &str, name: &str, line: &str) {
        let log = self.files.path(&format!("{name}.log"));
        let log = File::options().append(true).create(true).open(log).unwrap();
        let mut command = self.shell(host, uid, &format!("exec {line}"));
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).process_group(0);
        let former = self.daemons.borrow_mut().insert(name.to_owned(), command.spawn().unwrap());
        assert!(former.is_none(), "{name} is still running");
    }

    pub fn log(&self, daemon: &str) -> String {
        self.files.read(&format!("{daemon}.log"))
    }

    pub fn signal(&self, daemon: &str, signal: Signal) {
        kill_process(Pid::from_child(&self.daemons.borrow()[daemon]), signal).unwrap();
    }

    #[track_caller]
    pub fn await_exit(&self, daemon: &str) {
        let has_exited = || self.daemons.borrow_mut().get_mut(daemon).unwrap().try_wait().unwrap();
        wait_until(&format!("the daemon on {daemon} exits"), || has_exited().is_some());
        self.daemons.borrow_mut().remove(daemon);
    }

    #[track_caller]
    pub fn stop_daemon(&self, daemon: &str, signal: Signal) {
        self.signal(daemon, signal);
        self.await_exit(daemon);
    }

    /// Silently drops every packet between the host and the others, until [`Self::reconnect`].
    pub fn cut_off(&self, host: &str) {
        self.drop_packets(host, "10.77.0.0/24");
    }

    /// The same, but only between these two.
    pub fn cut_between(&self, host: &str, other: &str) {
        self.drop_packets(host, &Self::address(other));
    }

    fn drop_packets(&self, host: &str, others: &str) {
        let rules = format!(
            "table ip cut {{
                chain in {{ type filter hook input priority 0; iif eth0 ip saddr {others} drop; }}
                chain out {{ type filter hook output priority 0; oif eth0 ip daddr {others} drop; }}
            }}"
        );
        self.output(host, &format!("nft -f - <<<'{rules}'"));
    }

    pub fn reconnect(&self, host: &str) {
        self.output(host, "nft delete table ip cut");
    }

    fn shell(&self, host: &str, uid: u32, line: &str) -> Command {
        let mut command = Command::new("/usr/bin/nsenter");
        command.args([
            "--net",
            "--mount",
            "--uts",
            &format!("--target={}", self.keepers[host].id()),
        ]);
        if uid != 0 {
            command.args(["setpriv", &format!("--reuid={uid}"), &format!("--regid={uid}")]);
            command.arg(format!("--groups={EXTRA_GROUP}"));
        }
        command.args(["env", "--chdir"]).arg(self.files.path(""));
        command.args(["/bin/bash", "--norc", "-c", line]).env_clear();
        let own = self.files.directory().with_file_name("bin");
        let path = format!("/run/drover/commands:{}:/usr/bin:/bin:/usr/sbin:/sbin", own.display());
        command.env("PATH", path).env("HOME", self.files.path("")).env("LC_ALL", "C");
        command
    }

    pub fn spawn_as(&self, uid: u32, host: &str, line: &str) -> Running {
        Running::start(self.shell(host, uid, line))
    }

    #[track_caller]
    pub fn run_as(&self, uid: u32, host: &str, line: &str) -> Ran {
        self.spawn_as(uid, host, line).wait()
    }

    #[track_caller]
    pub fn run(&self, host: &str, line: &str) -> Ran {
        self.run_as(0, host, line)
    }

    #[track_caller]
    pub fn output(&self, host: &str, line: &str) -> String {
        self.run(host, line).succeeded()
    }

    #[track_caller]
    pub fn await_output(&self, host: &str, line: &str, expected: &str) {
        super::await_output(expected, || self.run(host, line));
    }

    /// From the login node. Returns the job's id.
    #[track_caller]
    pub fn submit_as(&self, uid: u32, arguments: &str) -> u64 {
        let line = format!("drover sbatch --parsable {arguments}");
        self.run_as(uid, "login", &line).succeeded().parse().unwrap()
    }

    #[track_caller]
    pub fn await_state(&self, job: u64, state: &str) {
        self.await_output("head", &format!("drover squeue -h -t all -j {job} -o %T"), state);
    }

    /// The host's socket for commands, as this process can reach it.
    pub fn door(&self, host: &str) -> PathBuf {
        format!("/proc/{}/root/run/drover/door.sock", self.keepers[host].id()).into()
    }

    /// Does `work` on a thread whose sockets are the host's.
    pub fn within<T: Send>(&self, host: &str, work: impl FnOnce() -> T + Send) -> T {
        let network = File::open(format!("/proc/{}/ns/net", self.keepers[host].id())).unwrap();
        let entered = || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(entered).join().unwrap())
    }
}

pub fn keep_namespaces() -> Child {
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--uts", "sh", "-c", "echo; read -r _"]);
    let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // Until it speaks, entering its namespaces would be entering the machine's.
    std::io::Read::read_exact(keeper.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    keeper
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for (name, mut daemon) in self.daemons.take() {
            let _ = daemon.kill();
            let _ = daemon.wait();
            if std::thread::panicking() {
                eprintln!("==> {name} <==\n{}", self.log(&name));
            }
        }
        let cleared = HOSTS.map(|host| drover_node::agent::clear(&self.state(host).join("spool")));
        for keeper in self.keepers.values_mut() {
            let _ = keeper.wait();
        }
        assert!(std::thread::panicking() || cleared.iter().all(Result::is_ok), "{cleared:?}");
    }
}
