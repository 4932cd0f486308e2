//! Saving one node's part of a job: freezing it, dumping it, and making the image durable.
//!
//! The job stands still for the first two only. No failure here harms it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use drover_model::{Fault, NodeName, RunId};

use super::criu::{self, Criu, Task};
use super::files::{self, Holdings};
use super::image::{self, Location, Processes, Record};
use super::program::Programs;
use super::protocol::Charge;
use super::warden::Warden;
use super::{Blame, Result, cpu, owner, reserve, rollback, sandbox, sockets, tree};
use crate::proctrack::{Container, Pid};
use crate::switch::{Lock, Locked, Sockets};

/// For so long the job is let run a little and frozen again, while it is somewhere that CRIU
/// cannot save.
const SETTLING: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(100);

/// What an image may hold of deleted files, beyond the size of the job's memory on the node.
const DELETED_MB: u64 = 2048;

pub(super) struct Frozen {
    pub number: u32,
    locks: Vec<Locked>,
    dumped: Option<Result<()>>,
}

impl Frozen {
    /// What is already on its way between nodes still arrives, so it need not be sent again.
    pub fn freeze(warden: &Warden, number: u32) -> Result<Self> {
        criu::learn_kernel(warden.charge.criu.as_path()).blame(Fault::Tool)?;
        let locks = vec![Lock::NewConnections.impose().blame(Fault::Tool)?];
        match Self::settle(warden, number) {
            Ok(()) => Ok(Self { number, locks, dumped: None }),
            Err(error) => warden.cgroup.thaw().blame(Fault::Tool).and(Err(error)),
        }
    }

    fn settle(warden: &Warden, number: u32) -> Result<()> {
        let (cgroup, since) = (&warden.cgroup, Instant::now());
        let tcp = Sockets::here().blame(Fault::Tool)?;
        loop {
            cgroup.freeze().blame(Fault::Tool)?;
            while !cgroup.wait_until_frozen(GLANCE).blame(Fault::Tool)? {
                if warden.hold().continued >= number {
                    return Err(Fault::Interrupted.because("the save was given up"));
                }
            }
            let obstacle = if tree::has_half_born(&cgroup.pids().blame(Fault::Tool)?) {
                "one of the job's processes shares its parent's memory"
            } else if tcp.has_unaccepted().blame(Fault::Tool)? {
                "the job leaves a TCP connection waiting without accepting it"
            } else {
                return Ok(());
            };
            if since.elapsed() > SETTLING {
                return Err(Fault::Unsupported.because(obstacle));
            }
            cgroup.thaw().blame(Fault::Tool)?;
            std::thread::sleep(Duration::from_millis(1) + since.elapsed() / 8);
        }
    }

    pub fn renumber(&mut self, number: u32) {
        if number > self.number {
            (self.number, self.dumped) = (number, None);
        }
    }

    pub fn dump(&mut self, warden: &Warden, shepherd: Pid, directory: &Path) -> Result<()> {
        if let Some(dumped) = &self.dumped {
            return dumped.clone();
        }
        let part = Location { directory, number: self.number }.make_part(&warden.charge.node)?;
        let dumped = self.write(warden, shepherd, &part);
        let mut hold = warden.hold();
        hold.dumper = None;
        match dumped {
            Ok(()) => hold.image = (hold.continued < self.number).then_some(part),
            Err(_) => {
                drop(hold);
                let _ = fs::remove_dir_all(part);
            }
        }
        self.dumped.insert(dumped).clone()
    }

    fn write(&mut self, warden: &Warden, shepherd: Pid, part: &Path) -> Result<()> {
        let charge = &warden.charge;
        let members = tree::survey(charge).blame(Fault::Tool)?;
        let pids: Vec<Pid> =
            members.iter().filter_map(|member| Pid::from_raw(member.pid)).collect();
        tree::require_owners(&charge.owner, &pids).blame(Fault::Unsupported)?;
        let holdings = Holdings::of(&members).blame(Fault::Tool)?;
        require_bounded(charge, &holdings)?;
        let held_sockets = holdings.sockets.clone();
        let mut outward_sockets = sockets::outward(&held_sockets).blame(Fault::Tool)?;
        let require_rights = || holdings.require_rights(&charge.owner, |_, held| held.nlink() > 0);
        let files = owner::act_as(&charge.owner, require_rights);
        let files = files.blame(Fault::Unsupported)?;
        let socket_names = sockets::names(&held_sockets).blame(Fault::Tool)?;
        let require = |name| files::require_socket_name(name, &charge.owner);
        owner::act_as(&charge.owner, || socket_names.iter().try_for_each(require))
            .blame(Fault::Unsupported)?;
        let last_pid = sandbox::last_pid().blame(Fault::Tool)?;

        let mut dump = |outward_sockets: &[u32]| {
            let mut command = criu::command(charge.criu.as_path());
            owner::let_read_limits(&mut command, &charge.owner)?;
            let task = Task::Dump { root: shepherd, cgroup: charge.cgroup()?, outward_sockets };
            let mut criu = Criu::start(command, &task, part, &warden.directory)?;
            // Not earlier: CRIU may first try the kernel out with connections of its own.
            criu.run_until("pre-dump")?;
            let earlier = std::mem::replace(&mut self.locks, vec![Lock::Everything.impose()?]);
            earlier.into_iter().for_each(Locked::lift);
            let mut hold = warden.hold();
            if hold.continued >= self.number {
                return Err(io::Error::other("the save was given up"));
            }
            hold.dumper = Some(criu.pid());
            drop(hold);
            reserve::ahead_of(part, || criu.run_until("post-dump"))?;
            warden.hold().dumper = None;
            criu.finish()
        };
        // CRIU cannot restore a socket that it was told leads outwards and found hung up. The job
        // stands still and opens no more, so this ends.
        let mut dump_until_steady = || loop {
            dump(&outward_sockets).map_err(|error| match image::lacks_room(part) {
                true => Fault::Storage.because(format!("{} is full: {error}", part.display())),
                false => Fault::Tool.because(error.to_string()),
            })?;
            let remaining = sockets::outward(&held_sockets).blame(Fault::Tool)?;
            if outward_sockets.iter().all(|socket| remaining.contains(socket)) {
                break Result::Ok(());
            }
            outward_sockets = remaining;
        };
        std::thread::scope(|scope| {
            let pack = || sandbox::pack_memory(charge, &part.join(image::MEMORY));
            let packer =
                std::thread::Builder::new().spawn_scoped(scope, pack).blame(Fault::Tool)?;
            let dumped = dump_until_steady();
            let packed = packer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            dumped.and(packed.blame(Fault::Storage))
        })?;
        let processes = Processes {
            owner: charge.owner.clone(),
            cpu: cpu::features().blame(Fault::Tool)?,
            shepherd: shepherd.as_raw_pid(),
            last_pid,
            members,
            outward_sockets,
            files,
            socket_names,
            program: warden.program.get().cloned().unwrap_or_default(),
        };
        Record::new(charge.run, Some(processes)).draft(part)
    }

    pub fn thaw(self, warden: &Warden) -> io::Result<()> {
        self.locks.into_iter().for_each(Locked::lift);
        warden.cgroup.thaw()
    }
}

/// The rest of an image is memory, which the job's limit bounds. Root writes images, so no quota
/// would keep one job from filling the disk that all rely on.
fn require_bounded(charge: &Charge, holdings: &Holdings) -> Result<()> {
    let (held, most) =
        (holdings.deleted_bytes() >> 20, charge.memory_mb.saturating_add(DELETED_MB));
    match held <= most {
        true => Ok(()),
        false => Err(Fault::Unsupported.because(format!(
            "the job holds {held} MB in deleted files, and its image may take {most} MB of those; have it leave its scratch files their names"
        ))),
    }
}

/// For a node on which the run has started nothing.
pub fn dump_nothing(image: Location<'_>, run: RunId, node: &NodeName) -> Result<()> {
    Record::new(run, None).draft(&image.make_part(node)?)
}

/// Completes the node's part with what need not delay the job, and returns its size. It takes no
/// warden, since the job may have ended.
pub fn flush(image: Location<'_>, node: &NodeName, programs: &Programs) -> Result<u64> {
    image.complete_part(node, |record| {
        let Some(Processes { owner, files, program, .. }) = &mut record.processes else {
            return Ok(());
        };
        programs.store(program, image)?;
        let written = rollback::written_by_others(&File::open("/proc")?, record.run.job, files);
        owner::act_as(owner, || {
            for file in files {
                file.is_shared = written.contains(&file.path);
                // If the node dies, the file must still be as long as the image says.
                if rollback::is_rolled_back(file)
                    && let Ok(contents) =
                        file.find(owner).and_then(|found| files::reopen(&found, false))
                {
                    contents.sync_data()?;
                }
                if file.holds_code
                    && let Ok(found) = file.find(owner)
                {
                    let sum = files::checksum(&found).ok();
                    file.checksum = sum.filter(|_| file.require_unchanged(&found).is_ok());
                }
            }
            Ok(())
        })
    })
}
