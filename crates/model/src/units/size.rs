//! Amounts of memory and disk. Every unit is a power of 1024, however it is spelled.

use super::{Invalid, scale, split_decimal};

/// No unit means megabytes, and a part of one rounds up.
pub fn megabytes(text: &str) -> Result<u64, Invalid> {
    let (amount, unit) = split_decimal(text.trim());
    let unit = unit.trim_start().to_ascii_lowercase();
    let kilobytes = match unit.as_str() {
        "k" | "kb" | "ki" | "kib" => Some(1),
        "" | "m" | "mb" | "mi" | "mib" => Some(1 << 10),
        "g" | "gb" | "gi" | "gib" => Some(1 << 20),
        "t" | "tb" | "ti" | "tib" => Some(1 << 30),
        "p" | "pb" | "pi" | "pib" => Some(1 << 40),
        _ => None,
    };
    let kilobytes = kilobytes.and_then(|unit| scale(amount, unit)).filter(|&size| size <= 1 << 50);
    Ok(kilobytes.ok_or("write a size such as 500M, 4G or 1.5T")?.div_ceil(1 << 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_unit_is_understood() {
        for text in ["1536", "1536M", "1.5G", "1.5gb", "1.5 GiB", "1572864k", "1572000KB"] {
            assert_eq!(megabytes(text).unwrap(), 1536, "{text}");
        }
        for text in ["", "G", "-1", "4X", "1.2.3", "1,5G", "4GG", "99999999999999999999T"] {
            assert!(megabytes(text).is_err(), "{text}");
        }
    }
}
