//! A system to nest in, started by root inside namespaces of its own, and an ordinary user of it.

use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command};

use crate::harness::{
    Cluster, OTHER_USER, Ran, Running, await_output, keep_namespaces, lacks, lacks_hosts, source,
    wait_until,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum System {
    Slurm,
    /// Drover, through its own `srun`.
    Drover,
    /// Drover, through `qsub` and the TM library.
    Pbs,
    Ssh,
}

/// Every name leads to loopback, which is the only interface. The user has an account, a home and a
/// `TMPDIR` there alone.
const SURROUNDINGS: &str = r#"set -e
    echo head >/proc/sys/kernel/hostname
    ip link set lo up; ip address add 127.0.0.2/8 dev lo
    mount -n -t tmpfs none /run
    echo 127.0.0.1 localhost head n1 n2 n3 n4 >etc-hosts
    { cat /etc/passwd; echo "researcher:x:$ID:$ID::$PWD/home:/bin/bash"; } >etc-passwd
    { cat /etc/group; echo "researcher:x:$ID:"; } >etc-group
    for file in hosts passwd group; do mount -n --bind "etc-$file" "/etc/$file"; done
    install -d -o "$ID" -m 700 home home/.ssh
    mkdir tmp; mount -n -t tmpfs -o "uid=$ID,mode=700" none tmp"#;

const SSHD: &str = r#"set -e
    mkdir /run/sshd
    ssh-keygen -q -t ed25519 -N '' -f host-key
    ssh-keygen -q -t ed25519 -N '' -f home/.ssh/id_ed25519
    cp home/.ssh/id_ed25519.pub home/.ssh/authorized_keys
    echo "n1,n2,n3 $(cat host-key.pub)" >home/.ssh/known_hosts
    chown -R "$ID" home
    printf '%s\n' "ListenAddress 127.0.0.1" "HostKey $PWD/host-key" "PidFile $PWD/sshd.pid" \
        "StrictModes no" "SetEnv TMPDIR=$PWD/tmp" >sshd.conf
    /usr/sbin/sshd -f "$PWD/sshd.conf" -E "$PWD/sshd.log"
    until [ -s sshd.pid ]; do sleep 0.05; done"#;

pub struct Outer {
    pub system: System,
    namespaces: Child,
    pub files: Cluster,
}

impl Outer {
    /// None if the test must be skipped.
    pub fn start(system: System) -> Option<Self> {
        let programs: &[&str] = match system {
            System::Slurm => &["slurmctld", "slurmd", "slurmdbd", "munged", "mariadbd"],
            System::Ssh => &["sshd"],
            System::Drover | System::Pbs => &[],
        };
        let is_missing =
            |name: &&str| lacks(name, std::fs::exists(format!("/usr/sbin/{name}")).unwrap());
        if lacks_hosts() || programs.iter().any(is_missing) {
            return None;
        }
        let outer = Self { system, namespaces: keep_namespaces(), files: Cluster::not_started() };
        outer.as_root(SURROUNDINGS).succeeded();
        let start = match system {
            System::Slurm => &format!("{:?} up slurm", source("scripts/reference-slurm")),
            System::Ssh => SSHD,
            System::Drover | System::Pbs => {
                "drover up --dir outer --nodes 4 --cpus 4 --memory 4000 --gpus a100:2"
            }
        };
        outer.as_root(start).succeeded();
        Some(outer)
    }

    fn shell(&self, is_root: bool, line: &str) -> Command {
        let mut command = Command::new("/usr/bin/nsenter");
        command.args(["--net", "--mount", "--uts", &format!("--target={}", self.namespaces.id())]);
        let path = |name| self.files.path(name).display().to_string();
        let own = self.files.directory().with_file_name("bin");
        let mut search = format!("{}:/usr/bin:/bin:/usr/sbin:/sbin", own.display());
        command.env_clear().env("LC_ALL", "C").env("ID", OTHER_USER.to_string());
        if !is_root {
            command.args([format!("--setuid={OTHER_USER}"), format!("--setgid={OTHER_USER}")]);
            command.env("HOME", path("home")).env("TMPDIR", path("tmp"));
        }
        match self.system {
            System::Slurm => drop(command.env("SLURM_CONF", path("slurm/slurm.conf"))),
            System::Drover | System::Pbs => {
                search = format!("{}:{search}", path("outer/commands"));
                command.env("DROVER_SOCKET", path("outer/door.sock"));
            }
            System::Ssh => {}
        }
        command.args(["env", "--chdir", &path(""), "/bin/bash", "--norc", "-c", line]);
        command.env("PATH", search);
        command
    }

    #[track_caller]
    pub fn as_root(&self, line: &str) -> Ran {
        Running::start(self.shell(true, line)).wait()
    }

    /// As the user, outside any job.
    #[track_caller]
    pub fn run(&self, line: &str) -> Ran {
        Running::start(self.shell(false, line)).wait()
    }

    #[track_caller]
    pub fn await_output(&self, line: &str, expected: &str) {
        await_output(expected, || self.run(line));
    }

    /// Runs `drover nest OPTIONS -- bash -c SCRIPT` on n1 to n3, in a job that has 2 CPUs and
    /// 1000 MB of each.
    pub fn nest(&self, name: &'static str, options: &str, script: &str) -> Nest<'_> {
        self.nest_after("", "", name, options, script)
    }

    /// `request` adds to the outer job's options, and `prelude` runs in it first.
    pub fn nest_after(
        &self,
        request: &str,
        prelude: &str,
        name: &'static str,
        options: &str,
        script: &str,
    ) -> Nest<'_> {
        let hosts = if self.system == System::Ssh { "--hosts 'n[1-3]'" } else { "" };
        let work = self.files.path("");
        self.files.write(&format!("{name}.inner"), format!("set -e\n{script}"));
        let job = format!(
            "#!/bin/bash\ncd {work:?}\nexport TMPDIR=$PWD/tmp PATH={:?}:$PATH\n{prelude}
            drover nest {hosts} {options} -- bash {name}.inner >{name}.out 2>{name}.err &
            echo $! >{name}.pid; wait $!; echo $? >{name}.new; mv {name}.new {name}.status",
            self.files.directory().with_file_name("bin"),
        );
        self.files.write(&format!("{name}.job"), job);
        let submit = match self.system {
            System::Slurm | System::Drover => {
                format!("sbatch --parsable -N3 --ntasks-per-node=2 --mem=1000 {request} {name}.job")
            }
            System::Pbs => {
                format!("qsub -l select=3:ncpus=2:mem=1000mb -l place=scatter {request} {name}.job")
            }
            System::Ssh => format!("setsid -f bash {name}.job &>/dev/null"),
        };
        Nest { outer: self, name, job: self.run(&submit).succeeded() }
    }

    #[track_caller]
    pub fn await_nothing_running(&self) {
        self.await_nothing_running_but(&[]);
    }

    /// Waits until each of the user's processes has one of these in its command line.
    #[track_caller]
    pub fn await_nothing_running_but(&self, allowed: &[&str]) {
        let is_left = |(pid, words): &(i32, String)| {
            std::fs::metadata(format!("/proc/{pid}")).is_ok_and(|found| found.uid() == OTHER_USER)
                && !allowed.iter().any(|part| words.contains(part))
        };
        wait_until("nothing of the user's runs", || !self.files.processes().iter().any(is_left));
    }
}

impl Drop for Outer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.as_root("tail -n 20 ./*.err ./*.out queue/controller/{,agents/}*.log");
            eprintln!("{}{:?}", logs.stdout, self.files.processes());
        }
        let stop = match self.system {
            System::Slurm => &format!("{:?} down slurm", source("scripts/reference-slurm")),
            System::Ssh => "kill \"$(cat sshd.pid)\"",
            System::Drover | System::Pbs => "drover down --dir outer",
        };
        let stopped = self.as_root(stop);
        let _ = self.namespaces.wait();
        assert!(std::thread::panicking() || stopped.status == 0, "{stopped:#?}");
    }
}

pub struct Nest<'a> {
    outer: &'a Outer,
    name: &'static str,
    pub job: String,
}

impl Nest<'_> {
    fn read(&self, extension: &str) -> String {
        self.outer.files.read(&format!("{}.{extension}", self.name))
    }

    #[track_caller]
    pub fn wait(self) -> Ran {
        wait_until(&format!("the nest {} exits", self.name), || !self.read("status").is_empty());
        let status = self.read("status").trim().parse().unwrap();
        let (stdout, stderr) = (self.read("out"), self.read("err"));
        Ran { description: self.name.to_owned(), status, stdout, stderr }
    }

    pub fn signal(&self, signal: &str) {
        self.outer.run(&format!("kill -{signal} {}", self.read("pid"))).succeeded();
    }

    /// As the outer system does at the time limit. Nothing but the user ends a nest over ssh.
    pub fn end_allocation(&self) {
        match self.outer.system {
            System::Slurm | System::Drover => {
                drop(self.outer.run(&format!("scancel {}", self.job)).succeeded())
            }
            System::Pbs => drop(self.outer.run(&format!("qdel {}", self.job)).succeeded()),
            System::Ssh => self.signal("HUP"),
        }
    }
}
