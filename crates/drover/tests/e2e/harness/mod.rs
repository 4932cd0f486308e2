//! Private clusters for tests, and waiting on them.
//!
//! Commands are lines of bash, run in the cluster's working directory with its commands on `PATH`.
//! Every wait has a deadline that only a fault should reach, however busy the machine.

mod cluster;
mod command;
mod hosts;
mod process;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use command::{Ran, Running};
pub use drover_test_postgres::{Options as PostgresOptions, Postgres};
pub use hosts::{EXTRA_GROUP, Hosts, keep_namespaces, lacks_hosts};
pub use process::{signal, signal_if_alive};

const DEADLINE: Duration = Duration::from_secs(120);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Ordinary users. Neither needs an account.
pub const USER: u32 = 65534;
pub const OTHER_USER: u32 = 61234;

/// A path in the source tree.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[track_caller]
pub fn source_text(path: &str) -> String {
    std::fs::read_to_string(source(path)).unwrap()
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let since = Instant::now();
    while !condition() {
        assert!(since.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep((since.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// Runs a command again and again until it prints this.
#[track_caller]
pub fn await_output(expected: &str, run: impl Fn() -> Ran) {
    let since = Instant::now();
    wait_until(&format!("a command prints {expected:?}"), || {
        let ran = run();
        let is_expected = ran.stdout.trim_end() == expected;
        assert!(is_expected || since.elapsed() < DEADLINE, "not {expected:?}: {ran:#?}");
        is_expected
    });
}

/// Whether the test must be skipped for lack of `what`: `if lacks(..) { return; }`.
#[must_use]
pub fn lacks(what: &str, present: bool) -> bool {
    if !present {
        let thread = std::thread::current();
        let line = format!("\nSKIPPED: {} needs {what}\n", thread.name().unwrap_or("a test"));
        // `eprintln!` would be captured, and never shown for a test that passes.
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        assert!(std::env::var_os("CI").is_none(), "nothing may be skipped in CI");
    }
    !present
}

#[must_use]
pub fn lacks_root() -> bool {
    lacks("root", rustix::process::geteuid().is_root())
}

/// The directory of systemd's manager for the ordinary user who runs the tests.
fn user_manager() -> Option<PathBuf> {
    let directory = PathBuf::from(std::env::var_os("XDG_RUNTIME_DIR")?);
    let is_usable =
        !rustix::process::geteuid().is_root() && directory.join("systemd/private").exists();
    is_usable.then_some(directory)
}

/// Whether the agents of [`Cluster::start`] go without this controller of cgroups.
#[must_use]
pub fn lacks_controller(name: &str) -> bool {
    let own = drover_node::proctrack::origin::unified().filter(|_| user_manager().is_some());
    let offered = own.and_then(|own| std::fs::read_to_string(own.join("cgroup.controllers")).ok());
    let is_offered = offered.is_some_and(|names| names.split_whitespace().any(|it| it == name));
    let what = format!("root, or a user manager that delegates {name}");
    lacks(&what, is_offered || rustix::process::geteuid().is_root())
}

#[must_use]
pub fn lacks_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    lacks(name, std::env::split_paths(&path).any(|directory| directory.join(name).exists()))
}

/// Root in a container may still be denied namespaces.
#[must_use]
pub fn lacks_namespaces() -> bool {
    let tried = std::process::Command::new("unshare").args(["--mount", "--uts", "true"]).output();
    lacks("root, to make namespaces", tried.is_ok_and(|ran| ran.status.success()))
}
