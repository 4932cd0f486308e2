//! One suite for both back ends of process tracking.
//!
//! A subreaper owns all children of its process, so each test runs in a process of its own: this
//! binary, started again. Under root it is started once more, as an ordinary user.
#![cfg(test)]

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use drover_node::proctrack::{Cgroup, Container, Pid, Signal, Subreaper, origin};
use rustix::process::WaitOptions;

const INNER: &str = "DROVER_TEST_IN_OWN_PROCESS";
const ORDINARY_USER: u32 = 65534;
const PATIENCE: Duration = Duration::from_secs(120);
const MOMENT: Duration = Duration::from_millis(50);
/// Prints the pid of a process that has left its parent and session, and ignores SIGTERM.
const DAEMON: &str = r#"(setsid sh -c 'trap "" TERM; echo $$; exec sleep 600' &)"#;

#[derive(Clone, Copy, PartialEq)]
enum BackEnd {
    Cgroup,
    Subreaper,
}

impl BackEnd {
    fn create(self) -> Box<dyn Container> {
        let subreaper = Subreaper::create().unwrap();
        match self {
            Self::Cgroup => {
                Box::new(Cgroup::create(&origin::unified().unwrap().join("step")).unwrap())
            }
            Self::Subreaper => Box::new(subreaper),
        }
    }
}

fn run(back_end: BackEnd, test: fn(&mut dyn Container)) {
    if env::var_os(INNER).is_some() {
        // The input closes once we have been put in our cgroup.
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        let mut container = back_end.create();
        test(&mut *container);
        container.kill().unwrap();
        assert!(container.wait_until_empty(PATIENCE).unwrap());
        return container.destroy().unwrap();
    }
    let name = thread::current().name().unwrap().to_owned();
    let origin = origin::unified().filter(|origin| origin::is_delegated(origin));
    if back_end == BackEnd::Cgroup && origin.is_none() {
        // `eprintln!` would be captured, and never shown for a test that passes.
        writeln!(std::io::stderr(), "\nSKIPPED: {name} needs root or a delegated cgroup").unwrap();
        return assert!(env::var_os("CI").is_none(), "nothing may be skipped in CI");
    }
    let origin = origin.filter(|_| back_end == BackEnd::Cgroup);
    run_in_own_process(&name, None, origin.as_deref());
    if rustix::process::geteuid().is_root() {
        run_in_own_process(&name, Some(ORDINARY_USER), origin.as_deref());
    }
}

fn run_in_own_process(name: &str, user: Option<u32>, origin: Option<&Path>) {
    let delegated: Option<PathBuf> =
        origin.map(|origin| origin.join(format!("drover-test-{}-{name}", std::process::id())));
    let mut cgroup = delegated.as_deref().map(|path| Cgroup::create(path).unwrap());
    for path in delegated.iter().flat_map(|path| [path.clone(), path.join("cgroup.procs")]) {
        std::os::unix::fs::chown(path, user, user).unwrap();
    }
    // This path works even for a user who has no way into the build directory.
    let mut command = Command::new("/proc/self/exe");
    command.args(["--exact", name]).env(INNER, "").env("PATH", "/usr/bin:/bin").current_dir("/");
    if let Some(user) = user {
        command.uid(user).gid(user);
    }
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    cgroup.iter_mut().for_each(|cgroup| cgroup.add(Pid::from_child(&child)).unwrap());
    let output = child.wait_with_output().unwrap();
    if let Some(cgroup) = &mut cgroup {
        cgroup.kill().unwrap();
        assert!(cgroup.wait_until_empty(PATIENCE).unwrap());
        cgroup.destroy().unwrap();
    }
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "as {user:?}: {report}");
}

/// A shell in a container, which runs the lines that it is sent.
struct Shell {
    pid: Pid,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Shell {
    fn start(container: &mut dyn Container) -> Self {
        let mut command = Command::new("sh");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let shell = command.spawn().map(|child| Self {
            pid: Pid::from_child(&child),
            input: child.stdin.unwrap(),
            output: BufReader::new(child.stdout.unwrap()).lines(),
        });
        shell.inspect(|shell| container.add(shell.pid).unwrap()).unwrap()
    }

    fn send(&mut self, line: &str) {
        writeln!(self.input, "{line}").unwrap();
    }

    fn line(&mut self) -> String {
        self.output.next().unwrap().unwrap()
    }

    fn start_daemon(&mut self) -> Pid {
        self.send(DAEMON);
        Pid::from_raw(self.line().parse().unwrap()).unwrap()
    }
}

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let since = Instant::now();
    while !condition() {
        assert!(since.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(MOMENT);
    }
}

fn is_empty_once_reaped(container: &dyn Container) -> bool {
    while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
    container.is_empty().unwrap()
}

fn a_new_container_is_empty(container: &mut dyn Container) {
    assert_eq!(container.pids().unwrap(), []);
    assert!(container.is_empty().unwrap());
    assert!(container.wait_until_empty(Duration::ZERO).unwrap());
}

fn a_daemon_stays_a_member_after_its_ancestors_exit(container: &mut dyn Container) {
    let mut shell = Shell::start(container);
    let daemon = shell.start_daemon();
    shell.send("exit");
    wait_until("only the daemon is left", || container.pids().unwrap() == [daemon]);
    assert!(!is_empty_once_reaped(container));
    assert!(!container.wait_until_empty(MOMENT).unwrap());
    assert!(container.destroy().is_err());
}

fn members_are_told_from_strangers(container: &mut dyn Container) {
    let mut shell = Shell::start(container);
    let (daemon, us) = (shell.start_daemon(), rustix::process::getpid());
    assert!(container.contains(shell.pid).unwrap() && container.contains(daemon).unwrap());
    assert!(!container.contains(us).unwrap());
    assert!(!Subreaper::abandoned("nobody's mark", None).contains(daemon).unwrap());
}

fn a_signal_reaches_every_member(container: &mut dyn Container) {
    let mut shell = Shell::start(container);
    let listen = r#"trap "echo heard; exit" USR1; echo ready; while :; do sleep 0.1; done"#;
    shell.send(&format!("(setsid sh -c '{listen}' &); {listen}"));
    assert_eq!([shell.line(), shell.line()], ["ready", "ready"]);
    container.signal(Signal::USR1).unwrap();
    assert_eq!([shell.line(), shell.line()], ["heard", "heard"]);
}

fn a_kill_ends_what_sigterm_does_not(container: &mut dyn Container) {
    let daemon = Shell::start(container).start_daemon();
    container.signal(Signal::TERM).unwrap();
    wait_until("only the daemon is left", || container.pids().unwrap() == [daemon]);
    container.kill().unwrap();
    assert!(container.wait_until_empty(PATIENCE).unwrap());
    wait_until("the daemon is reaped", || {
        is_empty_once_reaped(container) && !Path::new(&format!("/proc/{daemon}")).exists()
    });
}

fn a_kill_overtakes_members_that_keep_forking(container: &mut dyn Container) {
    let mut shell = Shell::start(container);
    shell.send("for n in 1 2 3; do (while :; do (setsid sleep 600 &); sleep 0.01; done) & done");
    wait_until("there are many", || container.pids().unwrap().len() > 20);
    container.kill().unwrap();
    assert!(container.wait_until_empty(PATIENCE).unwrap());
    wait_until("all are reaped", || is_empty_once_reaped(container));
}

fn frozen_members_make_no_progress_until_thawed(container: &mut dyn Container) {
    let directory = tempfile::tempdir_in("/tmp").unwrap();
    let ticks = directory.path().join("ticks");
    let count = || fs::metadata(&ticks).map_or(0, |file| file.len());
    let mut shell = Shell::start(container);
    shell.send(&format!("(setsid sh -c 'while :; do echo >>{}; done' &)", ticks.display()));
    wait_until("it ticks", || count() > 0);
    container.freeze().unwrap();
    wait_until("it stands still", || {
        let before = count();
        thread::sleep(Duration::from_millis(500));
        count() == before
    });
    let frozen_at = count();
    container.thaw().unwrap();
    wait_until("it ticks again", || count() > frozen_at);
    container.freeze().unwrap();
    container.kill().unwrap();
    assert!(container.wait_until_empty(PATIENCE).unwrap(), "a kill must end frozen members");
}

macro_rules! for_each_back_end {
    ($($test:ident),* $(,)?) => {
        for_each_back_end!(cgroup, Cgroup: $($test)*);
        for_each_back_end!(subreaper, Subreaper: $($test)*);
    };
    ($module:ident, $back_end:ident: $($test:ident)*) => {
        mod $module {$(
            #[test]
            fn $test() {
                super::run(super::BackEnd::$back_end, super::$test);
            }
        )*}
    };
}

for_each_back_end!(
    a_new_container_is_empty,
    a_daemon_stays_a_member_after_its_ancestors_exit,
    members_are_told_from_strangers,
    a_signal_reaches_every_member,
    a_kill_ends_what_sigterm_does_not,
    a_kill_overtakes_members_that_keep_forking,
    frozen_members_make_no_progress_until_thawed,
);
