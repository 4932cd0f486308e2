//! The `[scheduling]` table.

use drover_model::SchedulingSettings;
use serde::Deserialize;

use crate::keys::table;
use crate::values::{Period, Policy};

table! {
    #[derive(Default, Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a [scheduling] table, with single brackets")]
    pub struct SchedulingTable {
        /// `backfill`; `easy` does not weigh jobs by their expected run; `fcfs` lets no job pass
        /// another. Default: `"backfill"`.
        policy: Option<Policy>,
        /// Whether jobs that can be saved may start in gaps shorter than their limits. Default:
        /// `true`.
        fill_gaps: Option<bool>,
        /// The least wait that is allowed for a save before a job must be off its nodes. Default:
        /// [by its memory](../checkpoints.md).
        save_time: Option<Period>,
    }
}

impl SchedulingTable {
    pub fn settings(self) -> SchedulingSettings {
        let defaults = SchedulingSettings::default();
        SchedulingSettings {
            policy: self.policy.map_or(defaults.policy, |policy| policy.0),
            fills_gaps: self.fill_gaps.unwrap_or(defaults.fills_gaps),
            save_time: self.save_time.map(|period| period.0),
        }
    }
}
