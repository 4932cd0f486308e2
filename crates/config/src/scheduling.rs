//! The `[scheduling]` table.

use drover_model::SchedulingSettings;
use serde::Deserialize;

use crate::values::{Period, Policy};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [scheduling] table, with single brackets")]
pub struct SchedulingTable {
    policy: Option<Policy>,
    fill_gaps: Option<bool>,
    save_time: Option<Period>,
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
