//! Lengths of time: Slurm's `days-hours:minutes:seconds` and its short forms, or `1h30m`.

use super::{Invalid, is_digits, scale, split_decimal};
use crate::TimeLimit;

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const LONGEST: u64 = 36_500 * DAY;

/// Slurm's forms round up to a whole minute, as they do there; a time with units is exact.
pub fn time_limit(text: &str) -> Result<TimeLimit, Invalid> {
    let text = text.trim();
    if ["-1", "infinite", "unlimited"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(TimeLimit::Unlimited);
    }
    Ok(match seconds(text)? {
        0 => TimeLimit::Unlimited,
        exact if clock(text).is_some() => TimeLimit::Seconds(exact.next_multiple_of(MINUTE)),
        exact => TimeLimit::Seconds(exact),
    })
}

/// Any finite form, not rounded. A bare number is minutes.
pub fn seconds(text: &str) -> Result<u64, Invalid> {
    match clock(text.trim()).or_else(|| with_units(text)) {
        Some(seconds) if seconds <= LONGEST => Ok(seconds),
        Some(_) => Err("it is longer than 100 years; write UNLIMITED for no limit".into()),
        None => Err("write MINUTES, MINUTES:SECONDS, HOURS:MINUTES:SECONDS, \
                     DAYS-HOURS[:MINUTES[:SECONDS]], or a time with units such as 1h30m"
            .into()),
    }
}

/// A bare number of seconds, or a time with units.
pub fn seconds_or_units(text: &str) -> Result<u64, Invalid> {
    let text = text.trim();
    let seconds = if is_digits(text) { text.parse().ok() } else { with_units(text) };
    seconds
        .filter(|&seconds| seconds <= LONGEST)
        .ok_or_else(|| "write a number of seconds, or a time with units such as 5m".into())
}

fn clock(text: &str) -> Option<u64> {
    let field = |digits: &str| is_digits(digits).then(|| digits.parse().unwrap_or(u64::MAX));
    let (days, rest) = match text.split_once('-') {
        Some((days, rest)) => (Some(field(days)?), rest),
        None => (None, text),
    };
    let fields = rest.split(':').map(field).collect::<Option<Vec<u64>>>()?;
    let units: &[u64] = match (days, fields.len()) {
        (None, 1 | 2) => &[MINUTE, 1],
        (_, 1..=3) => &[HOUR, MINUTE, 1],
        _ => return None,
    };
    let parts = fields.iter().zip(units).map(|(count, unit)| count.saturating_mul(*unit));
    Some(parts.fold(days.unwrap_or(0).saturating_mul(DAY), u64::saturating_add))
}

fn with_units(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let mut rest = text.trim();
    let mut total = 0u64;
    loop {
        let (amount, after) = split_decimal(rest);
        let after = after.trim_start();
        let end = after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len());
        let unit = match &after[..end] {
            "s" | "sec" | "secs" | "second" | "seconds" => 1,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
            "d" | "day" | "days" => DAY,
            "w" | "week" | "weeks" => 7 * DAY,
            _ => return None,
        };
        total = total.saturating_add(scale(amount, unit)?);
        rest = after[end..].trim_start();
        if rest.is_empty() {
            return Some(total);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_form_has_slurms_meaning() {
        for (text, expected) in [
            ("30", 1800),
            ("10:01", 660),
            ("00:60:00", 3600),
            ("1-0", DAY),
            ("0-12:30", 45_000),
            ("90s", 90),
            ("1.5H", 5400),
            (" 1 hour 30 min ", 5400),
        ] {
            assert_eq!(time_limit(text).unwrap(), TimeLimit::Seconds(expected), "{text}");
        }
        for text in ["0", "0:00", "-1", "Infinite", "UNLIMITED"] {
            assert_eq!(time_limit(text).unwrap(), TimeLimit::Unlimited, "{text}");
        }
        for text in ["", "05:00:00:00", "1-", "1h30", "h", "-5", "1.5", "99999999999999999999"] {
            assert!(time_limit(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn clock_form_rounds_up_and_units_are_exact(d in 0..400u64, h in 0..99u64, m in 0..99u64, s in 1..99u64) {
            let exact = d * DAY + h * HOUR + m * MINUTE + s;
            let rounded = time_limit(&format!("{d}-{h:02}:{m:02}:{s:02}")).unwrap().seconds().unwrap();
            prop_assert!(rounded.is_multiple_of(60) && (exact..exact + 60).contains(&rounded));
            prop_assert_eq!(time_limit(&format!("{d}d{h}h{m}m{s}s")).unwrap(), TimeLimit::Seconds(exact));
        }

        #[test]
        fn any_text_is_refused_or_within_bounds(text in "[0-9:. dhmsé-]{0,30}") {
            prop_assert!(seconds(&text).ok().is_none_or(|seconds| seconds <= LONGEST));
        }
    }
}
