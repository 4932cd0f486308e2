//! The files of a step's cgroups, held open: finding one costs several times as much as reading it.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Room for the longest, `memory.stat`. The kernel gives each in one read.
const LONGEST_BYTES: usize = 8 << 10;

/// Each is known by its name alone, which no two of a step's hierarchies share.
#[derive(Debug, Default)]
pub struct OpenFiles(RefCell<Vec<OpenFile>>);

#[derive(Debug)]
struct OpenFile {
    name: &'static str,
    is_writable: bool,
    file: File,
}

impl OpenFiles {
    pub(super) fn read(&self, cgroup: &Path, name: &'static str) -> Option<String> {
        let mut text = Vec::with_capacity(LONGEST_BYTES);
        self.with(cgroup, name, false, |file| {
            rustix::io::pread(file, rustix::buffer::spare_capacity(&mut text), 0).ok()
        })?;
        String::from_utf8(text).ok()
    }

    /// Says whether the kernel took it. Version 2 starts a peak again only for the open file that
    /// asked, so later reads use this one.
    pub(super) fn reset(&self, cgroup: &Path, name: &'static str) -> bool {
        self.with(cgroup, name, true, |file| file.write_at(b"0", 0).ok()).is_some()
    }

    fn with<T>(
        &self,
        cgroup: &Path,
        name: &'static str,
        is_writable: bool,
        action: impl FnOnce(&File) -> Option<T>,
    ) -> Option<T> {
        let mut files = self.0.borrow_mut();
        let fits = |open: &&OpenFile| open.name == name && open.is_writable >= is_writable;
        if let Some(open) = files.iter().rfind(fits) {
            return action(&open.file);
        }
        let file = File::options().read(true).write(is_writable).open(cgroup.join(name)).ok()?;
        let result = action(&file);
        files.push(OpenFile { name, is_writable, file });
        result
    }
}
