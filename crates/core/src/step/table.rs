//! The steps that have not ended. Ended ones are only in the store.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{RunId, Step, StepKey, Timestamp};

#[derive(Default)]
pub struct StepTable {
    steps: BTreeMap<StepKey, Step>,
    deadlines: BTreeSet<(Timestamp, StepKey)>,
    changed: BTreeSet<StepKey>,
    ended: Vec<Step>,
}

fn deadline(step: &Step) -> Option<(Timestamp, StepKey)> {
    let limit = step.spec.time_limit.seconds().filter(|_| step.stopping.is_none())?;
    Some((step.started.plus_seconds(limit), step.key))
}

impl StepTable {
    pub fn restore(steps: Vec<Step>) -> Self {
        let mut table = Self::default();
        steps.into_iter().for_each(|step| table.put(step));
        table.changed.clear();
        table
    }

    pub fn get(&self, key: StepKey) -> Option<&Step> {
        self.steps.get(&key)
    }

    pub fn of_run(&self, run: RunId) -> impl Iterator<Item = &Step> {
        self.steps.range(run.steps()).map(|(_, step)| step)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Step> {
        self.steps.values()
    }

    /// Takes a step out to change it. It must be put back.
    pub fn take(&mut self, key: StepKey) -> Option<Step> {
        let step = self.steps.remove(&key)?;
        if let Some(deadline) = deadline(&step) {
            self.deadlines.remove(&deadline);
        }
        self.changed.remove(&key);
        Some(step)
    }

    pub fn put(&mut self, step: Step) {
        if step.ending.is_some() {
            return self.ended.push(step);
        }
        self.deadlines.extend(deadline(&step));
        self.changed.insert(step.key);
        self.steps.insert(step.key, step);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub fn due(&self, now: Timestamp) -> Option<StepKey> {
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|&(_, key)| key)
    }

    pub fn take_changed(&mut self) -> Vec<Step> {
        let mut steps = std::mem::take(&mut self.ended);
        steps.extend(
            std::mem::take(&mut self.changed).iter().filter_map(|key| self.steps.get(key)).cloned(),
        );
        steps
    }
}
