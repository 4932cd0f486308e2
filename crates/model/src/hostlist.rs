//! Slurm's notation for lists of names: `n[1-3,5],login`.

use std::fmt::Write;

use crate::NodeName;
use crate::limits::{HOST_NAME_BYTES, HOSTLIST_NAMES};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidHostlist {
    #[error("the brackets in {0:?} do not match; write a list such as n[1-3,5],login")]
    Brackets(String),
    #[error("{0:?} is not a number or a rising range; write a list such as n[1-3,5]")]
    Range(String),
    #[error("the list expands to more than {HOSTLIST_NAMES} names; use a smaller range")]
    TooMany,
    #[error("a name in the list is longer than {HOST_NAME_BYTES} bytes")]
    TooLong,
}

/// Every name in the list, in the order written. Commas and white space separate names.
pub fn expand(list: &str) -> Result<Vec<NodeName>, InvalidHostlist> {
    let mut inside_brackets = false;
    let words = list.split(|character: char| {
        match character {
            '[' => inside_brackets = true,
            ']' => inside_brackets = false,
            _ => {}
        }
        !inside_brackets && (character == ',' || character.is_whitespace())
    });
    let mut names = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        let expanded = expand_word(word, HOSTLIST_NAMES - names.len())?;
        names.extend(expanded.into_iter().map(NodeName::from));
    }
    Ok(names)
}

fn expand_word(word: &str, room: usize) -> Result<Vec<String>, InvalidHostlist> {
    let brackets = || InvalidHostlist::Brackets(word.to_owned());
    let mut names = vec![String::new()];
    let mut rest = word;
    while !rest.is_empty() {
        let (text, numbers, after) = match rest.split_once('[') {
            None => (rest, vec![String::new()], ""),
            Some((text, after)) => {
                let (ranges, after) = after.split_once(']').ok_or_else(brackets)?;
                (text, expand_ranges(ranges, room)?, after)
            }
        };
        if text.contains(']') {
            return Err(brackets());
        }
        let longest = |words: &[String]| words.iter().map(String::len).max().unwrap_or(0);
        if longest(&names) + text.len() + longest(&numbers) > HOST_NAME_BYTES {
            return Err(InvalidHostlist::TooLong);
        }
        if names.len() * numbers.len() > room {
            return Err(InvalidHostlist::TooMany);
        }
        names = names
            .iter()
            .flat_map(|head| numbers.iter().map(move |number| format!("{head}{text}{number}")))
            .collect();
        rest = after;
    }
    Ok(names)
}

fn expand_ranges(ranges: &str, room: usize) -> Result<Vec<String>, InvalidHostlist> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (first.trim(), last.trim());
        let (low, high) = number(first)
            .zip(number(last))
            .filter(|(low, high)| low <= high)
            .ok_or_else(|| InvalidHostlist::Range(range.to_owned()))?;
        if high - low >= (room - numbers.len()) as u64 {
            return Err(InvalidHostlist::TooMany);
        }
        numbers.extend((low..=high).map(|value| format!("{value:0width$}", width = first.len())));
    }
    Ok(numbers)
}

fn number(digits: &str) -> Option<u64> {
    let plain = digits.len() <= 18 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| plain)
}

/// A name's text and the digits that end it.
pub(crate) fn split_number(name: &str) -> (&str, &str) {
    name.split_at(name.trim_end_matches(|character: char| character.is_ascii_digit()).len())
}

/// The shortest notation that keeps the order given.
pub fn compress<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let names: Vec<S> = names.into_iter().collect();
    let parts: Vec<(&str, &str)> = names.iter().map(|name| split_number(name.as_ref())).collect();
    let mut list = String::new();
    for group in parts.chunk_by(|a, b| a.0 == b.0 && number(a.1).is_some() && number(b.1).is_some())
    {
        if !list.is_empty() {
            list.push(',');
        }
        list.push_str(group[0].0);
        match group {
            [(_, digits)] => list.push_str(digits),
            _ => write_ranges(&mut list, group.iter().map(|(_, digits)| *digits)),
        }
    }
    list
}

fn write_ranges<'a>(list: &mut String, numbers: impl Iterator<Item = &'a str>) {
    let mut numbers = numbers.peekable();
    let mut separator = '[';
    while let Some(first) = numbers.next() {
        let follows = |last: &str, next: &str| {
            let padded_alike =
                next.len() == first.len() || (next.len() > first.len() && !next.starts_with('0'));
            padded_alike && number(last).map(|value| value + 1) == number(next)
        };
        let mut last = first;
        while let Some(next) = numbers.next_if(|next| follows(last, next)) {
            last = next;
        }
        let _ = if last == first {
            write!(list, "{separator}{first}")
        } else {
            write!(list, "{separator}{first}-{last}")
        };
        separator = ',';
    }
    list.push(']');
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn expanded(list: &str) -> String {
        expand(list).unwrap().iter().map(|name| name.to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn keeps_order_and_padding() {
        assert_eq!(expanded("a[1,3-4],login gpu[08-10]"), "a1 a3 a4 login gpu08 gpu09 gpu10");
        assert_eq!(expanded("r[1-2]n[9-10]-ib"), "r1n9-ib r1n10-ib r2n9-ib r2n10-ib");
        assert_eq!(compress(["n3", "n1", "n2", "x", "g09", "g10"]), "n[3,1-2],x,g[09-10]");
    }

    #[test]
    fn refuses_malformed_and_huge_lists() {
        assert!(matches!(expand("n[1-3"), Err(InvalidHostlist::Brackets(_))));
        assert!(matches!(expand("n[3-1]"), Err(InvalidHostlist::Range(_))));
        assert_eq!(expand("n[0-999999999999]"), Err(InvalidHostlist::TooMany));
        assert_eq!(expand("a[0-9999]b[0-9999]"), Err(InvalidHostlist::TooMany));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn expanding_undoes_compressing(names in prop::collection::vec("(n|a1-b)(0{0,2}1?[0189]{0,2})", 0..30)) {
            prop_assert_eq!(expanded(&compress(&names)), names.join(" "));
        }

        #[test]
        fn any_text_is_expanded_or_refused(text in r"[n\[\],\- 0-9é]{0,12}") {
            if let Ok(names) = expand(&text) {
                prop_assert!(names.iter().all(|name| !name.contains(['[', ']', ',', ' '])));
            }
        }
    }
}
