//! Bringing one node's part of a job back, and holding it until the other nodes are ready too.

use std::io;
use std::path::{Path, PathBuf};

use drover_model::{Bytes, Fault, Job, RunId};

use super::criu::{self, Criu, Task};
use super::files::{self, HeldFile, Holdings};
use super::image::{self, Location, Processes};
use super::program::{self, Programs};
use super::rollback::{self, Rollback};
use super::sandbox::{self, NoLinks};
use super::warden::Warden;
use super::{Blame, Result, cpu, owner, tree};
use crate::proctrack::Pid;
use crate::switch::{Lock, Locked};

pub(super) struct Restored {
    part: PathBuf,
    /// Waiting for leave to let the processes run.
    criu: Option<Criu>,
    shepherd: Result<Pid>,
}

/// What the controller says of a restore.
#[derive(Clone, Copy)]
pub(super) struct Order<'a> {
    pub job: &'a Job,
    pub saved: RunId,
    pub others_outputs: &'a [Bytes],
}

impl Restored {
    /// `lock` is lifted once the sockets exist. Each node is then open before any of them resumes,
    /// so no packet is lost.
    pub fn restore(
        warden: &Warden,
        image: Location<'_>,
        order: Order<'_>,
        lock: Locked,
    ) -> Result<Self> {
        let charge = &warden.charge;
        let (part, record) = image.open_part(order.saved, charge.position)?;
        let Some(processes) = &record.processes else {
            let shepherd = sandbox::start_shepherd(warden).blame(Fault::Tool)?;
            return Ok(Self { part, criu: None, shepherd: Ok(shepherd) });
        };
        if processes.owner.uid != charge.owner.uid {
            return Err(Fault::Damaged.because(format!("{} is another user's", part.display())));
        }
        cpu::features()
            .and_then(|here| cpu::require(&processes.cpu, &here))
            .blame(Fault::UnsuitableCpu)?;
        // CRIU only copies the pages, so those are verified while it works.
        record.verify(&part, |name| !image::is_pages(name))?;
        let (program, programs) = (&processes.program, Programs(charge.programs.as_path().into()));
        programs.fetch(image, program)?;
        program::install(warden, program).blame(Fault::Tool)?;
        let criu = std::thread::scope(|scope| {
            let verify =
                || record.verify(&part, image::is_pages).and(program::verify(image, program));
            let pages =
                std::thread::Builder::new().spawn_scoped(scope, verify).blame(Fault::Tool)?;
            let criu = bring_back(warden, order, &part, processes);
            pages.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(criu)
        })?;
        drop(lock);
        let shepherd =
            Pid::from_raw(processes.shepherd).ok_or("it has no shepherd").blame(Fault::Damaged)?;
        warden.hold().image = image::has_rested(&part).then(|| part.clone());
        Ok(Self { part, criu: Some(criu), shepherd: Ok(shepherd) })
    }

    pub fn resume(&mut self, warden: &Warden) -> Result<Pid> {
        if let Some(criu) = self.criu.take() {
            warden.hold().image = None;
            let woken = image::end_rest(&self.part).blame(Fault::Storage);
            if let Err(error) = woken.and_then(|()| criu.finish().blame(Fault::Tool)) {
                self.shepherd = Err(error);
            }
        }
        self.shepherd.clone()
    }
}

fn bring_back(warden: &Warden, order: Order<'_>, part: &Path, saved: &Processes) -> Result<Criu> {
    let job = order.job;
    let (charge, owner) = (&warden.charge, &warden.charge.owner);
    sandbox::unpack_memory(charge, &part.join(image::MEMORY)).blame(Fault::Tool)?;
    let mut written = rollback::written_by_others(&warden.processes, job.id, &saved.files);
    let has_rested = image::has_rested(part);
    let prepare_files = || {
        // Nothing is cut for a restore that is bound to fail.
        saved.socket_names.iter().try_for_each(|name| files::require_socket_name(name, owner))?;
        for file in &saved.files {
            let found = file.find(owner)?;
            if !rollback::is_rolled_back(file) {
                file.require_unchanged(&found)?;
            }
        }
        written.extend(rollback::among(&saved.files, order.others_outputs));
        let rollback = Rollback::new(job, has_rested, written);
        saved.files.iter().filter(|file| rollback::is_rolled_back(file)).try_for_each(|file| {
            let found = file.find(owner)?;
            rollback.put_back(file, &found)?;
            file.require_unchanged(&found)
        })
    };
    owner::act_as(owner, prepare_files).blame(Fault::FileChanged)?;

    let start = || -> io::Result<Criu> {
        criu::learn_kernel(charge.criu.as_path())?;
        let mut command = criu::command(charge.criu.as_path());
        sandbox::confine(&mut command, &[&charge.cgroups.of_shepherd()])?;
        let task = Task::Restore { outward_sockets: &saved.outward_sockets };
        let mut criu = Criu::start(command, &task, part, &warden.directory)?;
        // Not earlier: CRIU has first to be loaded, and to try the kernel out.
        criu.run_until("pre-restore")?;
        let (_lock, no_links) = (Lock::Everything.impose()?, NoLinks::impose()?);
        criu.run_until("post-restore")?;
        no_links.lift()?;
        sandbox::set_last_pid(saved.last_pid)?;
        Ok(criu)
    };
    let criu = start().blame(Fault::Tool)?;
    let holdings = Holdings::of(&saved.members).blame(Fault::Tool)?;
    // CRIU keeps a link to each deleted file until it has finished, so the count says nothing yet.
    let is_named = |file: &HeldFile, _: &_| saved.files.iter().any(|named| named.path == file.path);
    owner::act_as(owner, || holdings.require_rights(owner, is_named)).blame(Fault::FileChanged)?;
    tree::place(charge, &saved.members).blame(Fault::Tool)?;
    Ok(criu)
}
