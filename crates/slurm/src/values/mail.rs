//! The events that `--mail-type` names.

use drover_model::MailEvent::{self, *};

use super::Invalid;
use crate::report;

pub const NAMES: &[(&str, MailEvent)] = &[
    ("INVALID_DEPEND", InvalidDependency),
    ("BEGIN", Begin),
    ("END", End),
    ("FAIL", Fail),
    ("REQUEUE", Requeue),
    ("TIME_LIMIT", TimeLimit),
    ("TIME_LIMIT_90", TimeLimitPercent(90)),
    ("TIME_LIMIT_80", TimeLimitPercent(80)),
    ("TIME_LIMIT_50", TimeLimitPercent(50)),
    ("ARRAY_TASKS", ArrayTasks),
];

/// Slurm drops unknown words so long as one is known, and real scripts lean on that.
pub fn events(text: &str) -> Result<Vec<MailEvent>, Invalid> {
    let text = text.to_ascii_uppercase();
    let words: Vec<&str> = text.split(',').map(str::trim).filter(|word| !word.is_empty()).collect();
    let (mut events, mut unknown) = (Vec::new(), Vec::new());
    for &word in &words {
        match (word, NAMES.iter().find(|(name, _)| *name == word)) {
            (_, Some((_, event))) => events.push(*event),
            ("NONE", _) => return Ok(Vec::new()),
            ("ALL", _) => events.extend([Begin, End, Fail, Requeue, InvalidDependency]),
            // The end of a burst buffer's copying, which never comes to pass here.
            ("STAGE_OUT", _) => {}
            _ => unknown.push(word),
        }
    }
    if unknown.len() == words.len() {
        let names: Vec<&str> = NAMES.iter().map(|(name, _)| *name).collect();
        return Err(format!("write NONE, ALL or a list of {}", names.join(", ")).into());
    } else if !unknown.is_empty() {
        report::warning(format!("no mail is sent for the unknown type {}", unknown.join(",")));
    }
    events.sort();
    events.dedup();
    Ok(events)
}
