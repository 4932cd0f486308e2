//! The `[priority]` table.

use drover_model::{Points, PrioritySettings};
use serde::Deserialize;

use crate::keys::table;
use crate::values::{Period, Wait, Weight};

table! {
    #[derive(Default, Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a [priority] table")]
    pub struct PriorityTable {
        /// The weight of the time for which the job has waited. Default: `10000`.
        age: Option<Weight>,
        /// The weight of its owner's fair share. Default: `10000`.
        fair_share: Option<Weight>,
        /// The weight of its part of the cluster's CPUs. Default: `0`.
        size: Option<Weight>,
        /// The weight of its partition's `priority_factor`. Default: `10000`.
        partition: Option<Weight>,
        /// The weight of its QOS's `Priority`. Default: `100000`.
        qos: Option<Weight>,
        /// Wait after which a job gains no more by its age. Default: `"7d"`.
        max_age: Option<Period>,
        /// Wait after which past use counts for half; 0 means no decay. Default: `"7d"`.
        half_life: Option<Wait>,
        /// Whether `size` favours small jobs. Default: `false`.
        favor_small: Option<bool>,
    }
}

impl PriorityTable {
    pub fn settings(self) -> PrioritySettings {
        let defaults = PrioritySettings::default();
        let weight = |given: Option<Weight>, default| given.map_or(default, |weight| weight.0);
        PrioritySettings {
            weights: Points {
                age: weight(self.age, defaults.weights.age),
                fair_share: weight(self.fair_share, defaults.weights.fair_share),
                size: weight(self.size, defaults.weights.size),
                partition: weight(self.partition, defaults.weights.partition),
                qos: weight(self.qos, defaults.weights.qos),
            },
            max_age: self.max_age.map_or(defaults.max_age, |age| age.0),
            half_life: self.half_life.map_or(defaults.half_life, |time| time.0),
            favors_small: self.favor_small.unwrap_or(defaults.favors_small),
        }
    }
}
