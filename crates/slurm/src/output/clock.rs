//! Points in time, in the local zone and in the format that `SLURM_TIME_FORMAT` names.

use std::cell::LazyCell;
use std::fmt::Write;

use drover_model::Timestamp;
use jiff::ZonedDateTime;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::TimeZone;

const STANDARD: &str = "%Y-%m-%dT%H:%M:%S";

pub struct Clock {
    /// Read once, and only by a command that prints a time.
    zone: LazyCell<TimeZone>,
    format: TimeFormat,
}

enum TimeFormat {
    /// Shorter the nearer the day is.
    Relative,
    Pattern(String),
}

impl Clock {
    pub fn from_environment() -> Self {
        let setting = std::env::var("SLURM_TIME_FORMAT").unwrap_or_default();
        Self::new(&setting, TimeZone::system)
    }

    fn new(setting: &str, zone: fn() -> TimeZone) -> Self {
        let format = match setting {
            "relative" => TimeFormat::Relative,
            pattern if pattern.contains('%') => TimeFormat::Pattern(pattern.to_owned()),
            _ => TimeFormat::Pattern(STANDARD.to_owned()),
        };
        Self { zone: LazyCell::new(zone), format }
    }

    pub fn write(&self, text: &mut String, time: Timestamp, now: Timestamp) {
        let pattern = match &self.format {
            TimeFormat::Pattern(pattern) => pattern,
            TimeFormat::Relative => self.relative_pattern(time, now).unwrap_or(STANDARD),
        };
        self.write_as(text, time, pattern);
    }

    pub fn write_as(&self, text: &mut String, time: Timestamp, pattern: &str) {
        // As in C, a conversion that is not known is printed as it stands.
        let config = Config::new().custom(PosixCustom::new()).lenient(true);
        let written = self.local(time).is_some_and(|local| {
            BrokenDownTime::from(&local).format_with_config(&config, pattern, &mut *text).is_ok()
        });
        if !written {
            let _ = write!(text, "{}", time.seconds());
        }
    }

    /// The start of the day that holds `time`.
    pub fn midnight(&self, time: Timestamp) -> Option<Timestamp> {
        let start = self.local(time)?.start_of_day().ok()?;
        Some(Timestamp::from_seconds(start.timestamp().as_second()))
    }

    fn local(&self, time: Timestamp) -> Option<ZonedDateTime> {
        Some(
            jiff::Timestamp::from_second(time.seconds()).ok()?.to_zoned_datetime(self.zone.clone()),
        )
    }

    fn relative_pattern(&self, time: Timestamp, now: Timestamp) -> Option<&'static str> {
        let (day, today) = (self.local(time)?.date(), self.local(now)?.date());
        Some(match day.duration_since(today).as_hours() / 24 {
            -1 => "Ystday %H:%M",
            0 => "%H:%M:%S",
            1 => "Tomorr %H:%M",
            2..=6 => "%a %H:%M",
            _ if day.year() == today.year() => "%-d %b %H:%M",
            _ => "%-d %b %Y",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Wednesday 2026-06-10, 12:00 UTC.
    const NOON: i64 = 1_781_092_800;

    fn shown(setting: &str, days_ahead: i64) -> String {
        let time = Timestamp::from_seconds(NOON + days_ahead * 86_400);
        let mut text = String::new();
        Clock::new(setting, || TimeZone::UTC).write(&mut text, time, Timestamp::from_seconds(NOON));
        text
    }

    #[test]
    fn relative_times_are_shorter_the_nearer_they_are() {
        let expected = [
            (0, "12:00:00"),
            (-1, "Ystday 12:00"),
            (1, "Tomorr 12:00"),
            (3, "Sat 12:00"),
            (-5, "5 Jun 12:00"),
            (365, "10 Jun 2027"),
        ];
        for (days_ahead, text) in expected {
            assert_eq!(shown("relative", days_ahead), text);
        }
    }

    #[test]
    fn any_other_setting_is_a_strftime_pattern_or_the_standard() {
        assert_eq!(shown("standard", 0), "2026-06-10T12:00:00");
        assert_eq!(shown("%s", 0), NOON.to_string());
        assert_eq!(shown("%a %T %J", 0), "Wed 12:00:00 %J");
    }
}
