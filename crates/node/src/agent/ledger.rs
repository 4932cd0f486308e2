//! The runs and steps that the node has accepted, kept in a file that outlives the agent.
//!
//! A step is written here before it is started, so no later agent starts it again. The file is
//! never synced: it has to survive the agent, not the machine, whose next boot ends every job.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use drover_model::{Bytes, Outcome, RunId, StepId, StepKey};
use drover_reconcile::{StepRecord, Steps};
use drover_wire::frame::{self, FrameBuffer, FrameError};
use minicbor::{CborLen, Decode, Encode};

use super::Error;
use super::spool::private_file;
use crate::at_path;
use crate::interconnect::Meter;
use crate::proctrack::{Cgroups, CpuTime};

/// The file is rewritten once it has grown by this much, or has doubled if that is more.
const SLACK_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct RunRecord {
    /// The node's cgroups that hold the run's, once it has any. They may be an earlier agent's.
    #[n(0)]
    pub parent: Option<Cgroups>,
    /// Why its steps are being ended, once they are.
    #[n(1)]
    pub ending: Option<Outcome>,
    #[n(2)]
    pub has_had_prolog: bool,
    /// The variables for its epilog, if there is to be one.
    #[n(3)]
    pub epilog: Option<Vec<Bytes>>,
    #[n(4)]
    pub has_had_epilog: bool,
    /// Set if its cgroups are not named for it.
    #[n(5)]
    pub lodging: Option<Lodging>,
}

/// Cgroups in which the tasks of an array take turns.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Lodging {
    #[n(0)]
    pub name: String,
    /// What the script's cgroup counted for earlier tasks.
    #[n(1)]
    pub cpu_before: CpuTime,
}

/// An entry with no record forgets.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Entry {
    /// Always first.
    #[n(0)]
    Boot(#[n(0)] String),
    /// Every set of cgroups that an agent has made for the node, and not removed.
    #[n(1)]
    Cgroups(#[n(0)] Vec<Cgroups>),
    #[n(2)]
    Run(#[n(0)] RunId, #[n(1)] Option<RunRecord>),
    #[n(3)]
    Step(#[n(0)] StepKey, #[n(1)] Option<StepRecord>),
    /// Forgotten with its step.
    #[n(4)]
    Meter(#[n(0)] StepKey, #[n(1)] Meter),
}

pub struct Ledger {
    boot_id: String,
    cgroups: Vec<Cgroups>,
    runs: BTreeMap<RunId, RunRecord>,
    steps: Steps,
    meters: BTreeMap<StepKey, Meter>,
    path: PathBuf,
    /// None when it may end in half an entry, and must be rewritten.
    file: Option<File>,
    unwritten: Vec<u8>,
    room: usize,
}

impl Ledger {
    pub fn load(path: PathBuf, boot_id: &str) -> Result<Self, Error> {
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            result => result.map_err(at_path(&path))?,
        };
        let mut ledger = Self {
            boot_id: boot_id.to_owned(),
            cgroups: Vec::new(),
            runs: BTreeMap::new(),
            steps: BTreeMap::new(),
            meters: BTreeMap::new(),
            path,
            file: None,
            unwritten: Vec::new(),
            room: 0,
        };
        let (mut frames, mut rest) = (FrameBuffer::default(), &bytes[..]);
        loop {
            match frames.read(&mut rest) {
                Ok(Entry::Boot(boot)) if boot != boot_id => return Ok(ledger),
                Ok(entry) => ledger.apply(entry),
                Err(FrameError::Version(_) | FrameError::Malformed(_)) => {
                    return Err(Error::ForeignLedger(ledger.path));
                }
                // The end, or an entry that was cut short and so never acted on.
                Err(_) => return Ok(ledger),
            }
        }
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Boot(_) => {}
            Entry::Cgroups(cgroups) => self.cgroups = cgroups,
            Entry::Run(run, Some(record)) => drop(self.runs.insert(run, record)),
            Entry::Run(run, None) => drop(self.runs.remove(&run)),
            Entry::Step(step, Some(record)) => drop(self.steps.insert(step, record)),
            Entry::Step(step, None) => {
                self.steps.remove(&step);
                self.meters.remove(&step);
            }
            Entry::Meter(step, meter) => drop(self.meters.insert(step, meter)),
        }
    }

    /// Takes effect at once, and outlives the agent after the next [`Self::commit`].
    pub fn record(&mut self, entry: Entry) {
        if frame::encode(&entry, &mut self.unwritten).is_err() {
            self.file = None;
        }
        self.apply(entry);
    }

    pub fn commit(&mut self) -> io::Result<()> {
        let unwritten = std::mem::take(&mut self.unwritten);
        match self.file.take().filter(|_| unwritten.len() <= self.room) {
            Some(mut file) => {
                file.write_all(&unwritten).map_err(at_path(&self.path))?;
                (self.file, self.room) = (Some(file), self.room - unwritten.len());
                Ok(())
            }
            None => self.rewrite(),
        }
    }

    fn rewrite(&mut self) -> io::Result<()> {
        let head = [Entry::Boot(self.boot_id.clone()), Entry::Cgroups(self.cgroups.clone())];
        let runs = self.runs.iter().map(|(&run, record)| Entry::Run(run, Some(record.clone())));
        let steps =
            self.steps.iter().map(|(&step, record)| Entry::Step(step, Some(record.clone())));
        let meters = self.meters.iter().map(|(&step, meter)| Entry::Meter(step, meter.clone()));
        let mut bytes = Vec::new();
        for entry in head.into_iter().chain(runs).chain(steps).chain(meters) {
            frame::encode(&entry, &mut bytes).map_err(io::Error::other)?;
        }
        let fresh = self.path.with_added_extension("new");
        let mut file = private_file(&fresh)?;
        file.write_all(&bytes)
            .and_then(|()| fs::rename(&fresh, &self.path))
            .map_err(at_path(&fresh))?;
        (self.file, self.room) = (Some(file), bytes.len().max(SLACK_BYTES));
        Ok(())
    }

    pub fn edit_run(&mut self, run: RunId, change: impl FnOnce(&mut RunRecord)) {
        let mut record = self.runs.get(&run).cloned().unwrap_or_default();
        change(&mut record);
        if self.runs.get(&run) != Some(&record) {
            self.record(Entry::Run(run, Some(record)));
        }
    }

    pub fn cgroups(&self) -> &[Cgroups] {
        &self.cgroups
    }

    pub fn runs(&self) -> &BTreeMap<RunId, RunRecord> {
        &self.runs
    }

    pub fn steps(&self) -> &Steps {
        &self.steps
    }

    pub fn meter(&self, step: StepKey) -> Option<&Meter> {
        self.meters.get(&step)
    }

    pub fn cgroups_of(&self, run: RunId) -> Cgroups {
        match self.runs.get(&run).map(|record| (&record.parent, &record.lodging)) {
            Some((Some(parent), Some(lodging))) => parent.child(&lodging.name),
            Some((Some(parent), None)) => parent.of_run(run),
            _ => Cgroups::default(),
        }
    }

    /// What the step's cgroup had counted when the step began.
    pub fn cpu_before(&self, step: StepKey) -> CpuTime {
        let lodging = self.runs.get(&step.run).and_then(|record| record.lodging.as_ref());
        let lodging = lodging.filter(|_| step.step == StepId::Batch);
        lodging.map(|lodging| lodging.cpu_before).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use drover_model::{JobId, PartResult};

    use super::*;

    fn step(job: u64) -> StepKey {
        StepKey { run: RunId { job: JobId(job), attempt: 0 }, step: StepId::Batch }
    }

    fn ended(job: u64) -> Entry {
        Entry::Step(step(job), Some(StepRecord::Ended(PartResult::default())))
    }

    fn steps_in(path: &std::path::Path, boot: &str) -> Vec<StepKey> {
        Ledger::load(path.to_owned(), boot).unwrap().steps.into_keys().collect()
    }

    #[test]
    fn a_write_cut_short_loses_only_its_own_entry_and_a_reboot_loses_all() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("ledger");
        let mut ledger = Ledger::load(path.clone(), "boot").unwrap();
        for job in [1, 2] {
            ledger.record(ended(job));
            ledger.commit().unwrap();
        }
        assert_eq!(steps_in(&path, "boot"), [step(1), step(2)]);
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes[..bytes.len() - 3]).unwrap();
        assert_eq!(steps_in(&path, "boot"), [step(1)]);
        assert_eq!(steps_in(&path, "another boot"), []);
    }

    #[test]
    fn the_file_stays_small_however_many_jobs_pass() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("ledger");
        let mut ledger = Ledger::load(path.clone(), "boot").unwrap();
        for job in 1..=50_000 {
            ledger.record(ended(job));
            ledger.record(Entry::Step(step(job - 1), None));
            ledger.commit().unwrap();
        }
        assert!(fs::metadata(&path).unwrap().len() < SLACK_BYTES as u64 + 4096);
        assert_eq!(steps_in(&path, "boot"), [step(50_000)]);
    }
}
