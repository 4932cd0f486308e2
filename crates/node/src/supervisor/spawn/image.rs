//! A program with its arguments and variables, laid out for `execve` before the child is born.

use std::cell::Cell;
use std::ffi::{CString, c_char};
use std::rc::Rc;
use std::{io, iter, ptr};

use drover_model::Bytes;
use drover_model::environment::Environment;
use rustix::io::Errno;

use super::c_string;
use super::raw::syscall;

const PID_PREFIX: &[u8] = b"SLURM_TASK_PID=";
const PID_DIGITS: usize = 10;

/// `NAME=value` entries, which the tasks of a part share.
#[derive(Clone)]
pub struct Entries {
    /// Each ends with a NUL.
    text: Rc<Vec<u8>>,
    search_path: Bytes,
}

impl Entries {
    pub fn new(environment: &Environment) -> Self {
        let search_path = environment.get("PATH").unwrap_or_default().into();
        Self { text: Rc::new(environment.pack().0), search_path }
    }

    fn pointers(&self) -> impl Iterator<Item = *const c_char> {
        let mut start = 0;
        memchr::memchr_iter(0, &self.text)
            .map(move |end| self.text[std::mem::replace(&mut start, end + 1)..].as_ptr().cast())
    }
}

pub struct Image {
    candidates: Vec<CString>,
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    /// Only the child knows its pid in time, so it fills this in.
    pid_entry: Option<Box<[Cell<u8>]>>,
    _pointed_to: (Vec<CString>, [Entries; 2]),
}

impl Image {
    /// `own` holds the variables that are not among the `shared` ones.
    pub fn new(words: &[Bytes], shared: &Entries, own: &Environment) -> io::Result<Self> {
        let program =
            words.first().ok_or_else(|| io::Error::other("there is no command to run"))?;
        let words = words.iter().map(|word| c_string(word)).collect::<io::Result<Vec<_>>>()?;
        let pid_entry: Option<Box<[_]>> = own.get("SLURM_TASK_PID").is_none().then(|| {
            PID_PREFIX.iter().chain(&[0; PID_DIGITS + 1]).copied().map(Cell::new).collect()
        });
        let entries = [shared.clone(), Entries::new(own)];
        let pid_pointer = pid_entry.as_ref().map(|entry| entry.as_ptr().cast());
        let envp = entries.iter().flat_map(Entries::pointers).chain(pid_pointer);
        Ok(Self {
            candidates: candidates(program, &shared.search_path)?,
            argv: words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect(),
            envp: envp.chain([ptr::null()]).collect(),
            pid_entry,
            _pointed_to: (words, entries),
        })
    }

    /// Returns only on failure. Fit for a child that shares the supervisor's memory.
    pub fn execute(&self) -> Errno {
        if let Some(entry) = &self.pid_entry {
            // SAFETY: takes no pointer.
            let mut pid = unsafe { syscall!(SYS_getpid) }.unwrap_or(0);
            let digits = pid.checked_ilog10().unwrap_or(0) as usize + 1;
            for digit in entry.iter().skip(PID_PREFIX.len()).take(digits).rev() {
                digit.set(b'0' + (pid % 10) as u8);
                pid /= 10;
            }
        }
        let mut reason = Errno::NOENT;
        for path in &self.candidates {
            // SAFETY: both lists end with a null pointer, and `self` owns the strings in them.
            let result = unsafe {
                syscall!(SYS_execve, path.as_ptr(), self.argv.as_ptr(), self.envp.as_ptr())
            };
            match result {
                Ok(_) | Err(Errno::NOENT) => {}
                Err(error) if self.candidates.len() == 1 => return error,
                // A directory that the user cannot search does not make the program forbidden.
                Err(Errno::ACCESS) if !exists(path) => {}
                Err(Errno::ACCESS) => reason = Errno::ACCESS,
                Err(Errno::NOTDIR | Errno::LOOP | Errno::STALE | Errno::NAMETOOLONG) => {}
                Err(error) => return error,
            }
        }
        reason
    }
}

fn exists(path: &CString) -> bool {
    // SAFETY: the path ends with a NUL.
    unsafe { syscall!(SYS_faccessat, libc::AT_FDCWD, path.as_ptr(), libc::F_OK) }.is_ok()
}

/// As in Slurm, a bare name is looked for on `PATH` and then in the working directory.
fn candidates(program: &[u8], search_path: &[u8]) -> io::Result<Vec<CString>> {
    if program.is_empty() || program.contains(&b'/') {
        return Ok(vec![c_string(program)?]);
    }
    let directories = search_path.split(|&byte| byte == b':').chain(iter::once(&b""[..]));
    let within = |directory: &[u8]| {
        c_string(&[if directory.is_empty() { b"." } else { directory }, b"/", program].concat())
    };
    directories.map(within).collect()
}
