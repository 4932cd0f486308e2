//! Values as users type them. A parser's error says what to write; its caller names the option.

pub mod date;
pub mod dependency;
pub mod frequency;
pub mod mail;
pub mod signal;
pub mod user;

use std::str::FromStr;

use drover_model::NodeCount;
use drover_model::units::is_digits;
pub use drover_model::units::{Invalid, duration, size};

/// A problem that Slurm reports with a fixed phrase, which tools look for, and with status 1.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Known {
    pub phrase: &'static str,
    pub why: String,
}

pub fn known(phrase: &'static str, why: impl ToString) -> Invalid {
    Box::new(Known { phrase, why: why.to_string() })
}

pub fn number<T: FromStr>(text: &str) -> Result<T, Invalid> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    text.parse().map_err(|_| {
        if is_digits(digits) { "the number is out of range" } else { "write a whole number" }.into()
    })
}

/// At least 1. A `k` after it multiplies by 1024, and an `m` by 1024 again.
pub fn count(text: &str) -> Result<u32, Invalid> {
    let (digits, shift) = match (text.strip_suffix(['k', 'K']), text.strip_suffix(['m', 'M'])) {
        (Some(digits), _) => (digits, 10),
        (_, Some(digits)) => (digits, 20),
        _ => (text, 0),
    };
    match number::<i32>(digits)?.checked_mul(1 << shift) {
        Some(count @ 1..) => Ok(count.unsigned_abs()),
        Some(_) => Err("the number must be at least 1".into()),
        None => Err("the number is out of range".into()),
    }
}

/// `4`, or the least and the most: `2-4`.
pub fn node_count(text: &str) -> Result<NodeCount, Invalid> {
    if text.contains([',', ':']) {
        return Err("a list of sizes is not supported; write a count or a range such as 2-4".into());
    }
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    let (min, max) = (count(min.trim())?, count(max.trim())?);
    if min > max {
        return Err("write the smaller count first".into());
    }
    Ok(NodeCount { min, max })
}

pub fn yes_or_no(text: &str) -> Result<bool, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "y" | "true" | "on" | "1" => Ok(true),
        "no" | "n" | "false" | "off" | "0" => Ok(false),
        _ => Err("write yes or no".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_counts_are_positive_and_rising() {
        assert_eq!(node_count("2-4").unwrap(), NodeCount { min: 2, max: 4 });
        assert_eq!(node_count("1k").unwrap(), NodeCount::exactly(1024));
        for bad in ["", "0", "-1", "4-2", "2-", "two", "4096m", "1,2"] {
            assert!(node_count(bad).is_err(), "{bad}");
        }
    }
}
