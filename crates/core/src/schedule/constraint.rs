//! `--constraint`: `a&b`, `a|b`, `(a|b)&c`, `[rack1|rack2]` for all nodes alike, and `a*2` for a
//! number of nodes.

use drover_model::{Escaped, Refusal, RefusalKind};

const LONGEST: usize = 4096;
const DEEPEST: usize = 32;

#[derive(Debug, Default)]
pub struct Constraint {
    /// What every node must have.
    pub each: Vec<Test>,
    /// All nodes must pass the same one of these, if there are any.
    pub alike: Vec<Test>,
    /// At least so many nodes must pass each of these.
    pub counted: Vec<(Test, u32)>,
}

#[derive(Debug)]
pub enum Test {
    Has(String),
    All(Vec<Test>),
    Any(Vec<Test>),
}

impl Test {
    pub fn passes(&self, features: &[String]) -> bool {
        match self {
            Self::Has(feature) => features.contains(feature),
            Self::All(tests) => tests.iter().all(|test| test.passes(features)),
            Self::Any(tests) => tests.iter().any(|test| test.passes(features)),
        }
    }
}

impl Constraint {
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let mut parser = Parser { rest: text.trim(), constraint: Self::default() };
        if parser.rest.is_empty() {
            return Ok(parser.constraint);
        }
        match (text.len() <= LONGEST).then(|| parser.expression(0)).flatten() {
            Some(test) if parser.rest.is_empty() => {
                Ok(Self { each: vec![test], ..parser.constraint })
            }
            _ => Err(RefusalKind::UnknownFeature.because(format!(
                "cannot read the constraint {}; write it like a&b, a|b, (a|b)&c, [a|b] or a*2",
                Escaped(text.as_bytes())
            ))),
        }
    }

    pub fn feature_names(text: &str) -> impl Iterator<Item = &str> {
        let words = text.split(|character: char| character != '*' && ends_name(character));
        words.filter_map(|word| word.split('*').next()).filter(|name| !name.is_empty())
    }

    /// Whether a node with these features could be among the job's.
    pub fn allows(&self, features: &[String]) -> bool {
        self.each.iter().all(|test| test.passes(features))
            && (self.alike.is_empty() || self.alike.iter().any(|test| test.passes(features)))
    }
}

fn ends_name(character: char) -> bool {
    "&,|()[]*".contains(character) || character.is_whitespace()
}

struct Parser<'a> {
    rest: &'a str,
    constraint: Constraint,
}

impl Parser<'_> {
    fn eat(&mut self, symbols: &[char]) -> bool {
        let after = self.rest.strip_prefix(symbols);
        self.rest = after.unwrap_or(self.rest).trim_start();
        after.is_some()
    }

    /// As in Slurm, `&` and `|` bind equally, from the left.
    fn expression(&mut self, depth: usize) -> Option<Test> {
        let mut test = self.term(depth)?;
        loop {
            test = match (self.eat(&['&', ',']), test) {
                (true, Test::All(tests)) => Test::All(self.append(tests, depth)?),
                (true, test) => Test::All(self.append(vec![test], depth)?),
                (false, test) if !self.eat(&['|']) => return Some(test),
                (false, Test::Any(tests)) => Test::Any(self.append(tests, depth)?),
                (false, test) => Test::Any(self.append(vec![test], depth)?),
            };
        }
    }

    fn append(&mut self, mut tests: Vec<Test>, depth: usize) -> Option<Vec<Test>> {
        tests.push(self.term(depth)?);
        Some(tests)
    }

    /// A term that concerns the nodes as a group goes to the constraint, and leaves a test that
    /// every node passes.
    fn term(&mut self, depth: usize) -> Option<Test> {
        let always = Test::All(Vec::new());
        let test = if depth > DEEPEST {
            return None;
        } else if self.eat(&['(']) {
            self.expression(depth + 1).filter(|_| self.eat(&[')']))?
        } else if self.eat(&['[']) {
            return match self.expression(depth + 1).filter(|_| self.eat(&[']']))? {
                Test::Any(tests) => std::mem::replace(&mut self.constraint.alike, tests)
                    .is_empty()
                    .then_some(always),
                test => Some(test),
            };
        } else {
            Test::Has(self.word()?.to_owned())
        };
        if !self.eat(&['*']) {
            return Some(test);
        }
        let count = self.word()?.parse().ok()?;
        self.constraint.counted.push((test, count));
        Some(always)
    }

    fn word(&mut self) -> Option<&str> {
        let (word, rest) = self.rest.split_at(self.rest.find(ends_name).unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        (!word.is_empty()).then_some(word)
    }
}
