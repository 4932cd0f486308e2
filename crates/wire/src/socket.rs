//! Unix sockets at paths of any length.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// `sun_path` holds 108 bytes, the last a NUL.
const LONGEST_ADDRESS: usize = 107;

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_short_path(path, |path| UnixStream::connect(path))
}

/// Replaces any socket at `path` in one step. Clients read a missing socket as a cluster that was
/// stopped on purpose, so it must not go missing during a restart.
pub fn listen(path: &Path, mode: u32) -> io::Result<UnixListener> {
    let fresh = path.with_added_extension("new");
    let _ = fs::remove_file(&fresh);
    let listener = with_short_path(&fresh, |path| UnixListener::bind(path))?;
    fs::set_permissions(&fresh, Permissions::from_mode(mode))?;
    fs::rename(&fresh, path)?;
    Ok(listener)
}

fn with_short_path<T>(path: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.as_os_str().len() > LONGEST_ADDRESS => {
            let directory =
                rustix::fs::open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            action(&Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name))
        }
        _ => action(path),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_socket_deep_in_a_tree_can_be_reached() {
        let top = tempfile::tempdir().unwrap();
        let directory = top.path().join("d".repeat(200));
        std::fs::create_dir(&directory).unwrap();
        let listener = super::listen(&directory.join("door.sock"), 0o600).unwrap();
        super::connect(&directory.join("door.sock")).unwrap();
        listener.accept().unwrap();
    }
}
