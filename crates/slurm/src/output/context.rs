//! What fields need beside their record: the time, the user's choices, and names looked up once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::SystemTime;

use drover_model::Timestamp;

use super::clock::Clock;
use super::{DurationStyle, SizeStyle};

pub struct Context {
    pub now: Timestamp,
    pub clock: Clock,
    pub durations: DurationStyle,
    pub sizes: SizeStyle,
    /// Filled in by a command that is about to print it, since it costs a call.
    pub cluster: String,
    /// Array tasks were asked for one by one, so even a waiting one prints as `7_3`, not `7_[3]`.
    pub single_tasks: bool,
    /// Show `out-7.log`, not `out-%j.log`.
    pub expand_patterns: bool,
    /// `SLURM_BITSTR_LEN`: the most characters of a list of array indices.
    pub longest_index_list: Option<usize>,
    group_names: RefCell<HashMap<u32, String>>,
}

impl Context {
    pub fn new(durations: DurationStyle) -> Self {
        let longest = std::env::var("SLURM_BITSTR_LEN").ok().and_then(|text| text.parse().ok());
        Self {
            now: SystemTime::now().into(),
            clock: Clock::from_environment(),
            durations,
            sizes: SizeStyle::Exact,
            cluster: String::new(),
            single_tasks: false,
            expand_patterns: false,
            longest_index_list: longest.filter(|&length| length > 0),
            group_names: RefCell::default(),
        }
    }

    /// The gid in decimal when the group has no name.
    pub fn group_name(&self, gid: u32) -> String {
        let look_up = || match uzers::get_group_by_gid(gid) {
            Some(group) => group.name().to_string_lossy().into_owned(),
            None => gid.to_string(),
        };
        self.group_names.borrow_mut().entry(gid).or_insert_with(look_up).clone()
    }

    /// As in the line above a long or repeated listing.
    pub fn date_of(&self, time: Timestamp) -> String {
        let mut line = String::new();
        self.clock.write_as(&mut line, time, "%a %b %d %T %Y");
        line
    }
}
