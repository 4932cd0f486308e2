//! The syntax that Slurm's files share: comments, continued lines, quotes and `Key=Value`.

pub enum Statement {
    Include { line: usize, pattern: String },
    Settings(Vec<Pair>),
}

pub struct Pair {
    pub line: usize,
    pub key: String,
    pub value: String,
    /// It is a password, and what follows it on its line looks like further settings.
    pub hides_more: bool,
}

/// It never quotes the file.
pub struct Mistake {
    pub line: usize,
    pub problem: &'static str,
}

/// A line, with those that continue it.
#[derive(Default)]
struct Joined {
    text: String,
    /// Where in the text each of the file's lines begins, and its number.
    starts: Vec<(usize, usize)>,
}

pub fn statements(text: &str) -> Result<Vec<Statement>, Mistake> {
    let (mut statements, mut joined) = (Vec::new(), Joined::default());
    for (number, line) in (1..).zip(text.lines().chain([""])) {
        joined.starts.push((joined.text.len(), number));
        if !append(line, &mut joined.text) {
            statements.extend(std::mem::take(&mut joined).statement()?);
        }
    }
    Ok(statements)
}

/// Leaves out the comment and the escapes. Returns whether the next line continues this one.
fn append(line: &str, text: &mut String) -> bool {
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        let rest = || characters.as_str().trim_start();
        match character {
            '#' => break,
            '\\' if characters.as_str().starts_with('#') => text.extend(characters.next()),
            '\\' if rest().is_empty() || rest().starts_with('#') => return true,
            '\\' => text.extend(characters.next()),
            _ => text.push(character),
        }
    }
    false
}

impl Joined {
    fn line_of(&self, rest: &str) -> usize {
        let offset = self.text.len() - rest.len();
        self.starts[self.starts.partition_point(|&(start, _)| start <= offset) - 1].1
    }

    fn statement(&self) -> Result<Option<Statement>, Mistake> {
        let mut rest = self.text.trim_start();
        if let Some((word, path)) = rest.split_once(char::is_whitespace)
            && word.eq_ignore_ascii_case("include")
        {
            let pattern = path.trim().trim_matches('"').to_owned();
            return Ok(Some(Statement::Include { line: self.line_of(rest), pattern }));
        }
        let mut pairs = Vec::new();
        while !rest.is_empty() {
            let line = self.line_of(rest);
            let problem = "this is not Key=Value; put a value that has spaces in double quotes";
            let (key, after) = key(rest).ok_or(Mistake { line, problem })?;
            let problem = "a double quote is never closed";
            let hides_more =
                is_secret(key) && after.split_whitespace().skip(1).any(|word| word.contains('='));
            let (value, after) = match is_secret(key) {
                true => ("", ""),
                false => value(after).ok_or(Mistake { line, problem })?,
            };
            pairs.push(Pair { line, key: key.to_owned(), value: value.to_owned(), hides_more });
            rest = after.trim_start();
        }
        Ok((!pairs.is_empty()).then_some(Statement::Settings(pairs)))
    }
}

/// A password's words must not be taken for further keys, so it takes the rest of its line.
fn is_secret(key: &str) -> bool {
    key.to_ascii_lowercase().ends_with("pass")
}

/// And what follows its `=`.
fn key(text: &str) -> Option<(&str, &str)> {
    let after =
        text.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
    let key = &text[..text.len() - after.len()];
    Some((key, after.trim_start().strip_prefix('=')?)).filter(|_| !key.is_empty())
}

/// And what follows it.
fn value(text: &str) -> Option<(&str, &str)> {
    let start = text.trim_start();
    match start.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"'),
        // As in `Nodes= Default=YES`.
        None if start.len() < text.len() && key(start).is_some_and(|(key, _)| is_capital(key)) => {
            Some(("", start))
        }
        None => Some(start.split_at(start.find(char::is_whitespace).unwrap_or(start.len()))),
    }
}

fn is_capital(key: &str) -> bool {
    key.starts_with(|letter: char| letter.is_ascii_uppercase())
}
