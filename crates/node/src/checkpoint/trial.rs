//! Whether this machine can save jobs: a quick look for the agent, and a real dump for `doctor`.

use std::fs;
use std::io::{self, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use rustix::mount::{MountFlags, MountPropagationFlags, mount};
use rustix::thread::UnshareFlags;

use super::criu::{self, Criu, Task};
use super::sandbox::{self, NoLinks};
use super::warden;
use crate::proctrack::{Cgroup, Cgroups, Container, Pid};
use crate::{Finding, SYSTEM_PATH, own_process};

/// The binary's hidden first argument. CRIU's path and an empty cgroup follow.
pub const COMMAND: &str = "__criu-trial";
const OLDEST: [u32; 2] = [4, 2];

/// CRIU's path, or why no job can be saved here.
pub(crate) fn find_criu(configured: Option<&Path>, cgroups: &Cgroups) -> Result<PathBuf, String> {
    if !rustix::process::geteuid().is_root() {
        return Err("CRIU needs a cluster that runs as root".to_owned());
    } else if cgroups.unified.is_none() {
        return Err("there is no cgroup v2 to freeze a job in".to_owned());
    }
    let search = [std::env::var_os("PATH").unwrap_or_default(), SYSTEM_PATH.into()];
    let directories =
        search.iter().flat_map(std::env::split_paths).filter(|path| path.is_absolute());
    let on_path =
        || directories.map(|directory| directory.join("criu")).find(|path| path.is_file());
    let path = configured.map(Path::to_owned).or_else(on_path);
    let path = path.ok_or("CRIU is not on PATH, and the configuration has no `criu`")?;
    let said = criu::command(&path).arg("--version").stdout(Stdio::piped()).output();
    let said = said.map_err(|error| format!("{} cannot be run: {error}", path.display()))?.stdout;
    let said = String::from_utf8_lossy(&said);
    let version = said.split_whitespace().nth(1).unwrap_or("of no known version");
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    match numbers[..] >= OLDEST[..] {
        true => Ok(path),
        false => Err(format!("{} is CRIU {version}, and 4.2 or later is needed", path.display())),
    }
}

pub fn diagnose(configured: Option<&Path>) -> Finding {
    let cgroups = Cgroups::where_possible(&format!("drover-trial-{}", std::process::id()), false);
    let tried = find_criu(configured, &cgroups).and_then(|criu| {
        let mut trial = Command::new("/proc/self/exe");
        let ran = trial.arg0("drover").arg(COMMAND).arg(&criu).args(cgroups.unified()).output();
        let ran = ran.map_err(|error| error.to_string())?;
        let cause = || String::from_utf8_lossy(ran.stderr.trim_ascii()).into_owned();
        ran.status.success().then_some(criu).ok_or_else(cause)
    });
    let _ = cgroups.remove();
    Finding {
        subject: "checkpoints".to_owned(),
        works: tried.is_ok(),
        essential: false,
        remedy: tried.is_err().then(|| {
            "run the cluster as root with CRIU 4.2 or later, or have jobs save themselves with --checkpoint-signal".to_owned()
        }),
        detail: match tried {
            Ok(criu) => format!("{} has saved and restored a process", criu.display()),
            Err(cause) => format!("--checkpoint will not work: {cause}"),
        },
    }
}

pub fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(2).map(PathBuf::from).collect();
    let tried = match &arguments[..] {
        [criu, cgroup] => save_and_restore(criu, cgroup),
        _ => Err(io::Error::other("only `drover doctor` starts a trial")),
    };
    let _ = tried.as_ref().inspect_err(|error| drop(writeln!(io::stderr(), "{error}")));
    if tried.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// All in namespaces that end with this process. The process holds an IP socket, on which some
/// releases of CRIU fail although they pass their own check.
fn save_and_restore(criu: &Path, cgroup: &Path) -> io::Result<()> {
    own_process::close_inherited_descriptors()?;
    warden::become_first_process(UnshareFlags::NEWNET)?;
    rustix::mount::mount_change(
        "/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )?;
    crate::switch::bring_up_loopback()?;
    mount("proc", "/proc", "proc", MountFlags::empty(), None)?;
    mount("trial", "/dev/shm", "tmpfs", MountFlags::empty(), None)?;
    let images = Path::new("/dev/shm/images");
    fs::create_dir(images)?;

    let mut command = criu::command("sleep".as_ref());
    command.arg("600").current_dir("/").stderr(Stdio::null());
    command.stdin(OwnedFd::from(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?));
    // SAFETY: this call neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    sandbox::set_last_pid(999)?;
    let mut sleeper = command.spawn()?;
    drop(command);
    let root = Pid::from_child(&sleeper);
    Cgroup::open(cgroup)?.add(root)?;
    let dump = Task::Dump { root, cgroup, outward_sockets: &[] };
    Criu::start(criu::command(criu), &dump, images, images)?.finish()?;
    sleeper.kill()?;
    sleeper.wait()?;

    let restore = Task::Restore { outward_sockets: &[] };
    let mut restore = Criu::start(criu::command(criu), &restore, images, images)?;
    restore.run_until("pre-restore")?;
    let _no_links = NoLinks::impose()?;
    restore.finish()?;
    Ok(rustix::process::test_kill_process(root)?)
}
