//! Licences: counted things that belong to the whole cluster, not to a node.

use std::fmt;

use minicbor::{CborLen, Decode, Encode};

use crate::Escaped;
use crate::limits::HOST_NAME_BYTES;

/// The most that one list may name.
const LICENCES: usize = 1024;

/// How many the cluster has, or how many a job needs.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Licence {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub count: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidLicences {
    #[error("{} is not a licence; write NAME or NAME:COUNT, such as matlab:2", Escaped(.0.as_bytes()))]
    Malformed(String),
    #[error("a choice of licences with | is not supported; name the ones needed, with commas")]
    Choice,
    #[error("at most {LICENCES} licences can be listed")]
    TooMany,
}

impl Licence {
    /// Reads `matlab:2,ansys@server`. Slurm's older `matlab*2` and its `;` mean the same.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, InvalidLicences> {
        if list.contains('|') {
            return Err(InvalidLicences::Choice);
        }
        let entries = || list.split([',', ';']).map(str::trim).filter(|entry| !entry.is_empty());
        if entries().nth(LICENCES).is_some() {
            return Err(InvalidLicences::TooMany);
        }
        let read = |entry: &str| {
            Self::parse(entry).ok_or_else(|| InvalidLicences::Malformed(entry.to_owned()))
        };
        entries().map(read).collect()
    }

    fn parse(entry: &str) -> Option<Self> {
        let (name, count) = entry.split_once([':', '*', '=']).unwrap_or((entry, "1"));
        let (name, count) = (name.trim(), count.trim().parse().ok()?);
        let allowed = |letter: char| letter.is_alphanumeric() || "_-.@/+".contains(letter);
        ((1..=HOST_NAME_BYTES).contains(&name.len()) && name.chars().all(allowed))
            .then(|| Self { name: name.to_owned(), count })
    }

    /// `matlab:2,ansys:1`, or none for an empty list.
    pub fn list(licences: &[Self]) -> Option<String> {
        let entries: Vec<String> = licences.iter().map(Self::to_string).collect();
        (!entries.is_empty()).then(|| entries.join(","))
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

impl fmt::Display for Licence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_in_each_spelling() {
        let licences = Licence::parse_list("a, b@host:2;c*3,").unwrap();
        assert_eq!(Licence::list(&licences).unwrap(), "a:1,b@host:2,c:3");
        for wrong in ["a:", ":2", "a:-1", "a:4294967296", "a b", "a|b", "a:1:2"] {
            assert!(Licence::parse_list(wrong).is_err(), "{wrong}");
        }
    }
}
