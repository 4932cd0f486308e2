//! The pseudo-terminals of `srun --pty` and `srun --unbuffered`.

use std::io;
use std::os::fd::OwnedFd;

use drover_model::TerminalSize;
use rustix::pty::OpenptFlags;
use rustix::termios::{OptionalActions, Winsize};

/// Our end, and the task's.
pub fn open(size: &TerminalSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&ours)?;
    resize(&ours, size);
    let theirs = rustix::pty::ioctl_tiocgptpeer(&ours, flags)?;
    Ok((ours, theirs))
}

/// Passes output on unchanged, as a pipe would, but makes a program flush each line.
pub fn open_raw() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = open(&TerminalSize { rows: 0, columns: 0 })?;
    let mut modes = rustix::termios::tcgetattr(&theirs)?;
    modes.make_raw();
    rustix::termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    Ok((ours, theirs))
}

/// The kernel sends the task SIGWINCH.
pub fn resize(ours: &OwnedFd, size: &TerminalSize) {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    let _ = rustix::termios::tcsetwinsize(ours, size);
}
