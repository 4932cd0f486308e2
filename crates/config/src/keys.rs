//! The file's keys as data, from which the reference page and `drover.toml(5)` are made.
//!
//! A table is declared once, in `table!`, and a key's comment there is its documentation. The
//! comment says "Required" or ends with "Default: ...". A default that is all in backticks is tested.

use toml::Spanned;

use crate::gpus::ForEachGpu;
use crate::licences::Licences;
use crate::values::{Adapters, Features, Hostlist};

/// The top of the file, or one table of it.
pub struct Table {
    /// As it is written, such as `[traffic.bpf]` or `[[partition]]`. Empty for the top.
    pub header: String,
    pub about: &'static str,
    pub keys: Vec<&'static Key>,
}

pub struct Key {
    pub name: &'static str,
    pub(crate) comment: &'static str,
    /// None unless it names a table.
    pub(crate) inner: &'static [Key],
    pub(crate) repeats: bool,
}

impl Key {
    pub fn meaning(&self) -> &'static str {
        self.comment.split(DEFAULT).next().unwrap_or_default().trim()
    }

    pub fn default(&self) -> Option<&'static str> {
        Some(self.comment.split_once(DEFAULT)?.1.trim().trim_end_matches('.'))
    }
}

const DEFAULT: &str = "Default:";

/// The top of the file, and then each table before those inside it.
pub fn tables() -> Vec<Table> {
    let keys = crate::file::File::KEYS;
    let about = "These keys go before the first table.";
    let mut tables = vec![Table { header: String::new(), about, keys: values(keys) }];
    add_tables("", keys, &mut tables);
    tables
}

fn values(keys: &'static [Key]) -> Vec<&'static Key> {
    keys.iter().filter(|key| key.inner.is_empty()).collect()
}

fn add_tables(prefix: &str, keys: &'static [Key], tables: &mut Vec<Table>) {
    for key in keys.iter().filter(|key| !key.inner.is_empty()) {
        let path = format!("{prefix}{}", key.name);
        let header = if key.repeats { format!("[[{path}]]") } else { format!("[{path}]") };
        tables.push(Table { header, about: key.comment.trim(), keys: values(key.inner) });
        add_tables(&format!("{path}."), key.inner, tables);
    }
}

/// What a key may hold. A plain value has no keys of its own.
pub trait Contents {
    const KEYS: &'static [Key] = &[];
    const REPEATS: bool = false;
}

impl Contents for bool {}
impl Contents for String {}
impl Contents for Adapters {}
impl Contents for Features {}
impl Contents for ForEachGpu {}
impl Contents for Hostlist {}
impl Contents for Licences {}

impl<T: Contents> Contents for Option<T> {
    const KEYS: &'static [Key] = T::KEYS;
}

impl<T: Contents> Contents for Spanned<T> {
    const KEYS: &'static [Key] = T::KEYS;
}

impl<T: Contents> Contents for Vec<T> {
    const KEYS: &'static [Key] = T::KEYS;
    const REPEATS: bool = true;
}

/// Declares a struct that is read from the file. Each field needs a comment.
macro_rules! table {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[doc = $line:literal])+
            $(#[serde $serde:tt])*
            $field:ident: $type:ty,
        )*}
    ) => {
        $(#[$attribute])*
        $visibility struct $name {$(
            $(#[serde $serde])*
            $field: $type,
        )*}

        impl $crate::keys::Contents for $name {
            const KEYS: &'static [$crate::keys::Key] = &[$($crate::keys::Key {
                name: stringify!($field),
                comment: concat!($($line),+),
                inner: <$type as $crate::keys::Contents>::KEYS,
                repeats: <$type as $crate::keys::Contents>::REPEATS,
            }),*];
        }
    };
}
pub(crate) use table;

#[cfg(test)]
mod tests {
    use crate::Config;

    /// What must come before a key of this table.
    fn opening(header: &str) -> String {
        match header {
            "[[partition]]" => format!("{header}\nname = 'p'"),
            _ if header.starts_with("[traffic.") => {
                format!("[traffic]\nsources = 'bpf,sysfs,ofed'\n{header}")
            }
            _ => header.to_owned(),
        }
    }

    #[test]
    fn every_key_is_required_or_states_its_default() {
        for key in super::tables().iter().flat_map(|table| &table.keys) {
            assert!(key.default().is_some() || key.meaning().contains("Required"), "{}", key.name);
        }
    }

    #[test]
    fn writing_a_documented_default_changes_nothing() {
        let read = |text: String| Config::parse(text.as_bytes(), None).expect(&text);
        let mut tried = 0;
        for table in super::tables() {
            for key in &table.keys {
                let literal =
                    key.default().and_then(|text| text.strip_prefix('`')?.strip_suffix('`'));
                let Some(literal) = literal.filter(|text| !text.contains('`')) else { continue };
                let opening = opening(&table.header);
                let written = read(format!("{opening}\n{} = {literal}", key.name));
                assert_eq!(written, read(opening), "{} {}", table.header, key.name);
                tried += 1;
            }
        }
        assert!(tried > 30, "{tried}");
    }
}
