//! The `#SBATCH` and `#PBS` lines of a script.
//!
//! The words of all directives before the first command form one argument list. Lines that Slurm
//! passes over in silence are passed over here too, so that a script means the same on both, but
//! those that were surely meant as directives get a warning.

use drover_model::limits;

use crate::failure::Failure;
use crate::options::{Given, Grammar, Origin, Word};
use crate::request;
use crate::text_file::{self, Syntax};

const MARK: &[u8] = b"#SBATCH";
const LINES_NAMED: usize = 5;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Directives {
    pub words: Vec<Word>,
    /// The numbers of the lines that are ignored, by cause.
    late: Vec<usize>,
    indented: Vec<usize>,
    lower_case: Vec<usize>,
    first_command: Option<usize>,
    /// What follows each `#PBS`, by line. These count below commands too.
    pbs: Vec<(usize, Vec<u8>)>,
}

pub fn find(script: &[u8]) -> Result<Directives, Failure> {
    let mut found = Directives::default();
    let mut size = 0;
    for (number, line) in text_file::lines(script) {
        let trimmed = line.trim_ascii_start();
        let after_command = found.first_command.is_some();
        match trimmed.split_at_checked(MARK.len()) {
            Some((MARK, _)) if after_command => found.late.push(number),
            Some((MARK, _)) if trimmed.len() < line.len() => found.indented.push(number),
            Some((MARK, rest)) => add_words(&mut found.words, &mut size, number, rest)?,
            Some((mark, rest))
                if mark.eq_ignore_ascii_case(MARK)
                    && rest.trim_ascii_start().starts_with(b"-")
                    && !after_command =>
            {
                found.lower_case.push(number);
            }
            // What follows belongs to another script, which this one writes.
            _ if after_command && trimmed.starts_with(b"#!/") => break,
            _ if line.starts_with(b"#PBS") => found.pbs.push((number, line[4..].to_vec())),
            _ if trimmed.is_empty() || trimmed.starts_with(b"#") => {}
            _ => found.first_command = found.first_command.or(Some(number)),
        }
    }
    Ok(found)
}

/// `size` counts the bytes of the directives so far.
fn add_words(
    list: &mut Vec<Word>,
    size: &mut usize,
    number: usize,
    directive: &[u8],
) -> Result<(), Failure> {
    *size += directive.len();
    if *size > limits::SPEC_BYTES {
        return Err(Failure::new(format!(
            "by line {number}, the script's directives are over the limit of {} bytes",
            limits::SPEC_BYTES
        )));
    }
    let origin = Origin::Line(number);
    let words = text_file::words(directive, Syntax::Directive)
        .map_err(|why| Failure::new(format!("Unmatched quote{origin}: {why}")))?;
    list.extend(words.into_iter().map(|text| Word { text, origin }));
    Ok(())
}

pub fn parse<S>(grammar: &Grammar<S>, words: &[Word]) -> Result<Vec<Given<S>>, Failure> {
    let parsed = grammar.parse(words)?;
    if let Some(given) = parsed.options.iter().find(|given| given.option.name() == "--wrap") {
        return Err(grammar.misuse(format!("--wrap{} belongs on the command line", given.origin)));
    }
    let Some(Word { text, origin }) = parsed.operands.first() else { return Ok(parsed.options) };
    let remedy = match &text.to_ascii_lowercase()[..] {
        b"hetjob" | b"packjob" | b":" => return Err(request::heterogeneous()),
        [(0x80..), ..] => "it starts with a character that is not a plain - or space, so retype it",
        _ => "write --name=value with no space around the =, and quote a value that has spaces",
    };
    Err(grammar
        .misuse(format!("Invalid directive found in batch script: {text}{origin}; {remedy}")))
}

impl Directives {
    pub fn pbs_words(&self) -> Result<Vec<Word>, Failure> {
        let (mut words, mut size) = (Vec::new(), 0);
        for (number, directive) in &self.pbs {
            add_words(&mut words, &mut size, *number, directive)?;
        }
        Ok(words)
    }

    pub fn warnings(&self) -> Vec<String> {
        let late = format!(
            "directives end at the first command, on line {}",
            self.first_command.unwrap_or_default()
        );
        [
            ("#SBATCH", &self.late[..], late.as_str()),
            ("#SBATCH", &self.indented, "a directive must start in the first column"),
            ("#sbatch", &self.lower_case, "write #SBATCH in capitals"),
        ]
        .into_iter()
        .filter(|(_, lines, _)| !lines.is_empty())
        .map(|(mark, lines, why)| format!("{mark} on {} is ignored: {why}", listed(lines)))
        .collect()
    }
}

fn listed(lines: &[usize]) -> String {
    let named: Vec<String> = lines.iter().take(LINES_NAMED).map(usize::to_string).collect();
    match lines.len() {
        1 => format!("line {}", named[0]),
        ..=LINES_NAMED => format!("lines {}", named.join(", ")),
        count => format!("lines {} and {} more", named.join(", "), count - LINES_NAMED),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sbatch::options::GRAMMAR;

    fn words(script: &[u8]) -> Vec<Vec<u8>> {
        find(script).unwrap().words.into_iter().map(|word| word.text.0).collect()
    }

    #[test]
    fn ignored_directives_are_reported_by_line() {
        let script = b"#!/bin/sh\n #SBATCH -N1\n##SBATCH -N2\n#sbatch -N3\n#SBATCH-N4#why\n\
            #PBS -V\ntrue\n#SBATCH -N5\ncat <<END\n#!/bin/sh\n#SBATCH -N6\nEND\n";
        assert_eq!(words(script), [b"-N4"]);
        let expected = [
            "#SBATCH on line 8 is ignored: directives end at the first command, on line 7",
            "#SBATCH on line 2 is ignored: a directive must start in the first column",
            "#sbatch on line 4 is ignored: write #SBATCH in capitals",
        ];
        assert_eq!(find(script).unwrap().warnings(), expected);
    }

    #[test]
    fn a_bad_directive_is_refused_with_its_line() {
        for line in
            ["--nodes= 2", "-J two words", "\u{2013}time=5", "-J 'open", "--nope", "--wrap=x"]
        {
            let script = format!("#!/bin/sh\n\n#SBATCH {line}\n");
            let parsed = find(script.as_bytes()).and_then(|found| parse(&GRAMMAR, &found.words));
            let message = parsed.err().unwrap().lines.concat();
            assert!(message.contains("on line 3"), "{line}: {message}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn quoted_words_arrive_unchanged_however_the_file_was_saved(
            lines in prop::collection::vec(prop::collection::vec("[ -~é\t]{0,12}", 0..4), 0..5),
            quote in prop::sample::select(vec!['"', '\'']),
            line_end in prop::sample::select(vec!["\n", "\r\n"]),
            mark in prop::sample::select(vec!["", "\u{feff}"]),
        ) {
            let mut script = format!("{mark}#!/bin/sh{line_end}");
            for line in &lines {
                script += "#SBATCH";
                for word in line {
                    let escaped = word.replace('\\', r"\\").replace(quote, &format!(r"\{quote}"));
                    script += &format!(" {quote}{escaped}{quote}");
                }
                script += &format!(" # it's a note{line_end}{line_end}");
            }
            script += &format!("true{line_end}#SBATCH late{line_end}");
            let expected: Vec<Vec<u8>> = lines.concat().into_iter().map(String::into_bytes).collect();
            prop_assert_eq!(words(&text_file::clean(script.into_bytes())), expected);
        }

        #[test]
        fn any_directive_is_read_or_refused_with_its_line(
            line in "( (-[a-gi-zA-U]|--(time|mem|array|nodes|begin|signal|dep|export)=?)?[-0-9a-z:,%@'\\\\é]{0,6}){0,4}",
        ) {
            let script = format!("#!/bin/sh\n#SBATCH{line}\n");
            let outcome = find(script.as_bytes())
                .and_then(|found| parse(&GRAMMAR, &found.words))
                .and_then(|given| GRAMMAR.apply(&mut Default::default(), &given));
            let message = outcome.err().map(|failure| failure.lines.concat()).unwrap_or_default();
            let explained = ["on line 2", "heterogeneous"].iter().any(|text| message.contains(text));
            prop_assert!(message.is_empty() || explained, "{}", message);
        }
    }
}
