//! Acting as the job's owner, since root never opens a path that a user named.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use drover_model::User;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

fn groups(owner: &User) -> Vec<Gid> {
    owner.groups.iter().copied().map(Gid::from_raw_unchecked).collect()
}

fn ids(owner: &User) -> (Uid, Gid) {
    (Uid::from_raw_unchecked(owner.uid), Gid::from_raw_unchecked(owner.gid))
}

/// Does `work` on a thread that has the owner's rights to files and no more. Its real uid stays
/// root's, so the owner cannot signal it.
pub fn act_as<T: Send>(owner: &User, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let (uid, gid) = ids(owner);
    crate::own_process::on_own_thread(|| {
        set_thread_groups(&groups(owner))?;
        set_thread_res_gid(None, gid, None)?;
        set_thread_res_uid(None, uid, None)?;
        work()
    })
}

/// The command becomes the owner, after whatever it has been given to do so far.
pub fn run_as(command: &mut Command, owner: &User) {
    let (groups, (uid, gid)) = (groups(owner), ids(owner));
    // SAFETY: the child has one thread, and these calls neither allocate nor lock.
    unsafe {
        command.pre_exec(move || {
            set_thread_groups(&groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            Ok(set_thread_res_uid(uid, uid, uid)?)
        });
    }
}

/// Where root lacks `CAP_SYS_RESOURCE`, as in many containers, it can read a process's limits
/// only with that process's real ids.
pub fn let_read_limits(command: &mut Command, owner: &User) -> io::Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    if !held.contains(rustix::thread::CapabilitySet::SYS_RESOURCE) {
        let (uid, gid) = ids(owner);
        // SAFETY: the child has one thread, and these calls neither allocate nor lock.
        unsafe {
            command.pre_exec(move || {
                set_thread_res_gid(gid, None, None)?;
                Ok(set_thread_res_uid(uid, None, None)?)
            });
        }
    }
    Ok(())
}
