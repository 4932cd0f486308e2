//! The files that an administrator gives Drover: its configuration, and a log to replay. Each means
//! the same when Windows has saved it.

use drover_config::Config;

use crate::{as_on_windows, assert_travels, budget, swf};

pub fn check(input: &[u8]) -> bool {
    configuration(input) | log(input)
}

fn configuration(input: &[u8]) -> bool {
    match Config::parse(input, None) {
        Ok(config) => {
            assert_travels(&config.settings);
            for saved in as_on_windows(input).into_iter().flatten() {
                assert!(Config::parse(saved.as_bytes(), None).is_ok(), "{saved:?}");
            }
            true
        }
        Err(mistake) => {
            let lines = input.split(|&byte| byte == b'\n').count();
            assert!((1..=lines).contains(&mistake.line), "{mistake}");
            assert!(!mistake.to_string().contains(char::is_control), "{mistake:?}");
            false
        }
    }
}

fn log(input: &[u8]) -> bool {
    let Ok(log) = budget::linear(input, || swf::parse(input, None)) else { return false };
    assert!(!log.jobs.is_empty() && log.jobs.is_sorted_by_key(|job| job.submitted));
    for job in &log.jobs {
        assert!((1..=job.limit).contains(&job.run), "{job:?}");
        assert!((1..=log.processors).contains(&job.processors), "{job:?}");
    }
    for saved in as_on_windows(input).into_iter().flatten() {
        let again = swf::parse(saved.as_bytes(), None).expect("the same log");
        assert_eq!((&again.jobs, again.processors), (&log.jobs, log.processors));
    }
    true
}
