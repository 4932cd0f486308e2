//! The coordinator's records and alarms. Records change only through here, so the list of what
//! must be stored cannot fall behind.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Activity, Checkpoints, JobId, NodeName, Progression, Save, Timestamp};

#[derive(Default)]
pub struct CheckpointTable {
    records: BTreeMap<JobId, Checkpoints>,
    changed: BTreeSet<JobId>,
    removed: Vec<JobId>,
    alarms: BTreeSet<(Timestamp, JobId)>,
    alarm_of: BTreeMap<JobId, Timestamp>,
    /// Those whose alarm has to be worked out again.
    unsettled: BTreeSet<JobId>,
    /// Records whose jobs are forgotten, until some node is there to remove their images.
    pub orphans: Vec<JobId>,
    /// And from then until that node says that it has.
    pub removals: BTreeMap<JobId, NodeName>,
    /// The node that was last told to prune each job's images. It gives no answer.
    pub pruners: BTreeMap<JobId, NodeName>,
    /// Those whose last order to prune may never have been carried out.
    pub unpruned: BTreeSet<JobId>,
}

impl CheckpointTable {
    pub fn restore(records: Vec<Checkpoints>, is_known: impl Fn(JobId) -> bool) -> Self {
        let (unsettled, orphans): (Vec<JobId>, _) =
            records.iter().map(|record| record.job).partition(|&id| is_known(id));
        Self {
            records: records.into_iter().map(|record| (record.job, record)).collect(),
            unpruned: unsettled.iter().copied().collect(),
            unsettled: unsettled.into_iter().collect(),
            orphans,
            ..Self::default()
        }
    }

    pub fn get(&self, id: JobId) -> Option<&Checkpoints> {
        self.records.get(&id)
    }

    /// Makes the record if there is none.
    pub fn edit<T>(&mut self, id: JobId, change: impl FnOnce(&mut Checkpoints) -> T) -> T {
        self.changed.insert(id);
        self.unsettled.insert(id);
        let blank = || Checkpoints { job: id, ..Checkpoints::default() };
        change(self.records.entry(id).or_insert_with(blank))
    }

    pub fn edit_progress(&mut self, id: JobId, change: impl FnOnce(&mut Progression)) {
        self.edit(id, |record| match &mut record.activity {
            Some(Activity::Saving(save)) => change(&mut save.progress),
            Some(Activity::Restoring(progress)) => change(progress),
            None => {}
        });
    }

    pub fn edit_save(&mut self, id: JobId, change: impl FnOnce(&mut Save)) {
        self.edit(id, |record| {
            if let Some(Activity::Saving(save)) = &mut record.activity {
                change(save);
            }
        });
    }

    pub fn remove(&mut self, id: JobId) -> Option<Checkpoints> {
        self.set_alarm(id, None);
        self.changed.remove(&id);
        self.unsettled.remove(&id);
        self.pruners.remove(&id);
        self.unpruned.remove(&id);
        self.removed.push(id);
        self.records.remove(&id)
    }

    /// The node may never have had its orders to remove images.
    pub fn recall_removals(&mut self, node: &NodeName) {
        self.orphans.extend(self.removals.extract_if(.., |_, own| own == node).map(|(id, _)| id));
        self.unpruned.extend(self.pruners.extract_if(.., |_, own| own == node).map(|(id, _)| id));
    }

    /// Something that the job's alarm depends on may have changed.
    pub fn unsettle(&mut self, id: JobId) {
        self.unsettled.extend(self.records.contains_key(&id).then_some(id));
    }

    pub fn take_unsettled(&mut self) -> BTreeSet<JobId> {
        std::mem::take(&mut self.unsettled)
    }

    pub fn set_alarm(&mut self, id: JobId, at: Option<Timestamp>) {
        if let Some(old) = self.alarm_of.remove(&id) {
            self.alarms.remove(&(old, id));
        }
        self.alarm_of.extend(at.map(|at| (id, at)));
        self.alarms.extend(at.map(|at| (at, id)));
    }

    pub fn next_alarm(&self) -> Option<(Timestamp, JobId)> {
        self.alarms.first().copied()
    }

    /// The changed records, and the jobs whose records are gone.
    pub fn take_changed(&mut self) -> (Vec<Checkpoints>, Vec<JobId>) {
        let changed = std::mem::take(&mut self.changed);
        let changed = changed.iter().filter_map(|id| self.records.get(id)).cloned();
        (changed.collect(), std::mem::take(&mut self.removed))
    }
}
