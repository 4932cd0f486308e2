//! The options with which a batch job asks to be saved.

use drover_model::{CheckpointSpec, DEFAULT_MAX_RESTARTS, SaveMethod, Timestamp};

use super::options::Request;
use crate::failure::Failure;
use crate::options::{Opt, Value};
use crate::request::set;
use crate::values::{Invalid, duration, signal};

#[derive(Default)]
pub struct Wishes {
    /// `--checkpoint`, with its interval if it has one.
    saved: Option<Option<u64>>,
    own_saves: Option<SaveMethod>,
    max_restarts: Option<u32>,
}

type Entry = Opt<Request>;

#[rustfmt::skip]
pub const OPTIONS: &[Entry] = &[
    Entry::optional("--checkpoint", "TIME", "save the job at its time limit and carry on; with TIME, also that often",
        |r, v| set(&mut r.own.checkpoint.saved, Some(interval(v)?))).variables("SBATCH_CHECKPOINT"),
    Entry::value("--checkpoint-signal", "[B:]SIGNAL", "the tasks, or with B: the script, save themselves on this signal",
        |r, v| set(&mut r.own.checkpoint.own_saves, Some(by_signal(v)?))).variables("SBATCH_CHECKPOINT_SIGNAL"),
    Entry::value("--max-restarts", "N", "carry on past the time limit at most this often; 20 by default",
        |r, v| set(&mut r.own.checkpoint.max_restarts, Some(v.number()?))).variables("SBATCH_MAX_RESTARTS"),
];

fn interval(value: Option<Value<'_>>) -> Result<Option<u64>, Invalid> {
    value.map_or(Ok(None), |value| Ok(duration::time_limit(value.text()?)?.seconds()))
}

fn by_signal(value: Value<'_>) -> Result<SaveMethod, Invalid> {
    let text = value.lowercase()?;
    let (batch_only, name) = text.strip_prefix("b:").map_or((false, &*text), |name| (true, name));
    Ok(SaveMethod::Signal { signal: signal::parse(name)?, batch_only })
}

impl Wishes {
    pub fn spec(&self) -> Result<Option<CheckpointSpec>, Failure> {
        let method = self.own_saves.or(self.saved.map(|_| SaveMethod::Transparent));
        if method.is_none() && self.max_restarts.is_some() {
            return Err(Failure::new(
                "--max-restarts counts restarts from a checkpoint; add --checkpoint or --checkpoint-signal",
            ));
        }
        Ok(method.map(|method| CheckpointSpec {
            method,
            interval: self.saved.flatten(),
            max_restarts: self.max_restarts.unwrap_or(DEFAULT_MAX_RESTARTS),
            series: Timestamp::default(),
        }))
    }
}
