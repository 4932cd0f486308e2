//! A set of environment variables.
//!
//! Every launch builds one of a hundred or more, so their text shares one allocation.

use std::fmt::Display;
use std::io::Write;

use crate::Bytes;

/// A set of variables in order of name; setting one replaces its earlier value.
///
/// Setting one takes time in proportion to the set's size, so many are collected, not set.
#[derive(Debug, Clone, Default)]
pub struct Environment {
    /// `NAME=value` entries, with those that have been replaced or removed.
    text: Vec<u8>,
    entries: Vec<Entry>,
}

/// Offsets into the text.
#[derive(Debug, Clone, Copy)]
struct Entry {
    start: usize,
    equals: usize,
    end: usize,
}

impl Entry {
    fn name(self, text: &[u8]) -> &[u8] {
        &text[self.start..self.equals]
    }

    fn value(self, text: &[u8]) -> &[u8] {
        &text[self.equals + 1..self.end]
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let mut environment = Self::default();
        environment.set_all(variables);
        environment
    }
}

fn split(entry: &[u8]) -> Option<(&[u8], &[u8])> {
    let equals = entry.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
    Some((&entry[..equals], &entry[equals + 1..]))
}

impl Environment {
    /// From `NAME=value` entries.
    pub fn from_entries(entries: &[Bytes]) -> Self {
        entries.iter().filter_map(|entry| split(entry)).collect()
    }

    /// Sets each `NAME=value` entry, and passes over anything else.
    pub fn extend(&mut self, entries: &[Bytes]) {
        self.set_all(entries.iter().filter_map(|entry| split(entry)));
    }

    /// Sets the variables of what [`Self::pack`] made.
    pub fn unpack(&mut self, packed: &[u8]) {
        const ROOM_FOR_MORE: usize = 4 << 10;
        self.text.reserve(packed.len() + ROOM_FOR_MORE);
        let mut rest = packed;
        let entries = std::iter::from_fn(|| {
            let entry = std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
            rest = &rest[entry.len() + 1..];
            Some(entry)
        });
        self.set_all(entries.filter_map(split));
    }

    /// The `NAME=value` entries, each with a NUL at its end. A variable that holds a NUL cannot be
    /// passed to a program, and is left out.
    pub fn pack(&self) -> Bytes {
        let mut packed = Vec::with_capacity(self.text.len() + self.entries.len());
        let is_clean = !self.text.contains(&0);
        let entries = self.entries.iter().map(|entry| &self.text[entry.start..entry.end]);
        for entry in entries.filter(|entry| is_clean || !entry.contains(&0)) {
            packed.extend_from_slice(entry);
            packed.push(0);
        }
        Bytes(packed)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.entries.iter().map(|entry| (entry.name(&self.text), entry.value(&self.text)))
    }

    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        Some(self.entries[self.find(name.as_ref()).ok()?].value(&self.text))
    }

    pub fn remove(&mut self, name: impl AsRef<[u8]>) {
        if let Ok(position) = self.find(name.as_ref()) {
            self.entries.remove(position);
        }
    }

    pub(crate) fn remove_all_starting(&mut self, prefix: &str) {
        self.entries.retain(|entry| !entry.name(&self.text).starts_with(prefix.as_bytes()));
    }

    pub fn set_bytes(&mut self, name: impl AsRef<[u8]>, value: Bytes) {
        let entry = self.append(name.as_ref(), |text| text.extend_from_slice(&value));
        self.place(entry);
    }

    pub fn set(&mut self, name: &str, value: impl Display) {
        // Writing to memory cannot fail.
        let entry = self.append(name.as_bytes(), |text| drop(write!(text, "{value}")));
        self.place(entry);
    }

    /// Of two with one name, the later holds.
    pub fn set_all(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) {
        for (name, value) in variables {
            let entry = self.append(name.as_ref(), |text| text.extend_from_slice(value.as_ref()));
            self.entries.push(entry);
        }
        let text = &self.text;
        self.entries.sort_by(|a, b| a.name(text).cmp(b.name(text)).then(b.start.cmp(&a.start)));
        self.entries.dedup_by_key(|entry| entry.name(text));
    }

    fn find(&self, name: &[u8]) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| entry.name(&self.text).cmp(name))
    }

    fn append(&mut self, name: &[u8], write_value: impl FnOnce(&mut Vec<u8>)) -> Entry {
        let start = self.text.len();
        self.text.extend_from_slice(name);
        self.text.push(b'=');
        write_value(&mut self.text);
        Entry { start, equals: start + name.len(), end: self.text.len() }
    }

    fn place(&mut self, entry: Entry) {
        match self.find(entry.name(&self.text)) {
            Ok(position) => self.entries[position] = entry,
            Err(position) => self.entries.insert(position, entry),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_value_holds_and_what_no_program_could_get_is_left_out() {
        let mut environment = Environment::default();
        environment.set("B", "first");
        environment.unpack(b"C=3\0B=x=y\0=nameless\0junk\0A=1\0A=\0D=gone\0");
        environment.set("C", 4);
        environment.remove("D");
        environment.set("E", "a\0b");
        assert_eq!(environment.get("B"), Some(&b"x=y"[..]));
        assert_eq!(environment.pack(), "A=\0B=x=y\0C=4\0".into());
    }
}
