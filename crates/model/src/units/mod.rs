//! Times and sizes as people type them, on a command line or in the configuration.
//!
//! A parser's error says what to write; its caller names the option or line.

pub mod duration;
pub mod rate;
pub mod size;

/// Why a value cannot be used.
pub type Invalid = Box<dyn std::error::Error>;

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The number that starts `text`, which may have a fraction, and what follows it.
fn split_decimal(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// `decimal` times `unit`, rounded up. Exact, as floating point would not be.
fn scale(decimal: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    digits.checked_mul(unit.into())?.div_ceil(divisor).try_into().ok()
}
