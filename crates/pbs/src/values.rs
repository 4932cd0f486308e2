//! Times and sizes in PBS's syntax, in which a bare number is seconds or bytes.

use drover_model::Timestamp;
use drover_model::units::{Invalid, duration, is_digits, size};
use drover_slurm::values::date::{self, Toward};
use jiff::ToSpan;
use jiff::civil::DateTime;

/// `[[[DAYS:]HOURS:]MINUTES:]SECONDS[.FRACTION]`, or a time with units.
pub fn seconds(text: &str) -> Result<u64, Invalid> {
    const FORM: &str = "write [[HOURS:]MINUTES:]SECONDS, of less than 100 years";
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let fields: Vec<&str> = whole.rsplit(':').collect();
    let spelled = if fields.len() <= 4 && fields.iter().chain([&fraction]).all(|f| is_digits(f)) {
        let rounded = if fraction.as_bytes()[0] >= b'5' { "1s" } else { "" };
        let parts =
            fields.iter().zip(["s", "m", "h", "d"]).flat_map(|(field, unit)| [*field, unit]);
        parts.chain([rounded]).collect()
    } else {
        text.to_owned()
    };
    duration::seconds_or_units(&spelled).map_err(|_| FORM.into())
}

/// `100:05:00`: hours do not carry into days.
pub fn clock(seconds: u64) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// `4gb`, `512kw` in words of 8 bytes, or bytes. A part of a megabyte rounds up.
pub fn megabytes(text: &str) -> Result<u64, Invalid> {
    const FORM: &str = "write a size such as 500mb or 4gb; a bare number is bytes";
    let text = text.trim().to_ascii_lowercase();
    let (amount, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let count = |factor: u64| amount.parse::<u64>().ok()?.checked_mul(factor);
    let of_bytes = |bytes: u64| size::megabytes(&format!("{}k", bytes.div_ceil(1 << 10))).ok();
    let megabytes = match (unit, unit.strip_suffix('w')) {
        ("" | "b", _) => count(1).and_then(of_bytes),
        ("w", _) => count(8).and_then(of_bytes),
        (_, Some(prefix)) => count(8).and_then(|n| size::megabytes(&format!("{n}{prefix}")).ok()),
        _ => size::megabytes(&text).ok().filter(|_| text.ends_with(char::is_alphabetic)),
    };
    megabytes.ok_or_else(|| FORM.into())
}

/// `[[[[CC]YY]MM]DD]hhmm[.SS]`, at its next occurrence, or any form of `sbatch --begin`.
pub fn start_time(text: &str) -> Result<Timestamp, Invalid> {
    const FORM: &str = "write [[[[CC]YY]MM]DD]hhmm[.SS]";
    if !text.split('.').all(is_digits) {
        return date::parse(text, Toward::Future).map_err(|_| FORM.into());
    }
    let zone = jiff::tz::TimeZone::system();
    let at = next_occurrence(text, zone.to_datetime(jiff::Timestamp::now())).ok_or(FORM)?;
    Ok(Timestamp(zone.to_timestamp(at)?.as_millisecond()))
}

fn next_occurrence(text: &str, now: DateTime) -> Option<DateTime> {
    let (digits, second) = text.split_once('.').unwrap_or((text, "0"));
    if !matches!(digits.len(), 4 | 6 | 8 | 10 | 12) {
        return None;
    }
    let pair = |from_end: usize| {
        let start = digits.len().checked_sub(2 * from_end)?;
        digits.get(start..start + 2)?.parse::<i8>().ok()
    };
    let year = pair(5).map(|year| i16::from(pair(6).unwrap_or(20)) * 100 + i16::from(year));
    let candidate = |ahead: i32| {
        let base = match (pair(3), pair(4)) {
            (None, _) => now.checked_add(ahead.days()),
            (_, None) => now.checked_add(ahead.months()),
            _ => now.checked_add(ahead.years()),
        };
        let base = base.ok()?;
        let (month, day) = (pair(4).unwrap_or(base.month()), pair(3).unwrap_or(base.day()));
        let (hour, minute, second) = (pair(2)?, pair(1)?, second.parse().ok()?);
        DateTime::new(year.unwrap_or(base.year()), month, day, hour, minute, second, 0).ok()
    };
    // The present minute has not passed, and a 29th of February may be eight years off.
    let minute = now.with().second(0).subsec_nanosecond(0).build().ok()?;
    (0..=8).filter_map(candidate).find(|&at| year.is_some() || at >= minute)
}

#[cfg(test)]
mod tests {
    use jiff::civil::datetime;

    use super::*;

    #[test]
    fn times_count_from_seconds() {
        let forms = [
            ("3600", 3600),
            ("10:00", 600),
            ("0:5:0", 300),
            ("100:00:90", 360_090),
            ("1:00:00:01", 86_401),
            ("2.5", 3),
            ("1.5h", 5400),
        ];
        for (text, expected) in forms {
            assert_eq!(seconds(text).unwrap(), expected, "{text}");
        }
        for text in ["", ":", "1:", "1.", "-1", "1:1:1:1:1", "1-00:00", "99999999999999999999"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_count_from_bytes() {
        let forms = [
            ("4gb", 4096),
            ("859MB", 859),
            ("1.5G", 1536),
            ("1025kb", 2),
            ("104857600", 100),
            ("4000b", 1),
            ("2mw", 16),
            ("0", 0),
        ];
        for (text, expected) in forms {
            assert_eq!(megabytes(text).unwrap(), expected, "{text}");
        }
        for text in ["", "gb", "1.5", "4xb", "-1", "é", "99999999999999999999"] {
            assert!(megabytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_start_time_is_the_next_that_fits() {
        let now = datetime(2027, 1, 31, 12, 0, 30, 0);
        let forms = [
            ("1200", datetime(2027, 1, 31, 12, 0, 0, 0)),
            ("1100.15", datetime(2027, 2, 1, 11, 0, 15, 0)),
            ("301100", datetime(2027, 3, 30, 11, 0, 0, 0)),
            ("02291100", datetime(2028, 2, 29, 11, 0, 0, 0)),
            ("2601020304", datetime(2026, 1, 2, 3, 4, 0, 0)),
            ("210001020304", datetime(2100, 1, 2, 3, 4, 0, 0)),
        ];
        for (text, expected) in forms {
            assert_eq!(next_occurrence(text, now), Some(expected), "{text}");
        }
        for text in ["12", "12345", "2500", "1200.61", "13011200"] {
            assert_eq!(next_occurrence(text, now), None, "{text}");
        }
    }
}
