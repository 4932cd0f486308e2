//! One table of options per command, read the way `getopt_long` would.
//!
//! An entry holds an option's names, its variables, its help and what it does to the command's
//! settings `S`. The command line, a script's directives, the environment and `--help` all come
//! from that entry, so they cannot drift apart. Whatever is applied last wins.

mod help;
mod manual;
mod parse;
#[cfg(test)]
mod tests;
mod value;

pub use manual::{Documented, Effect, Entry, Manual};
pub use parse::{Given, Origin, Parsed, Word};
pub use value::Value;

use crate::values::Invalid;

pub struct Grammar<S: 'static> {
    /// What follows the command's name in the usage line.
    pub synopsis: &'static str,
    pub about: &'static str,
    /// `--help`, `--usage` and `-V`/`--version` are added, with `-h` if no option has it.
    pub sections: &'static [Section<S>],
    pub operands: Operands,
    /// Which of the options' variables this command reads, for tables that commands share.
    pub reads_variable: fn(&str) -> bool,
    /// The exit status for a bad option.
    pub misuse_status: u8,
}

pub struct Section<S: 'static> {
    pub title: &'static str,
    pub options: &'static [Opt<S>],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operands {
    /// Options may follow operands.
    Anywhere,
    /// The first operand is a program, and the rest are its arguments.
    EndOptions,
}

pub struct Opt<S> {
    names: &'static str,
    variables: &'static str,
    /// What stands for the value in the help.
    placeholder: &'static str,
    help: &'static str,
    action: Action<S>,
}

enum Action<S> {
    Flag(fn(&mut S)),
    Required(for<'a> fn(&mut S, Value<'a>) -> Result<(), Invalid>),
    Optional(for<'a> fn(&mut S, Option<Value<'a>>) -> Result<(), Invalid>),
    Refuse(Arity),
    Advise(Arity),
    Print(help::Page),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    Flag,
    Required,
    /// A value counts only when attached: `-kVALUE` or `--name=VALUE`.
    Optional,
}

impl<S> Grammar<S> {
    /// Options anywhere, every variable read, and status 1 for a bad option.
    pub const fn new(
        synopsis: &'static str,
        about: &'static str,
        sections: &'static [Section<S>],
    ) -> Self {
        let operands = Operands::Anywhere;
        Self { synopsis, about, sections, operands, reads_variable: |_| true, misuse_status: 1 }
    }

    fn options(&self) -> impl Iterator<Item = &'static Opt<S>> + use<S> {
        self.sections.iter().flat_map(|section| section.options).chain(Opt::<S>::STANDARD)
    }

    fn titled_sections(&self) -> impl Iterator<Item = (&'static str, &'static [Opt<S>])> + use<S> {
        let sections = self.sections.iter().map(|section| (section.title, section.options));
        sections.chain([("Help", Opt::STANDARD)])
    }

    fn variables_of(&self, option: &Opt<S>) -> impl Iterator<Item = &'static str> + use<S> {
        let reads = self.reads_variable;
        option.variables.split_whitespace().filter(move |name| reads(name))
    }
}

/// `names` is a list such as `"-t --time --alias"`. Messages use the first long name.
impl<S: 'static> Opt<S> {
    const STANDARD: &'static [Self] = &[
        Self::new("-h --help", "", "show this help", Action::Print(help::Page::Help)),
        Self::new("--usage", "", "list the options briefly", Action::Print(help::Page::Usage)),
        Self::new("-V --version", "", "show the version", Action::Print(help::Page::Version)),
    ];

    const fn new(
        names: &'static str,
        placeholder: &'static str,
        help: &'static str,
        action: Action<S>,
    ) -> Self {
        Self { names, variables: "", placeholder, help, action }
    }

    pub const fn flag(names: &'static str, help: &'static str, set: fn(&mut S)) -> Self {
        Self::new(names, "", help, Action::Flag(set))
    }

    pub const fn value(
        names: &'static str,
        placeholder: &'static str,
        help: &'static str,
        set: for<'a> fn(&mut S, Value<'a>) -> Result<(), Invalid>,
    ) -> Self {
        Self::new(names, placeholder, help, Action::Required(set))
    }

    pub const fn optional(
        names: &'static str,
        placeholder: &'static str,
        help: &'static str,
        set: for<'a> fn(&mut S, Option<Value<'a>>) -> Result<(), Invalid>,
    ) -> Self {
        Self::new(names, placeholder, help, Action::Optional(set))
    }

    /// An option of Slurm's that Drover lacks. `why` also says what to do instead.
    pub const fn refused(names: &'static str, arity: Arity, why: &'static str) -> Self {
        Self::new(names, "VALUE", why, Action::Refuse(arity))
    }

    /// Advice that cannot be followed here: accepted, with one line on stderr that gives `why`.
    pub const fn advice(names: &'static str, arity: Arity, why: &'static str) -> Self {
        Self::new(names, "VALUE", why, Action::Advise(arity))
    }

    /// The variables that also set this option, separated by spaces. A later one overrides.
    pub const fn variables(mut self, variables: &'static str) -> Self {
        self.variables = variables;
        self
    }

    /// The first long name with its dashes, or else the short one.
    pub fn name(&self) -> &'static str {
        self.names.split(' ').find(|name| name.starts_with("--")).unwrap_or(self.names)
    }

    fn longs(&self) -> impl Iterator<Item = &'static str> + use<S> {
        self.names.split(' ').filter_map(|name| name.strip_prefix("--"))
    }

    fn shorts(&self) -> impl Iterator<Item = char> + use<S> {
        self.names.split(' ').filter(|name| name.len() == 2).filter_map(|name| name.chars().last())
    }

    fn arity(&self) -> Arity {
        match self.action {
            Action::Flag(_) | Action::Print(_) => Arity::Flag,
            Action::Required(_) => Arity::Required,
            Action::Optional(_) => Arity::Optional,
            Action::Refuse(arity) | Action::Advise(arity) => arity,
        }
    }
}
