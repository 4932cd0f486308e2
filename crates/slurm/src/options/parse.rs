//! From words and variables to options, and from options to a command's settings.

use std::ffi::OsString;
use std::fmt;

use drover_model::{Bytes, Escaped};

use super::{Action, Arity, Grammar, Operands, Opt, Value};
use crate::failure::Failure;
use crate::report;
use crate::values::Known;

/// How much of a bad value a message repeats.
const QUOTED_BYTES: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    CommandLine,
    /// A line of the script, counted from 1.
    Line(usize),
    Variable(&'static str),
}

/// Follows the subject of a message. The command line goes without saying.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CommandLine => Ok(()),
            Self::Line(line) => write!(f, " on line {line} of the script"),
            Self::Variable(name) => write!(f, " from the variable {name}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Word {
    pub text: Bytes,
    pub origin: Origin,
}

/// One use of an option.
pub struct Given<S: 'static> {
    pub option: &'static Opt<S>,
    pub value: Option<Bytes>,
    pub origin: Origin,
}

pub struct Parsed<S: 'static> {
    pub options: Vec<Given<S>>,
    pub operands: Vec<Word>,
}

impl<S> Grammar<S> {
    /// Applies the variables and then the command line, and gives the operands.
    pub fn read(&self, settings: &mut S, arguments: Vec<OsString>) -> Result<Vec<Bytes>, Failure> {
        let parsed = self.parse_arguments(arguments)?;
        self.apply(settings, &self.given_by_variables())?;
        self.apply(settings, &parsed.options)?;
        Ok(parsed.operands.into_iter().map(|word| word.text).collect())
    }

    pub fn parse_arguments(&self, arguments: Vec<OsString>) -> Result<Parsed<S>, Failure> {
        let word = |text: OsString| Word { text: text.into(), origin: Origin::CommandLine };
        self.parse(&arguments.into_iter().map(word).collect::<Vec<_>>())
    }

    /// `--help` and its like are answered here, and end the command with a silent status 0.
    pub fn parse(&self, words: &[Word]) -> Result<Parsed<S>, Failure> {
        let mut parser = lexopt::Parser::from_args(words.iter().map(|word| word.text.as_os_str()));
        parser.set_short_equals(false);
        let mut parsed = Parsed { options: Vec::new(), operands: Vec::new() };
        let mut origin = Origin::CommandLine;
        let read_so_far = |parser: &mut lexopt::Parser| {
            parser.try_raw_args().map(|rest| words.len() - rest.as_slice().len())
        };
        loop {
            if let Some(word) = read_so_far(&mut parser).and_then(|count| words.get(count)) {
                origin = word.origin;
            }
            let option = match parser.next().map_err(|error| self.misuse(error))? {
                None => return Ok(parsed),
                Some(lexopt::Arg::Short(letter)) => self.find_short(letter, origin)?,
                Some(lexopt::Arg::Long(prefix)) => self.find_long(prefix, origin)?,
                Some(lexopt::Arg::Value(text)) => {
                    parsed.operands.push(Word { text: text.into(), origin });
                    if self.operands == Operands::EndOptions {
                        let rest = read_so_far(&mut parser).unwrap_or(words.len());
                        parsed.operands.extend_from_slice(&words[rest..]);
                        return Ok(parsed);
                    }
                    continue;
                }
            };
            if let Action::Print(page) = option.action {
                self.print(page)?;
                return Err(Failure::silent(0));
            }
            let value = match option.arity() {
                Arity::Flag => None,
                Arity::Optional => parser.optional_value(),
                Arity::Required => Some(parser.value().map_err(|_| {
                    self.misuse(format!("option '{}'{origin} requires an argument", option.name()))
                })?),
            };
            let last_word = read_so_far(&mut parser).and_then(|count| words[..count].last());
            if let Some(word) = last_word.filter(|word| word.origin != origin) {
                let (name, text) = (option.name(), &word.text);
                report::warning(format!("{name}{origin} has no value, and takes '{text}' as one"));
            }
            parsed.options.push(Given { option, value: value.map(Bytes::from), origin });
        }
    }

    /// A variable turns a flag on unless it says no, and an empty one gives no value.
    pub fn given_by_variables(&self) -> Vec<Given<S>> {
        let mut given = Vec::new();
        for option in self.options() {
            for name in self.variables_of(option) {
                let Some(text) = std::env::var_os(name) else { continue };
                let says_no =
                    ["0", "no", "false", "off"].iter().any(|no| text.eq_ignore_ascii_case(no));
                let value = match option.arity() {
                    Arity::Flag if says_no => continue,
                    Arity::Required if text.is_empty() => continue,
                    Arity::Flag => None,
                    _ => (!text.is_empty()).then(|| text.into()),
                };
                given.push(Given { option, value, origin: Origin::Variable(name) });
            }
        }
        given
    }

    pub fn apply(&self, settings: &mut S, options: &[Given<S>]) -> Result<(), Failure> {
        for Given { option, value, origin } in options {
            let (name, help) = (option.name(), option.help);
            let text = value.as_deref().unwrap_or_default();
            let outcome = match option.action {
                Action::Flag(set) => {
                    set(settings);
                    continue;
                }
                Action::Required(set) => set(settings, Value(text)),
                Action::Optional(set) => set(settings, value.as_deref().map(Value)),
                Action::Refuse(_) => {
                    return Err(Failure::new(format!("{name}{origin} is not supported: {help}")));
                }
                Action::Advise(_) => {
                    report::warning(format!("{name}{origin} has no effect here: {help}"));
                    continue;
                }
                Action::Print(_) => continue,
            };
            outcome.map_err(|why| {
                let shown = Escaped(&text[..text.len().min(QUOTED_BYTES)]);
                let cut = if text.len() > QUOTED_BYTES { "..." } else { "" };
                let problem = format!("'{shown}{cut}'{origin}: {why}");
                match why.downcast_ref::<Known>() {
                    Some(known) => Failure::new(format!("{}: {name} {problem}", known.phrase)),
                    None => self.misuse(format!("Invalid {name} specification {problem}")),
                }
            })?;
        }
        Ok(())
    }

    pub fn misuse(&self, message: impl fmt::Display) -> Failure {
        Failure::new(message).with_status(self.misuse_status)
    }

    fn find_short(&self, letter: char, origin: Origin) -> Result<&'static Opt<S>, Failure> {
        self.options().find(|option| option.shorts().any(|short| short == letter)).ok_or_else(
            || self.misuse(format!("invalid option -- '{letter}'{origin}; {}", see_help())),
        )
    }

    fn find_long(&self, prefix: &str, origin: Origin) -> Result<&'static Opt<S>, Failure> {
        if let Some(exact) = self.options().find(|option| option.longs().any(|long| long == prefix))
        {
            return Ok(exact);
        }
        let fits = |option: &&Opt<S>| option.longs().any(|long| long.starts_with(prefix));
        let problem = match self.options().filter(fits).collect::<Vec<_>>()[..] {
            [only] => return Ok(only),
            [] => format!("unrecognized option '--{prefix}'{origin}; {}", see_help()),
            ref several => {
                let names: Vec<&str> = several.iter().map(|option| option.name()).collect();
                format!("option '--{prefix}'{origin} is ambiguous; write {}", names.join(" or "))
            }
        };
        Err(self.misuse(problem))
    }
}

fn see_help() -> String {
    format!("`{} --help` lists the options", report::command())
}
