//! Debian's PostgreSQL in a scratch directory, for tests. It is killed and removed on drop.
//!
//! Its superuser is `drover`, and needs no password. Whatever goes wrong here is a panic.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// The server refuses to run as root, and `initdb` needs an account: this is `nobody`.
const OWNER: u32 = 65534;
const USUAL_PORT: u16 = 5432;
const DEADLINE: Duration = Duration::from_secs(120);

/// Killing the server loses nothing without `fsync`: only the machine's crash would.
const SETTINGS: &str = "fsync = off
shared_buffers = 32MB
dynamic_shared_memory_type = mmap
max_connections = 100
";

#[derive(Default)]
pub struct Options {
    /// An address to listen on, besides the socket.
    pub listen: Option<&'static str>,
    /// A network namespace to run in.
    pub netns: Option<PathBuf>,
    /// Where to put its directory.
    pub parent: Option<PathBuf>,
    /// Lines for `postgresql.conf`.
    pub settings: Vec<String>,
}

pub struct Postgres {
    scratch: TempDir,
    options: Options,
    port: u16,
    server: Mutex<Option<Child>>,
}

/// One of PostgreSQL's programs, of the newest version that is installed.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|version| version.path().join("bin"));
    let found = found.filter(|programs| programs.join("postgres").exists()).max();
    found.map_or_else(|| name.into(), |programs| programs.join(name))
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let ran = command.output().expect("PostgreSQL must be installed, as scripts/test does");
    assert!(ran.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8_lossy(&ran.stdout).trim_end().to_owned()
}

#[track_caller]
fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let since = Instant::now();
    while !condition() {
        assert!(since.elapsed() < DEADLINE, "gave up waiting until PostgreSQL {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Postgres {
    /// On a Unix socket alone, which any network namespace can reach.
    pub fn start() -> Self {
        Self::start_with(Options::default())
    }

    pub fn start_with(options: Options) -> Self {
        let parent = options.parent.clone().unwrap_or_else(std::env::temp_dir);
        let scratch = tempfile::Builder::new().prefix("drover-pg-").tempdir_in(parent);
        let scratch = scratch.expect("a scratch directory");
        fs::set_permissions(scratch.path(), Permissions::from_mode(0o755)).expect("chmod");
        let port = match (options.listen, &options.netns) {
            (Some(address), None) => {
                let free = TcpListener::bind((address, 0)).and_then(|socket| socket.local_addr());
                free.expect("a free port").port()
            }
            _ => USUAL_PORT,
        };
        let postgres = Self { scratch, options, port, server: Mutex::new(None) };
        postgres.give(postgres.directory());
        postgres.initialise();
        postgres.start_again();
        postgres.sql_in("postgres", "CREATE DATABASE drover");
        postgres
    }

    fn initialise(&self) {
        let mut initdb = Command::new(program("initdb"));
        initdb.args(["--no-sync", "--auth=trust", "--username=drover", "--encoding=UTF8"]);
        initdb.args(["--locale=C", "--wal-segsize=1", "data"]).current_dir(self.directory());
        if is_root() {
            initdb.uid(OWNER).gid(OWNER);
        }
        output(&mut initdb);
        let (directory, address) = (self.directory().display(), self.options.listen.unwrap_or(""));
        let settings = format!(
            "{SETTINGS}unix_socket_directories = '{directory}'\nlisten_addresses = '{address}'\nport = {}\n{}\n",
            self.port,
            self.options.settings.join("\n")
        );
        self.write("postgresql.conf", &settings);
        self.write("pg_hba.conf", "local all all trust\nhost all all all trust\n");
    }

    fn give(&self, path: &Path) {
        if is_root() {
            std::os::unix::fs::chown(path, Some(OWNER), Some(OWNER)).expect("chown");
        }
    }

    /// Holds the socket, and the server's own files under `data`.
    pub fn directory(&self) -> &Path {
        self.scratch.path()
    }

    /// Writes one of the server's own files, such as `pg_hba.conf`, for its next start.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.directory().join("data").join(name);
        fs::write(&path, text).expect("a file of the server's");
        fs::set_permissions(&path, Permissions::from_mode(0o600)).expect("chmod");
        self.give(&path);
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Of the database `drover`.
    pub fn url(&self) -> String {
        self.url_of("drover")
    }

    fn url_of(&self, name: &str) -> String {
        match self.options.listen {
            Some(address) => format!("postgres://drover@{address}:{}/{name}", self.port),
            None => format!("postgres://drover@/{name}?host={}", self.directory().display()),
        }
    }

    /// Returns its URL.
    pub fn create_database(&self, name: &str) -> String {
        self.sql(&format!("CREATE DATABASE {name}"));
        self.url_of(name)
    }

    /// A line for each row, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, query: &str) -> String {
        self.sql_in("drover", query)
    }

    #[track_caller]
    pub fn sql_in(&self, database: &str, query: &str) -> String {
        output(self.client("psql", database).args(["-XAtq", "--command", query]))
    }

    /// One of PostgreSQL's clients, pointed at the socket.
    pub fn client(&self, name: &str, database: &str) -> Command {
        let mut command = Command::new(program(name));
        command.arg("--host").arg(self.directory()).args(["--port", &self.port.to_string()]);
        command.args(["--username=drover", "--dbname", database]).env("PGTZ", "UTC");
        command
    }

    fn server(&self) -> MutexGuard<'_, Option<Child>> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once it accepts connections.
    pub fn start_again(&self) {
        let path = self.directory().join("log");
        let log = File::options().create(true).append(true).open(&path).expect("a log");
        let mut command = Command::new("env");
        if let Some(netns) = &self.options.netns {
            command.args(["nsenter", &format!("--net={}", netns.display())]);
        }
        if is_root() {
            let ids = [format!("--reuid={OWNER}"), format!("--regid={OWNER}")];
            command.arg("setpriv").args(ids).arg("--clear-groups");
        }
        command.arg(program("postgres")).args(["-D", "data"]).current_dir(self.directory());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let mut server = self.server();
        assert!(server.is_none(), "PostgreSQL is running already");
        let child = server.insert(command.spawn().expect("env"));
        wait_until("accepts connections", || {
            let has_ended = child.try_wait().is_ok_and(|status| status.is_some());
            assert!(!has_ended, "{}", fs::read_to_string(&path).unwrap_or_default());
            let asked = self.client("pg_isready", "postgres").output();
            asked.is_ok_and(|asked| asked.status.success())
        });
    }

    /// Shuts it down in good order, without waiting for its clients.
    pub fn stop(&self) {
        self.resume();
        if let Some(mut server) = self.server().take() {
            let _ = kill_process(Pid::from_child(&server), Signal::INT);
            let _ = server.wait();
        }
    }

    pub fn kill(&self) {
        self.pause();
        let Some(mut server) = self.server().take() else { return };
        let children = signal_all(&server, Signal::KILL);
        let _ = server.wait();
        // It will not start again while one of them has its memory.
        wait_until("has ended", || {
            children.iter().all(|&pid| state(pid).is_none_or(|own| own == 'Z'))
        });
    }

    pub fn pause(&self) {
        if let Some(server) = &*self.server() {
            // Once it stands still, it makes no more children.
            let pid = Pid::from_child(server);
            let _ = kill_process(pid, Signal::STOP);
            let stands = |pid| state(pid).is_none_or(|own| "TZ".contains(own));
            wait_until("stands still", || stands(pid));
            let children = signal_all(server, Signal::STOP);
            wait_until("stands still", || children.iter().copied().all(stands));
        }
    }

    pub fn resume(&self) {
        if let Some(server) = &*self.server() {
            signal_all(server, Signal::CONT);
        }
    }
}

/// Returns the server's children, each of which has a process group of its own.
fn signal_all(server: &Child, signal: Signal) -> Vec<Pid> {
    let parent = server.id().to_string();
    let children: Vec<Pid> = (fs::read_dir("/proc").into_iter().flatten().flatten())
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(|&pid| status(pid).is_some_and(|status| status.split(' ').nth(1) == Some(&parent)))
        .collect();
    for &pid in children.iter().chain([&Pid::from_child(server)]) {
        let _ = kill_process(pid, signal);
    }
    children
}

/// The fields of `/proc/PID/stat` that follow the name.
fn status(pid: Pid) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    Some(stat.rsplit_once(") ")?.1.to_owned())
}

fn state(pid: Pid) -> Option<char> {
    status(pid)?.chars().next()
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike SIGKILL, this lets it remove its System V memory.
        self.resume();
        if let Some(mut server) = self.server().take() {
            let _ = kill_process(Pid::from_child(&server), Signal::QUIT);
            let _ = server.wait();
        }
    }
}
