//! Speeds of a link, in bits a second. Every unit is a power of 1000.

use super::{Invalid, scale, split_decimal};

const UNITS: [(&str, u64); 5] =
    [("T", 1_000_000_000_000), ("G", 1_000_000_000), ("M", 1_000_000), ("K", 1000), ("", 1)];
const RANGE: std::ops::RangeInclusive<u64> = 10_000..=100_000_000_000_000;

/// `MB` is refused: some mean bytes by it and some bits.
pub fn bits_per_second(text: &str) -> Result<u64, Invalid> {
    let (amount, unit) = split_decimal(text.trim());
    let unit = unit.trim_start().to_ascii_uppercase();
    let spellings = ["BIT/S", "BITS/S", "BIT", "BITS", "BPS"];
    let prefix = spellings.iter().find_map(|bits| unit.strip_suffix(bits)).unwrap_or(&unit);
    let unit = UNITS.iter().find(|(name, _)| *name == prefix);
    let bits = unit.and_then(|&(_, unit)| scale(amount, unit)).filter(|bits| RANGE.contains(bits));
    Ok(bits.ok_or("write a rate in bits a second, from 10K to 100T, such as 500M or 2.5Gbit")?)
}

/// In the largest unit that keeps it whole.
pub fn shown(bits: u64) -> String {
    let whole = UNITS.into_iter().find(|&(_, unit)| bits.is_multiple_of(unit));
    whole.map(|(name, unit)| format!("{}{name}", bits / unit)).unwrap_or_default()
}
