//! A command's options as plain data, for manual pages, completions and the reference.

use super::{Action, Arity, Grammar, Opt};

/// A [`Grammar`], whatever settings it fills in.
pub trait Documented {
    fn manual(&self) -> Manual;
}

pub struct Manual {
    pub synopsis: &'static str,
    pub about: &'static str,
    /// In the order in which the parser tries them: the first to have a name owns it.
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub section: &'static str,
    /// As the table has them, such as `-t --time`.
    pub names: &'static str,
    pub shorts: Vec<char>,
    pub longs: Vec<&'static str>,
    pub arity: Arity,
    pub placeholder: &'static str,
    pub help: &'static str,
    pub variables: Vec<&'static str>,
    pub effect: Effect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Works,
    Advice,
    Refused,
}

impl<S: 'static> Documented for Grammar<S> {
    fn manual(&self) -> Manual {
        let entry = |section, option: &Opt<S>| Entry {
            section,
            names: option.names,
            shorts: option.shorts().collect(),
            longs: option.longs().collect(),
            arity: option.arity(),
            placeholder: option.placeholder,
            help: option.help,
            variables: self.variables_of(option).collect(),
            effect: match option.action {
                Action::Refuse(_) => Effect::Refused,
                Action::Advise(_) => Effect::Advice,
                _ => Effect::Works,
            },
        };
        let entries = self
            .titled_sections()
            .flat_map(|(title, options)| options.iter().map(move |option| entry(title, option)));
        Manual { synopsis: self.synopsis, about: self.about, entries: entries.collect() }
    }
}
