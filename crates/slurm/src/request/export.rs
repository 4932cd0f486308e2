//! `--export`: which of the caller's variables a job or step gets.

use drover_model::Bytes;
use drover_model::environment::Environment;

use crate::values::Invalid;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Export {
    base: Base,
    /// A name with no value takes the caller's.
    named: Vec<(Bytes, Option<Bytes>)>,
    /// How many of `named` came before `ALL`, which overrides them.
    before_all: usize,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Base {
    #[default]
    All,
    /// Slurm's own variables; a batch job also gets those of a fresh login.
    Login,
    /// Slurm's own variables alone.
    Bare,
}

impl Export {
    pub fn parse(text: &[u8]) -> Result<Self, Invalid> {
        let mut export = Self { base: Base::Login, ..Self::default() };
        for item in split_outside_quotes(text) {
            let keyword = item.trim_ascii().to_ascii_uppercase();
            let equals = item.iter().position(|&byte| byte == b'=');
            match (&keyword[..], equals) {
                (b"ALL", _) => (export.base, export.before_all) = (Base::All, export.named.len()),
                (b"NIL", _) => export.base = Base::Bare,
                (b"NONE" | b"", _) => {}
                (_, None) => export.named.push((item.trim_ascii().into(), None)),
                (_, Some(0)) => return Err("a variable needs a name before its =".into()),
                (_, Some(equals)) => {
                    let (name, value) = (item[..equals].trim_ascii(), &item[equals + 1..]);
                    export.named.push((name.into(), Some(value.into())));
                }
            }
        }
        Ok(export)
    }

    pub fn wants_login(&self) -> bool {
        self.base == Base::Login
    }

    pub fn select(&self, available: impl Iterator<Item = (Bytes, Bytes)>) -> Environment {
        let is_wanted = |(name, _): &(Bytes, Bytes)| {
            // A token must not reach compute nodes, or the store, unasked.
            let is_implied =
                (self.base == Base::All || name.starts_with(b"SLURM_")) && **name != *b"SLURM_JWT";
            is_implied || self.named.iter().any(|named| named.0 == *name)
        };
        let mut selected: Environment = available.filter(is_wanted).collect();
        for (position, (name, value)) in self.named.iter().enumerate() {
            let overridden = position < self.before_all && selected.get(name).is_some();
            if let Some(value) = value.as_ref().filter(|_| !overridden) {
                selected.set_bytes(name, value.clone());
            }
        }
        selected
    }
}

/// A value may hold commas if it is quoted: `A='x,y',B=z`. Slurm leaves the quotes in it.
fn split_outside_quotes(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut quote, mut previous) = (None, b',');
    text.split(move |&byte| {
        match quote {
            Some(open) if byte == open => quote = None,
            None if previous == b'=' && matches!(byte, b'"' | b'\'') => quote = Some(byte),
            _ => {}
        }
        previous = byte;
        byte == b',' && quote.is_none()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exported(option: &str) -> String {
        let available = [("A", "1"), ("B", "2"), ("SLURM_JWT", "t"), ("SLURM_X", "3")];
        let export = Export::parse(option.as_bytes()).unwrap();
        let selected = export.select(available.into_iter().map(|(n, v)| (n.into(), v.into())));
        String::from_utf8(selected.pack().0).unwrap().replace('\0', " ")
    }

    #[test]
    fn each_form_selects_its_variables() {
        assert_eq!(exported("all"), "A=1 B=2 SLURM_X=3 ");
        assert_eq!(exported("SLURM_JWT"), "SLURM_JWT=t SLURM_X=3 ");
        assert_eq!(exported("NONE"), "SLURM_X=3 ");
        assert_eq!(exported("B,C=x=y,MISSING"), "B=2 C=x=y SLURM_X=3 ");
        assert_eq!(exported("A=0,ALL,B=it's,C='x,y'"), "A=1 B=it's C='x,y' SLURM_X=3 ");
    }
}
