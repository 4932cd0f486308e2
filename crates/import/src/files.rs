//! Reading a file with all that it includes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use drover_slurm::shared::{clean, read_limited};

use crate::setting::{Line, Place, Setting};
use crate::syntax::{self, Statement};
use crate::{Error, Omission, Weight};

/// For all of the files together.
const MOST_BYTES: usize = 16 << 20;
const MOST_FILES: usize = 10_000;
const DEEPEST_INCLUDE: usize = 64;

/// What else Slurm reads from the same directory.
const UNREAD: [(&str, &str); 9] = [
    ("topology.yaml", "write its tree as [[switch]] tables"),
    ("job_submit.lua", "jobs are not filtered; use partitions' and QOS limits"),
    ("cli_filter.lua", "options are not filtered; set SBATCH_ variables for defaults"),
    ("plugstack.conf", "SPANK plugins are not loaded"),
    ("job_container.conf", "jobs get no private /tmp"),
    ("acct_gather.conf", "energy and profiles are not gathered; for traffic, see [traffic]"),
    ("burst_buffer.conf", "there are no burst buffers"),
    ("oci.conf", "run apptainer or podman from the job"),
    ("mpi.conf", "PMI and PMIx need no set-up"),
];

pub struct Reader {
    directory: PathBuf,
    /// What `%c` stands for.
    cluster_name: Option<String>,
    /// The files that are being read, each included by the one before.
    open: Vec<PathBuf>,
    bytes: usize,
    files: usize,
    idle_patterns: Vec<Omission>,
}

impl Reader {
    pub fn beside(file: &Path) -> Self {
        let directory = file.parent().unwrap_or(file).to_owned();
        let (open, idle_patterns) = (Vec::new(), Vec::new());
        Self { directory, cluster_name: None, open, bytes: 0, files: 0, idle_patterns }
    }

    pub fn read(&mut self, path: &Path) -> Result<Vec<Line>, Error> {
        let mut lines = Vec::new();
        let text = self.text(path).map_err(Error)?;
        self.parse(path, &text, &mut lines)?;
        Ok(lines)
    }

    /// It need not exist.
    pub fn read_companion(&mut self, name: &str) -> Result<Vec<Line>, Error> {
        let path = self.directory.join(name);
        if path.symlink_metadata().is_ok() { self.read(&path) } else { Ok(Vec::new()) }
    }

    pub fn unread(self) -> impl Iterator<Item = Omission> {
        let others = UNREAD.into_iter().filter_map(move |(name, reason)| {
            let path = Some(self.directory.join(name)).filter(|path| path.exists())?;
            let place = Place { file: path.into(), line: 1 };
            Some(Omission::new(Weight::Matters, place, "the whole file", reason.to_owned()))
        });
        self.idle_patterns.into_iter().chain(others)
    }

    fn text(&mut self, path: &Path) -> Result<String, String> {
        let read = File::open(path).and_then(|file| read_limited(file, MOST_BYTES));
        let bytes = read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        (self.bytes, self.files) = (self.bytes + bytes.len(), self.files + 1);
        if self.bytes > MOST_BYTES || self.files > MOST_FILES || self.open.len() > DEEPEST_INCLUDE {
            return Err(format!(
                "the includes come to more than {} MiB, {MOST_FILES} files or {DEEPEST_INCLUDE} levels",
                MOST_BYTES >> 20
            ));
        }
        Ok(String::from_utf8_lossy(&clean(bytes)).into_owned())
    }

    fn parse(&mut self, path: &Path, text: &str, lines: &mut Vec<Line>) -> Result<(), Error> {
        let file: Rc<Path> = path.into();
        let at = |line| Place { file: file.clone(), line };
        let statements = syntax::statements(text);
        let statements = statements.map_err(|wrong| at(wrong.line).error(wrong.problem))?;
        self.open.push(path.canonicalize().unwrap_or_default());
        for statement in statements {
            match statement {
                Statement::Include { line, pattern } => self.include(&at(line), &pattern, lines)?,
                Statement::Settings(pairs) => {
                    let setting = |pair: syntax::Pair| {
                        let setting = Setting::new(at(pair.line), pair.key, pair.value);
                        if pair.hides_more {
                            setting.leave("what follows a password is not read; give the other settings a line of their own");
                        }
                        setting
                    };
                    let settings: Vec<Setting> = pairs.into_iter().map(setting).collect();
                    if let Some(name) = settings.iter().find(|setting| setting.is("ClusterName")) {
                        self.cluster_name = Some(name.value.to_lowercase());
                    }
                    lines.push(Line { settings });
                }
            }
        }
        self.open.pop();
        Ok(())
    }

    fn include(&mut self, at: &Place, pattern: &str, lines: &mut Vec<Line>) -> Result<(), Error> {
        let pattern = match &self.cluster_name {
            Some(name) => pattern.replace("%c", name),
            None if pattern.contains("%c") => {
                return Err(at.error("%c needs a ClusterName on an earlier line"));
            }
            None => pattern.to_owned(),
        };
        let paths = self.find(at, &pattern)?;
        if paths.is_empty() {
            let reason = format!("no file matches {pattern}");
            self.idle_patterns.push(Omission::new(Weight::Matters, at.clone(), "Include", reason));
        }
        for path in paths {
            if path.canonicalize().is_ok_and(|real| self.open.contains(&real)) {
                let path = path.display();
                return Err(at.error(format!("{path} includes itself; break the loop of includes")));
            }
            let text = self.text(&path).map_err(|problem| at.error(problem))?;
            self.parse(&path, &text, lines)?;
        }
        Ok(())
    }

    /// Releases of Slurm differ on whether a relative path starts at `slurm.conf` or at the file
    /// that has it, so both are tried.
    fn find(&self, at: &Place, pattern: &str) -> Result<Vec<PathBuf>, Error> {
        let bases = [self.directory.as_path(), at.file.parent().unwrap_or(&self.directory)];
        let mut paths = bases.iter().map(|base| base.join(pattern));
        if !pattern.contains(['*', '?', '[']) {
            let found = paths.find(|path| path.exists());
            return Ok(vec![found.unwrap_or_else(|| self.directory.join(pattern))]);
        }
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        for base in bases {
            let whole = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(pattern);
            let found = glob::glob_with(&whole.to_string_lossy(), options);
            let found = found.map_err(|error| at.error(error.msg))?.take(MOST_FILES + 1);
            let found = found.collect::<Result<Vec<_>, _>>().map_err(|error| at.error(error))?;
            if !found.is_empty() {
                return Ok(found.into_iter().filter(|path| !path.is_dir()).collect());
            }
        }
        Ok(Vec::new())
    }
}
