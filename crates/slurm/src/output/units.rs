//! Durations and sizes as Slurm writes them.

use std::fmt::{self, Display};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DurationStyle {
    /// `5:00`, as in `squeue` and `sinfo`.
    Short,
    /// `00:05:00`, as in `sacct` and `scontrol`.
    Full,
}

pub fn duration(seconds: u64, style: DurationStyle) -> impl Display {
    let (days, hours) = (seconds / 86_400, seconds / 3600 % 24);
    let (minutes, seconds) = (seconds / 60 % 60, seconds % 60);
    fmt::from_fn(move |f| match (days, hours, style) {
        (1.., ..) => write!(f, "{days}-{hours:02}:{minutes:02}:{seconds:02}"),
        (_, _, DurationStyle::Full) => write!(f, "{hours:02}:{minutes:02}:{seconds:02}"),
        (_, 1.., _) => write!(f, "{hours}:{minutes:02}:{seconds:02}"),
        _ => write!(f, "{minutes}:{seconds:02}"),
    })
}

/// Below an hour, CPU time is given to the millisecond.
pub fn cpu_time(micros: u64) -> String {
    let seconds = micros / 1_000_000;
    if micros == 0 || seconds >= 3600 {
        duration(seconds, DurationStyle::Full).to_string()
    } else {
        format!("{:02}:{:02}.{:03}", seconds / 60, seconds % 60, micros / 1000 % 1000)
    }
}

/// A power of 1024.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unit(u8);

const SUFFIXES: [&str; 6] = ["", "K", "M", "G", "T", "P"];

impl Unit {
    pub const BYTES: Self = Self(0);
    pub const MEGABYTES: Self = Self(2);

    /// Takes `G`, `g`, `GB` and `GiB` alike.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        let letter = name.strip_suffix("IB").or(name.strip_suffix('B')).unwrap_or(&name);
        (1..SUFFIXES.len() as u8).map(Self).find(|unit| unit.suffix() == letter)
    }

    /// The largest of which `bytes` makes at least one.
    pub fn suiting(bytes: u64) -> Self {
        Self((bytes.max(1).ilog(1024) as u8).min(SUFFIXES.len() as u8 - 1))
    }

    fn suffix(self) -> &'static str {
        SUFFIXES[usize::from(self.0)]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SizeStyle {
    /// The largest unit that loses nothing; halves count as exact.
    Exact,
    Unconverted,
    In(Unit),
}

pub fn size(count: u64, unit: Unit, style: SizeStyle) -> impl Display {
    let (mut amount, mut shown) = (count as f64, unit);
    match style {
        SizeStyle::Unconverted => {}
        SizeStyle::In(wanted) => {
            amount *= 1024_f64.powi(i32::from(unit.0) - i32::from(wanted.0));
            shown = wanted;
        }
        SizeStyle::Exact => {
            while amount >= 1024.0
                && amount % 512.0 == 0.0
                && usize::from(shown.0) < SUFFIXES.len() - 1
            {
                amount /= 1024.0;
                shown.0 += 1;
            }
        }
    }
    let decimals = if amount.fract() == 0.0 { 0 } else { 2 };
    let suffix = if count == 0 { "" } else { shown.suffix() };
    fmt::from_fn(move |f| write!(f, "{amount:.decimals$}{suffix}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_show_only_the_parts_that_their_style_asks_for() {
        for (seconds, short, full) in [
            (5, "0:05", "00:00:05"),
            (5400, "1:30:00", "01:30:00"),
            (90_061, "1-01:01:01", "1-01:01:01"),
        ] {
            assert_eq!(duration(seconds, DurationStyle::Short).to_string(), short);
            assert_eq!(duration(seconds, DurationStyle::Full).to_string(), full);
        }
        assert_eq!(cpu_time(61_004_000), "01:01.004");
        assert_eq!(cpu_time(3_600_500_000), "01:00:00");
    }

    #[test]
    fn sizes_change_unit_only_when_nothing_is_lost_or_when_asked() {
        let megabytes = |count, style| size(count, Unit::MEGABYTES, style).to_string();
        assert_eq!(megabytes(2048, SizeStyle::Exact), "2G");
        assert_eq!(megabytes(1536, SizeStyle::Exact), "1.50G");
        assert_eq!(megabytes(1500, SizeStyle::Exact), "1500M");
        assert_eq!(megabytes(0, SizeStyle::Exact), "0");
        assert_eq!(megabytes(2048, SizeStyle::Unconverted), "2048M");
        assert_eq!(megabytes(1000, SizeStyle::In(Unit::named("gb").unwrap())), "0.98G");
        assert!(megabytes(u64::MAX, SizeStyle::Exact).ends_with('P'));
    }
}
