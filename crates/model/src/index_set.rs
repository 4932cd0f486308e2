//! Sets of small numbers: array indices, ranks and CPUs.

use std::fmt;
use std::str::FromStr;

use minicbor::{CborLen, Decode, Decoder, Encode, decode};

use crate::limits::ARRAY_SIZE;

/// Sorted runs of evenly spaced numbers below [`ARRAY_SIZE`], so an array of a million is one run.
#[derive(Debug, Clone, Default, Encode, CborLen)]
#[cbor(transparent)]
pub struct IndexSet(#[n(0)] Vec<Run>);

#[derive(Debug, Clone, Copy, Encode, Decode, CborLen)]
struct Run {
    #[n(0)]
    first: u32,
    #[n(1)]
    last: u32,
    #[n(2)]
    step: u32,
}

impl Run {
    fn len(self) -> u32 {
        (self.last - self.first) / self.step + 1
    }

    fn iter(self) -> impl Iterator<Item = u32> {
        (self.first..=self.last).step_by(self.step as usize)
    }
}

impl IndexSet {
    pub fn single(index: u32) -> Self {
        Self(vec![Run { first: index, last: index, step: 1 }])
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|run| run.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|run| run.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|run| run.last)
    }

    /// The member, if there is exactly one.
    pub fn only(&self) -> Option<u32> {
        self.first().filter(|&first| Some(first) == self.last())
    }

    /// The distance between neighbours, if it is the same throughout.
    pub fn stride(&self) -> Option<u32> {
        let mut members = self.iter();
        let (first, second) = (members.next()?, members.next()?);
        let stride = second - first;
        let even_within = self.0.iter().all(|run| run.first == run.last || run.step == stride);
        let even_between = self.0.windows(2).all(|pair| pair[1].first - pair[0].last == stride);
        (even_within && even_between).then_some(stride)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|run| run.iter())
    }

    pub fn contains(&self, index: u32) -> bool {
        self.run_holding(index).is_some()
    }

    pub fn remove(&mut self, index: u32) -> bool {
        let Some(position) = self.run_holding(index) else { return false };
        let run = self.0[position];
        let before = (index > run.first).then(|| Run { last: index - run.step, ..run });
        let after = (index < run.last).then(|| Run { first: index + run.step, ..run });
        self.0.splice(position..=position, before.into_iter().chain(after));
        true
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let (small, large) = if self.len() <= other.len() { (self, other) } else { (other, self) };
        small.iter().filter(|&index| large.contains(index)).collect()
    }

    pub fn difference(&self, other: &Self) -> Self {
        if let Some(index) = other.only() {
            let mut rest = self.clone();
            rest.remove(index);
            return rest;
        }
        self.iter().filter(|&index| !other.contains(index)).collect()
    }

    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    fn run_holding(&self, index: u32) -> Option<usize> {
        let position = self.0.partition_point(|run| run.last < index);
        let run = self.0.get(position)?;
        (index >= run.first && (index - run.first).is_multiple_of(run.step)).then_some(position)
    }
}

impl PartialEq for IndexSet {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for IndexSet {}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(members: I) -> Self {
        let mut members: Vec<u32> = members.into_iter().collect();
        members.sort();
        members.dedup();
        let mut runs: Vec<Run> = Vec::new();
        for index in members {
            match runs.last_mut() {
                Some(run) if run.first == run.last => {
                    *run = Run { first: run.first, last: index, step: index - run.first };
                }
                Some(run) if index - run.last == run.step => run.last = index,
                _ => runs.push(Run { first: index, last: index, step: 1 }),
            }
        }
        Self(runs)
    }
}

/// A peer's runs are checked here, so that nothing else need doubt their order or size.
impl<'b, C> Decode<'b, C> for IndexSet {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        let runs: Vec<Run> = Decode::decode(decoder, context)?;
        let well_formed = |run: &Run| {
            run.step > 0
                && run.first <= run.last
                && run.last < ARRAY_SIZE
                && (run.last - run.first).is_multiple_of(run.step)
        };
        if runs.iter().all(well_formed) && runs.windows(2).all(|pair| pair[0].last < pair[1].first)
        {
            Ok(Self(runs))
        } else {
            Err(decode::Error::message("malformed index set"))
        }
    }
}

/// `1-4,7`, or `2-8:2` when three or more members are evenly spaced.
impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(first), Some(last), Some(stride)) = (self.first(), self.last(), self.stride())
        {
            if stride == 1 {
                return write!(f, "{first}-{last}");
            } else if self.len() > 2 {
                return write!(f, "{first}-{last}:{stride}");
            }
        }
        self.ranges().fmt(f)
    }
}

impl IndexSet {
    /// Displays as `0,2,4-6` with no strides, as the kernel writes CPU lists.
    pub fn ranges(&self) -> impl fmt::Display + '_ {
        fmt::from_fn(|f| {
            let mut members = self.iter().peekable();
            let mut separator = "";
            while let Some(first) = members.next() {
                let mut last = first;
                while let Some(next) = members.next_if_eq(&(last + 1)) {
                    last = next;
                }
                write!(f, "{separator}{first}")?;
                if last > first {
                    write!(f, "-{last}")?;
                }
                separator = ",";
            }
            Ok(())
        })
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidIndexSet {
    #[error("{0:?} is not a number or range; write a list such as 1,4-7,10-20:2")]
    Syntax(String),
    #[error("indices go up to {}, and a list names at most {ARRAY_SIZE}; use fewer", ARRAY_SIZE - 1)]
    TooLarge,
}

impl FromStr for IndexSet {
    type Err = InvalidIndexSet;

    fn from_str(text: &str) -> Result<Self, InvalidIndexSet> {
        let runs = text.split(',').map(parse_run).collect::<Result<Vec<_>, _>>()?;
        if runs.windows(2).all(|pair| pair[0].last < pair[1].first) {
            return Ok(Self(runs));
        }
        if runs.iter().map(|run| u64::from(run.len())).sum::<u64>() > 2 * u64::from(ARRAY_SIZE) {
            return Err(InvalidIndexSet::TooLarge);
        }
        Ok(runs.into_iter().flat_map(Run::iter).collect())
    }
}

fn parse_run(text: &str) -> Result<Run, InvalidIndexSet> {
    let syntax = || InvalidIndexSet::Syntax(text.to_owned());
    let number = |digits: &str| {
        let digits = digits.trim();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(syntax());
        }
        digits.parse().ok().filter(|&number| number < ARRAY_SIZE).ok_or(InvalidIndexSet::TooLarge)
    };
    let (range, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last, step): (u32, u32, u32) = (number(first)?, number(last)?, number(step)?);
    if first > last || step == 0 {
        return Err(syntax());
    }
    Ok(Run { first, last: last - (last - first) % step, step })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn prints_as_squeue_does() {
        for (typed, printed) in
            [("1-4,7", "1-4,7"), ("2-7:2", "2-6:2"), ("5,1,3,2", "1-3,5"), ("1,5", "1,5")]
        {
            assert_eq!(typed.parse::<IndexSet>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn refuses_what_is_no_set() {
        for text in ["", "3-1", "1-5:0", "a", "1,,2", "-1", "4000001", "99999999999999999999"] {
            assert!(text.parse::<IndexSet>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn behaves_as_a_set(
            left in prop::collection::btree_set(0u32..60, 1..40),
            right in prop::collection::btree_set(0u32..60, 0..40),
        ) {
            let members = |set: &IndexSet| set.iter().collect::<BTreeSet<_>>();
            let a: IndexSet = left.iter().copied().collect();
            let b: IndexSet = right.iter().copied().collect();
            prop_assert_eq!(members(&a.union(&b)), &left | &right);
            prop_assert_eq!(members(&a.intersection(&b)), &left & &right);
            prop_assert_eq!(members(&a.difference(&b)), &left - &right);
            prop_assert_eq!(&a.to_string().parse::<IndexSet>().unwrap(), &a);

            let mut shrunk = a;
            for &index in &right {
                prop_assert_eq!(shrunk.remove(index), left.contains(&index));
            }
            prop_assert_eq!(shrunk.len() as usize, (&left - &right).len());
            let encoded = minicbor::to_vec(&shrunk).unwrap();
            prop_assert_eq!(members(&minicbor::decode(&encoded).unwrap()), &left - &right);
        }
    }
}
