//! Commands read from standard input.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use drover_model::{Bytes, limits};

use super::{Session, abbreviates};
use crate::failure::Failure;

/// Carries on after a command fails, and then exits with that command's status.
pub fn run(session: &mut Session) -> Result<u8, Failure> {
    let mut input = io::stdin().lock();
    let (mut status, mut last) = (0, Vec::new());
    loop {
        if input.is_terminal() {
            write!(io::stdout(), "scontrol: ")?;
            io::stdout().flush()?;
        }
        let mut line = Vec::new();
        match input.by_ref().take(limits::SPEC_BYTES as u64).read_until(b'\n', &mut line)? {
            0 => return Ok(status),
            limits::SPEC_BYTES => {
                return Err(Failure::new(format!(
                    "a command may be at most {} bytes long",
                    limits::SPEC_BYTES
                )));
            }
            _ if line.trim_ascii() == b"!!" => {}
            _ => last = split(&line),
        }
        match &last[..] {
            [] => {}
            [name, ..] if name.starts_with(b"#") => {}
            [name, ..] if abbreviates(name, "exit", 1) || abbreviates(name, "quit", 4) => {
                return Ok(status);
            }
            [name, words @ ..] => {
                status = status
                    .max(session.run(name, words).map_or_else(|failure| failure.report(), |()| 0));
            }
        }
    }
}

/// White space separates words, except between quotes, which are dropped.
fn split(line: &[u8]) -> Vec<Bytes> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    for &byte in line.trim_ascii() {
        match quote {
            Some(open) if open == byte => quote = None,
            None if matches!(byte, b'"' | b'\'') => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            None if byte.is_ascii_whitespace() => words.extend(word.take().map(Bytes)),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word.map(Bytes));
    words
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_keep_a_reason_in_one_word() {
        let words = super::split(b" update  Reason=\"it's hot\" ''\r\n");
        assert_eq!(words, ["update", "Reason=it's hot", ""].map(Into::into));
    }
}
