//! The `[priority]` table.

use drover_model::{Points, PrioritySettings};
use serde::Deserialize;

use crate::values::{Period, Wait, Weight};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [priority] table")]
pub struct PriorityTable {
    age: Option<Weight>,
    fair_share: Option<Weight>,
    size: Option<Weight>,
    partition: Option<Weight>,
    qos: Option<Weight>,
    max_age: Option<Period>,
    half_life: Option<Wait>,
    favor_small: Option<bool>,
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
