//! Points in time, in the forms of `--begin` and `sacct --starttime`.

use std::time::SystemTime;

use drover_model::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;

use super::{Invalid, duration, is_digits};

/// Which way a time of day with no date, or a date with no year, is looked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Toward {
    /// Its next occurrence.
    Future,
    /// Today, or within the last year.
    Past,
}

const FORMS: &str = "write YYYY-MM-DD[THH:MM[:SS]], MM/DD[/YY], HH:MM[:SS] [AM|PM], now[+1hour], \
                     today, tomorrow, midnight or noon";
const NAMED_HOURS: &[(&str, i8)] =
    &[("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
const NAMED_DAYS: &[(&str, i64)] = &[("yesterday", -1), ("today", 0), ("tomorrow", 1)];

pub fn parse(text: &str, toward: Toward) -> Result<Timestamp, Invalid> {
    parse_at(text, toward, SystemTime::now().into(), TimeZone::system)
}

/// `zone` is called only for the forms that need one, since finding it reads files.
fn parse_at(
    text: &str,
    toward: Toward,
    now: Timestamp,
    zone: impl FnOnce() -> TimeZone,
) -> Result<Timestamp, Invalid> {
    let text = text.trim().to_ascii_lowercase();
    if let Some(offset) = text.strip_prefix("now").map(str::trim_start) {
        return match offset.split_at_checked(1) {
            None if offset.is_empty() => Ok(now),
            Some(("+", length)) => Ok(now.plus_seconds(duration::seconds_or_units(length)?)),
            Some(("-", length)) => Ok(now.minus_seconds(duration::seconds_or_units(length)?)),
            _ => Err(FORMS.into()),
        };
    } else if let Some(seconds) = text.strip_prefix("uts").or(text.strip_prefix('@')) {
        return Ok(Timestamp::from_seconds(
            jiff::Timestamp::from_second(seconds.parse()?)?.as_second(),
        ));
    } else if let Ok(with_offset) = text.parse::<jiff::Timestamp>() {
        return Ok(Timestamp(with_offset.as_millisecond()));
    }
    let zone = zone();
    let local = zone.to_datetime(jiff::Timestamp::from_millisecond(now.0)?);
    let (day, time) = split(&text).ok_or(FORMS)?;
    let clock = time.map_or(Some(Time::midnight()), time_of_day).ok_or(FORMS)?;
    let date = match day {
        Some(day) => date(day, local.date(), toward).ok_or(FORMS)?,
        None if toward == Toward::Future
            && clock < local.time().with().subsec_nanosecond(0).build()? =>
        {
            local.date().tomorrow()?
        }
        None => local.date(),
    };
    Ok(Timestamp(zone.to_timestamp(date.to_datetime(clock))?.as_millisecond()))
}

/// The date and the time of day, which may come in either order.
fn split(text: &str) -> Option<(Option<&str>, Option<&str>)> {
    let separators = [' ', '-', 't'];
    let is_time = |part: &str| time_of_day(part).is_some();
    if is_time(text) {
        return Some((None, Some(text)));
    }
    // No form is nearly this long, and each separator costs a scan.
    if text.len() > 64 {
        return None;
    }
    for (position, _) in text.match_indices(separators) {
        let (left, right) = (text[..position].trim(), text[position + 1..].trim());
        if is_time(right) {
            return Some((Some(left), Some(right)));
        } else if is_time(left) {
            return Some((Some(right), Some(left)));
        }
    }
    Some((Some(text), None))
}

fn time_of_day(text: &str) -> Option<Time> {
    if let Some((_, hour)) = NAMED_HOURS.iter().find(|(name, _)| *name == text) {
        return Time::new(*hour, 0, 0, 0).ok();
    }
    let (clock, half_day) = match (text.strip_suffix("am"), text.strip_suffix("pm")) {
        (Some(clock), _) => (clock, Some(0)),
        (_, Some(clock)) => (clock, Some(12)),
        _ => (text, None),
    };
    let (hour, minute, second) = match fields(clock.trim_end(), &[':'])?[..] {
        [hour] if half_day.is_some() => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match half_day {
        Some(start) if (0..=12).contains(&hour) => hour % 12 + start,
        Some(_) => return None,
        None => hour,
    };
    Time::new(hour.try_into().ok()?, minute.try_into().ok()?, second.try_into().ok()?, 0).ok()
}

fn date(text: &str, today: Date, toward: Toward) -> Option<Date> {
    if let Some((_, days)) = NAMED_DAYS.iter().find(|(name, _)| *name == text) {
        return today.checked_add(jiff::Span::new().days(*days)).ok();
    }
    let parts = if is_digits(text) && matches!(text.len(), 4 | 6) {
        (0..text.len()).step_by(2).map(|at| text[at..at + 2].parse().ok()).collect::<Option<_>>()?
    } else {
        fields(text, &['-', '/', '.'])?
    };
    let (year, month, day) = match parts[..] {
        [year @ (100..), month, day] => (Some(year), month, day),
        [month, day, year @ (100..)] => (Some(year), month, day),
        [month, day, year] if !text.contains('-') => (Some(2000 + year), month, day),
        [month, day] if !text.contains('-') => (None, month, day),
        _ => return None,
    };
    let (month, day) = (i8::try_from(month).ok()?, i8::try_from(day).ok()?);
    let year = year.unwrap_or(match toward {
        Toward::Future if (month, day) < (today.month(), today.day()) => today.year() + 1,
        Toward::Past if month > today.month() => today.year() - 1,
        _ => today.year(),
    });
    Date::new(year, month, day).ok()
}

fn fields(text: &str, separators: &[char]) -> Option<Vec<i16>> {
    text.split(separators).map(|field| field.parse().ok().filter(|_| is_digits(field))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, toward: Toward) -> Result<String, Invalid> {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let now = zone.to_timestamp("2026-06-15T13:00".parse()?)?.as_millisecond();
        let time = parse_at(text, toward, Timestamp(now), || zone.clone())?;
        Ok(zone.to_datetime(jiff::Timestamp::from_millisecond(time.0)?).to_string())
    }

    #[test]
    fn each_form_has_slurms_meaning() {
        for (text, expected) in [
            ("now", "2026-06-15T13:00:00"),
            ("now+90", "2026-06-15T13:01:30"),
            ("NOW+1hour", "2026-06-15T14:00:00"),
            ("now-2days", "2026-06-13T13:00:00"),
            ("today", "2026-06-15T00:00:00"),
            ("noon", "2026-06-16T12:00:00"),
            ("teatime", "2026-06-15T16:00:00"),
            ("noon tomorrow", "2026-06-16T12:00:00"),
            ("4:30 PM", "2026-06-15T16:30:00"),
            ("12:05am", "2026-06-16T00:05:00"),
            ("01/02", "2027-01-02T00:00:00"),
            ("070128", "2028-07-01T00:00:00"),
            ("07/01/26-08:09:10", "2026-07-01T08:09:10"),
            ("2030-01-02", "2030-01-02T00:00:00"),
            ("2030-01-02T03:04", "2030-01-02T03:04:00"),
            ("2030-01-02T03:04:05Z", "2030-01-02T05:04:05"),
        ] {
            assert_eq!(read(text, Toward::Future).unwrap(), expected, "{text}");
        }
        assert_eq!(read("noon", Toward::Past).unwrap(), "2026-06-15T12:00:00");
        assert_eq!(read("12.24", Toward::Past).unwrap(), "2025-12-24T00:00:00");
        for bad in ["", "soon", "nowé", "now+", "25:00", "13/01", "2030-02-30", "13pm", "5"] {
            assert!(read(bad, Toward::Future).is_err(), "{bad}");
        }
    }
}
