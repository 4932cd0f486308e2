//! Times, sizes and users, as a sentence has them.

use drover_model::{Escaped, Timestamp};
use jiff::tz::TimeZone;

use crate::output::count;

pub fn moment(at: Timestamp) -> String {
    let time = jiff::Timestamp::from_millisecond(at.0).unwrap_or(jiff::Timestamp::MAX);
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn length(seconds: u64) -> String {
    let parts = [
        (seconds / 86_400, "day"),
        (seconds / 3600 % 24, "hour"),
        (seconds / 60 % 60, "minute"),
        (seconds % 60, "second"),
    ];
    let present = parts.into_iter().filter(|&(number, _)| number > 0);
    let words: Vec<String> = present.map(|(number, unit)| count(number, unit)).collect();
    if words.is_empty() { "less than a second".to_owned() } else { words.join(" ") }
}

pub fn megabytes(bytes: u64) -> String {
    format!("{} MB", bytes.saturating_add(1 << 19) >> 20)
}

/// Three or four digits, in powers of 1024 as `sacct` has them.
pub fn amount(bytes: f64) -> String {
    let (mut amount, mut unit) = (bytes, "B");
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] {
        if amount >= 1024.0 {
            (amount, unit) = (amount / 1024.0, larger);
        }
    }
    let decimals = if unit == "B" || amount >= 100.0 { 0 } else { 1 + usize::from(amount < 10.0) };
    format!("{amount:.decimals$} {unit}")
}

pub fn user(uid: u32) -> String {
    match uzers::get_user_by_uid(uid) {
        Some(account) => Escaped(account.name().as_encoded_bytes()).to_string(),
        None => format!("uid {uid}"),
    }
}
