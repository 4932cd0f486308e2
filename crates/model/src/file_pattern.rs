//! Slurm's `%j`-style names for input and output files.

use crate::{Bytes, Job, StepId};

/// Where a pattern is being opened. A batch script is rank 0 on node 0.
#[derive(Debug, Clone, Copy)]
pub struct Place<'a> {
    pub step: StepId,
    pub node: &'a str,
    pub node_id: u32,
    pub rank: u32,
}

/// Slurm's stand-in for the index of a job that is no array task.
const NO_ARRAY_TASK: u32 = u32::MAX - 1;
const WIDEST_PADDING: usize = 10;

/// The pattern for a batch job's output.
pub fn batch_output(job: &Job) -> Bytes {
    let default = if job.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    job.spec.stdout.clone().unwrap_or_else(|| default.into())
}

/// Whether tasks or nodes each get a file of their own.
pub fn varies_within_step(pattern: &[u8]) -> bool {
    uses_any(pattern, b"tnN")
}

/// Whether the pattern has any of these replacements.
pub fn uses_any(pattern: &[u8], letters: &[u8]) -> bool {
    let mut uses = false;
    substitute(pattern, |letter, _| {
        uses |= letters.contains(&letter);
        None
    });
    uses
}

pub fn expand(pattern: &[u8], job: &Job, place: Place<'_>) -> Bytes {
    let task = job.array_task().unwrap_or(NO_ARRAY_TASK);
    substitute(pattern, |letter, width| {
        let padded = |number: u64| format!("{number:0width$}");
        let text = match (letter, place.step) {
            (b'x', StepId::Batch)
                if let Some(name) = job.run().and_then(|run| run.first_name.clone()) =>
            {
                return Some(name);
            }
            (b'x', _) => return Some(job.spec.name.clone()),
            (b'A', _) => padded(job.family().0),
            (b'a', _) => padded(task.into()),
            (b'b', _) => padded((task % 10).into()),
            (b'j', _) | (b'J', StepId::Batch | StepId::Transfer(_)) => padded(job.id.0),
            (b'J', StepId::Numbered(step)) => format!("{}.{step}", padded(job.id.0)),
            (b's', StepId::Numbered(step)) => padded(step.into()),
            (b's', named) => named.to_string(),
            (b'N', _) => place.node.to_owned(),
            (b'n', _) => padded(place.node_id.into()),
            (b'r', _) => padded(job.attempt.into()),
            (b't', _) => padded(place.rank.into()),
            (b'u', _) => job.owner.name.clone(),
            _ => return None,
        };
        Some(text.into())
    })
}

fn substitute(pattern: &[u8], mut value: impl FnMut(u8, usize) -> Option<Bytes>) -> Bytes {
    // A backslash anywhere turns every replacement off, and is itself dropped unless another escapes it.
    if pattern.contains(&b'\\') {
        let mut bytes = pattern.iter().copied();
        let unescaped =
            || bytes.next().and_then(|byte| if byte == b'\\' { bytes.next() } else { Some(byte) });
        return Bytes(std::iter::from_fn(unescaped).collect());
    }
    let mut name = Vec::with_capacity(pattern.len());
    let mut rest = pattern;
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        name.extend_from_slice(&rest[..percent]);
        let after = &rest[percent + 1..];
        let digits = after.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let width = after[..digits]
            .iter()
            .fold(0, |width, digit| (width * 10 + usize::from(digit - b'0')).min(WIDEST_PADDING));
        let replacement = match after.get(digits) {
            Some(b'%') => Some("%".into()),
            Some(&letter) => value(letter, width),
            None => None,
        };
        name.extend_from_slice(replacement.as_deref().unwrap_or(b"%"));
        rest = if replacement.is_some() { &after[digits + 1..] } else { after };
    }
    name.extend_from_slice(rest);
    Bytes(name)
}
