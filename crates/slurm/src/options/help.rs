//! `--help`, `--usage` and `--version`, made from the option table.

use std::io::{self, Write};

use super::{Action, Arity, Grammar, Opt};
use crate::report;

const WIDTH: usize = 100;
const HELP_COLUMN: usize = 34;

#[derive(Clone, Copy)]
pub(super) enum Page {
    Help,
    Usage,
    Version,
}

impl<S> Grammar<S> {
    pub(super) fn print(&self, page: Page) -> io::Result<()> {
        let text = match page {
            Page::Help => self.help(),
            Page::Usage => self.usage(),
            Page::Version => {
                format!("{} (drover {})\n", report::release(), env!("CARGO_PKG_VERSION"))
            }
        };
        io::stdout().write_all(text.as_bytes())
    }

    pub(super) fn help(&self) -> String {
        let mut text = format!("Usage: {} {}\n\n", report::command(), self.synopsis);
        text.extend(self.about.lines().map(|line| wrap(String::new(), 0, line.split(' '))));
        for (title, options) in self.titled_sections() {
            let entries: String =
                options.iter().filter(|option| option.works()).map(|o| self.entry(o)).collect();
            if !entries.is_empty() {
                text += &format!("\n{title}:\n{entries}");
            }
        }
        let mut list = |title: &str, belongs: fn(&Action<S>) -> bool| {
            let names = self.options().filter(|option| belongs(&option.action)).map(Opt::name);
            let mut names = names.peekable();
            if names.peek().is_some() {
                text += &format!("\n{title}:\n{}", wrap(String::new(), 2, names));
            }
        };
        list("Accepted with a warning, and no effect", |action| {
            matches!(action, Action::Advise(_))
        });
        list("Not supported", |action| matches!(action, Action::Refuse(_)));
        text
    }

    fn usage(&self) -> String {
        let forms = self.options().filter(|option| option.works());
        let forms: Vec<String> = forms.map(|option| format!("[{}]", option.form())).collect();
        let list = wrap(String::new(), 2, forms.iter().map(String::as_str));
        format!("Usage: {} {}\n{list}", report::command(), self.synopsis)
    }

    fn entry(&self, option: &Opt<S>) -> String {
        let owns = |letter: &char| {
            let first = self.options().find(|other| other.shorts().any(|short| short == *letter));
            first.is_some_and(|first| first.names == option.names)
        };
        let head = match option.shorts().find(owns).filter(|_| option.longs().next().is_some()) {
            Some(letter) => format!("  -{letter}, {}", option.form()),
            None => format!("      {}", option.form()),
        };
        let variables = self.variables_of(option);
        let variables: Vec<String> = variables.map(|name| format!("[{name}]")).collect();
        wrap(head, HELP_COLUMN, option.help.split(' ').chain(variables.iter().map(String::as_str)))
    }
}

impl<S: 'static> Opt<S> {
    fn works(&self) -> bool {
        !matches!(self.action, Action::Refuse(_) | Action::Advise(_))
    }

    fn form(&self) -> String {
        match self.arity() {
            Arity::Flag => self.name().to_owned(),
            Arity::Required if self.longs().next().is_none() => {
                format!("{} {}", self.name(), self.placeholder)
            }
            Arity::Required => format!("{}={}", self.name(), self.placeholder),
            Arity::Optional => format!("{}[={}]", self.name(), self.placeholder),
        }
    }
}

/// Fills lines with `words` from column `indent`, beginning after `head` if that leaves room.
fn wrap<'a>(head: String, indent: usize, words: impl Iterator<Item = &'a str>) -> String {
    let mut lines = vec![head];
    let mut started = false;
    for word in words {
        let used = lines.last().map_or(0, String::len);
        let fits =
            if started { used + word.len() < WIDTH } else { used == 0 || used + 2 <= indent };
        if !fits {
            lines.push(String::new());
        }
        if let Some(line) = lines.last_mut() {
            *line = if started && fits {
                format!("{line} {word}")
            } else {
                format!("{line:indent$}{word}")
            };
        }
        started = true;
    }
    lines.join("\n") + "\n"
}
