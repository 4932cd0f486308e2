//! Where a job's output goes: PBS's names and paths, as the file patterns that nodes expand.

use std::path::Path;

use drover_model::Bytes;
use drover_model::units::Invalid;
use drover_slurm::options::Value;
use drover_slurm::report;
use drover_slurm::shared::absolute;

use crate::Failure;
use crate::server::Server;

#[derive(Default)]
pub struct Outputs {
    pub output: Option<Bytes>,
    pub error: Option<Bytes>,
    pub join: Option<Join>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Join {
    Apart,
    InOutput,
    InError,
}

/// What the names are made from.
pub struct Naming<'a> {
    pub server: &'a Server,
    pub name: &'a [u8],
    /// Where relative paths start.
    pub directory: &'a Path,
    /// For an array, what comes before the index: `.` in OpenPBS and `-` in Torque.
    pub index_mark: Option<char>,
}

pub fn join(value: Value<'_>) -> Result<Join, Invalid> {
    match value.lowercase()?.as_str() {
        "oe" => Ok(Join::InOutput),
        "eo" => Ok(Join::InError),
        "n" => Ok(Join::Apart),
        _ => Err("write oe, eo or n".into()),
    }
}

pub fn keep(value: Value<'_>) -> Result<(), Invalid> {
    let letters = value.lowercase()?;
    if letters.is_empty() || !letters.chars().all(|letter| "oedn".contains(letter)) {
        return Err("write n, or some of o, e and d".into());
    } else if !letters.contains(['d', 'n']) {
        report::warning(format!(
            "-k {letters} has no effect here: output is written where -o and -e say as the job runs"
        ));
    }
    Ok(())
}

impl Outputs {
    pub fn are_named(&self) -> bool {
        self.output.is_some() || self.error.is_some() || self.join.is_some()
    }

    /// The patterns for stdout and stderr, which are the same if they are joined. `before` has
    /// those of a job that is being altered.
    pub fn patterns(
        &self,
        naming: &Naming<'_>,
        before: Option<[Bytes; 2]>,
    ) -> Result<[Bytes; 2], Failure> {
        let was_joined = before.as_ref().is_some_and(|[output, error]| output == error);
        let [output, error] = before.map_or([None, None], |patterns| patterns.map(Some));
        let pattern = |path: &Option<Bytes>, before: Option<Bytes>, letter| match (path, before) {
            (None, Some(before)) => Ok(before),
            _ => naming.pattern(path.as_deref(), letter),
        };
        let output = pattern(&self.output, output, 'o')?;
        let error = pattern(&self.error, error.filter(|_| !was_joined), 'e')?;
        let stays_joined = was_joined && self.error.is_none();
        Ok(match self.join.unwrap_or(if stays_joined { Join::InOutput } else { Join::Apart }) {
            Join::Apart => [output, error],
            Join::InOutput => [output.clone(), output],
            Join::InError => [error.clone(), error],
        })
    }
}

impl Naming<'_> {
    fn pattern(&self, typed: Option<&[u8]>, letter: char) -> Result<Bytes, Failure> {
        let typed = without_host(typed.unwrap_or_default());
        let written = self.expand(typed)?;
        let is_indexed = drover_model::file_pattern::uses_any(&written, b"a");
        let directory = Bytes(literal(&Bytes::from(self.directory)));
        let mut pattern = Bytes::from(absolute(directory.as_path(), written.as_path())).0;
        let path = plain(&pattern);
        let is_directory = typed.is_empty() || typed.ends_with(b"/") || path.as_path().is_dir();
        let is_device = path.starts_with(b"/dev/") && !path.starts_with(b"/dev/shm/");
        if is_directory {
            let name =
                self.name.iter().map(|&byte| if b"/\\".contains(&byte) { b'_' } else { byte });
            pattern.push(b'/');
            pattern.extend(literal(&name.collect::<Vec<u8>>()));
            pattern.extend(format!(".{letter}%A").bytes());
        }
        // OpenPBS leaves a named file as it is, and Torque keeps the subjobs' files apart.
        if let Some(mark) = self.index_mark
            && (is_directory || mark == '-' && !is_indexed && !is_device)
        {
            pattern.extend(format!("{mark}%a").bytes());
        }
        if pattern.contains(&b'\\') {
            return Err(Failure::new(format!(
                "the path {path} has a backslash, which is not supported; give -{letter} another"
            )));
        }
        Ok(pattern.into())
    }

    /// OpenPBS replaces `^array_index^`, and Torque `~` and the job's own variables.
    fn expand(&self, mut rest: &[u8]) -> Result<Bytes, Failure> {
        let index = if self.index_mark.is_some() { "%a" } else { "" };
        let home = std::env::home_dir().map(|home| literal(&Bytes::from(home)));
        let user = uzers::get_effective_username().map(|name| literal(&Bytes::from(name)));
        let mut pattern = Vec::new();
        if let (Some(home), [b'~'] | [b'~', b'/', ..]) = (&home, rest) {
            (pattern, rest) = (home.clone(), &rest[1..]);
        }
        while let Some((&first, after)) = rest.split_first() {
            let (name, after) = match rest.strip_prefix(b"^array_index^") {
                Some(after) => (&b"PBS_ARRAY_INDEX"[..], after),
                None if first == b'$' => variable(after),
                None => (&b""[..], after),
            };
            pattern.extend(match name {
                b"PBS_ARRAY_INDEX" | b"PBS_ARRAYID" => index.into(),
                b"PBS_JOBID" => {
                    let subjob = if index.is_empty() { "" } else { "[%a]" };
                    format!("%A{subjob}.{}", self.server.name()?).into_bytes()
                }
                b"PBS_JOBNAME" => literal(self.name),
                b"PBS_O_WORKDIR" => literal(&Bytes::from(self.directory)),
                b"HOME" | b"PBS_O_HOME" if let Some(home) = &home => home.clone(),
                b"USER" | b"LOGNAME" | b"PBS_O_LOGNAME" if let Some(user) = &user => user.clone(),
                _ => {
                    let kept = &rest[..rest.len() - after.len()];
                    if !name.is_empty() {
                        let kept = Bytes::from(kept);
                        report::warning(format!("{kept} in an output path is not expanded"));
                    }
                    literal(kept)
                }
            });
            rest = after;
        }
        Ok(pattern.into())
    }
}

/// The name that follows a `$`, with or without braces, and what follows that.
fn variable(text: &[u8]) -> (&[u8], &[u8]) {
    let inner = text.strip_prefix(b"{").unwrap_or(text);
    let length = inner.iter().take_while(|&&b| b.is_ascii_alphanumeric() || b == b'_').count();
    let (name, after) = inner.split_at(length);
    (name, after.strip_prefix(b"}").filter(|_| inner.len() < text.len()).unwrap_or(after))
}

/// Of `host:/path`. Nothing is copied between hosts.
fn without_host(path: &[u8]) -> &[u8] {
    let is_host = |byte: &&u8| byte.is_ascii_alphanumeric() || b".-".contains(*byte);
    let (host, rest) = path.split_at(path.iter().take_while(is_host).count());
    let is_here = host == b"localhost" || host == rustix::system::uname().nodename().to_bytes();
    // `run:1.log` is more likely a file's name than a path on a host.
    let starts = [":/", ":~", ":$HOME", ":${HOME", ":$PBS_O_", ":${PBS_O_"];
    let is_path = starts.iter().any(|start| rest.starts_with(start.as_bytes()));
    if host.is_empty() || !(is_path || is_here && rest.starts_with(b":")) {
        return path;
    }
    if !is_here {
        let host = Bytes::from(host);
        report::warning(format!("output is not copied to {host}: the job's node writes the path"));
    }
    &rest[1..]
}

fn literal(text: &[u8]) -> Vec<u8> {
    text.split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..])
}

/// Undoes [`literal`].
fn plain(pattern: &[u8]) -> Bytes {
    let mut is_escaped = false;
    let is_kept = |byte: &u8| {
        is_escaped = *byte == b'%' && !is_escaped;
        !is_escaped
    };
    Bytes(pattern.iter().copied().filter(is_kept).collect())
}
