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
    // The whole list is measured before a name is made, so that a refusal costs nothing.
    let (mut patterns, mut total) = (Vec::new(), 0);
    for word in words.filter(|word| !word.is_empty()) {
        let (pattern, count) = read_word(word, HOSTLIST_NAMES - total)?;
        patterns.push(pattern);
        total += count;
    }
    let (mut names, mut name) = (Vec::with_capacity(total), String::new());
    patterns.iter().for_each(|pattern| spell(pattern, &mut name, &mut names));
    Ok(names)
}

/// Some text, and the brackets after it unless it ends its word.
struct Piece<'a> {
    text: &'a str,
    ranges: Vec<Range>,
}

struct Range {
    low: u64,
    high: u64,
    width: usize,
}

/// With the number of names that it stands for.
fn read_word(word: &str, room: usize) -> Result<(Vec<Piece<'_>>, usize), InvalidHostlist> {
    let brackets = || InvalidHostlist::Brackets(word.to_owned());
    let (mut pieces, mut count, mut longest) = (Vec::new(), 1_u64, 0);
    let mut rest = word;
    while !rest.is_empty() {
        let (text, ranges, after) = match rest.split_once('[') {
            None => (rest, Vec::new(), ""),
            Some((text, after)) => {
                let (ranges, after) = after.split_once(']').ok_or_else(brackets)?;
                (text, ranges.split(',').map(read_range).collect::<Result<_, _>>()?, after)
            }
        };
        if text.contains(']') {
            return Err(brackets());
        }
        let sizes = ranges.iter().map(|range| range.high - range.low + 1);
        count = count.saturating_mul(sizes.fold(0, u64::saturating_add).max(1));
        let digits = |range: &Range| range.width.max(range.high.max(1).ilog10() as usize + 1);
        longest += text.len() + ranges.iter().map(digits).max().unwrap_or(0);
        if count > room as u64 {
            return Err(InvalidHostlist::TooMany);
        } else if longest > HOST_NAME_BYTES {
            return Err(InvalidHostlist::TooLong);
        }
        pieces.push(Piece { text, ranges });
        rest = after;
    }
    Ok((pieces, count as usize))
}

fn read_range(range: &str) -> Result<Range, InvalidHostlist> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last) = (first.trim(), last.trim());
    let (low, high) = number(first)
        .zip(number(last))
        .filter(|(low, high)| low <= high)
        .ok_or_else(|| InvalidHostlist::Range(range.to_owned()))?;
    Ok(Range { low, high, width: first.len() })
}

/// Adds each way in which `pieces` continue `name`, and leaves that as it was.
fn spell(pieces: &[Piece<'_>], name: &mut String, names: &mut Vec<NodeName>) {
    let Some((Piece { text, ranges }, rest)) = pieces.split_first() else {
        return names.push(name.as_str().into());
    };
    let start = name.len();
    name.push_str(text);
    if ranges.is_empty() {
        spell(rest, name, names);
    }
    for &Range { low, high, width } in ranges {
        for value in low..=high {
            name.truncate(start + text.len());
            let _ = write!(name, "{value:0width$}");
            spell(rest, name, names);
        }
    }
    name.truncate(start);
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
