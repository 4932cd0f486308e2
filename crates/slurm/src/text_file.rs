//! Text files as editors on any system save them, and the words on their lines.

use drover_model::Bytes;

/// Drops a byte-order mark, turns UTF-16 into UTF-8, and makes every line end a newline.
pub fn clean(bytes: Vec<u8>) -> Vec<u8> {
    let from_utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = body.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units).into_bytes()
    };
    let bytes = match &bytes[..] {
        [0xef, 0xbb, 0xbf, body @ ..] => body.to_vec(),
        [0xff, 0xfe, body @ ..] => from_utf16(body, u16::from_le_bytes),
        [0xfe, 0xff, body @ ..] => from_utf16(body, u16::from_be_bytes),
        _ => bytes,
    };
    if !bytes.contains(&b'\r') {
        return bytes;
    } else if !bytes.contains(&b'\n') {
        return bytes.into_iter().map(|byte| if byte == b'\r' { b'\n' } else { byte }).collect();
    }
    // A carriage return inside a line is the script's own business.
    let lines = bytes.split(|&byte| byte == b'\n').map(|mut line| {
        while let [rest @ .., b'\r'] = line {
            line = rest;
        }
        line
    });
    lines.collect::<Vec<_>>().join(&b'\n')
}

/// Each line with its number, counted from 1.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    (1..).zip(text.split(|&byte| byte == b'\n'))
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a {0} is never closed")]
pub struct UnclosedQuote(char);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// Both kinds of quote count, and a `#` that is neither quoted nor escaped starts a comment.
    Directive,
    /// As `Directive`, but a `#` within a word is part of it.
    PbsDirective,
    /// Double quotes and `#` are ordinary characters.
    MultiProg,
}

/// Splits at white space. Quotes group and are removed, and a backslash escapes the
/// next byte, inside quotes too. Nothing is expanded.
pub fn words(line: &[u8], syntax: Syntax) -> Result<Vec<Bytes>, UnclosedQuote> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quote = None;
    let mut bytes = line.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => {
                if let Some(escaped) = bytes.next() {
                    word.get_or_insert_default().push(escaped);
                }
            }
            (_, Some(open)) if byte == open => quote = None,
            (b'"' | b'\'', None) if byte == b'\'' || syntax != Syntax::MultiProg => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            (b'#', None) if syntax == Syntax::Directive => break,
            (b'#', None) if syntax == Syntax::PbsDirective && word.is_none() => break,
            (_, None) if byte.is_ascii_whitespace() => words.extend(word.take().map(Bytes)),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word.map(Bytes));
    quote.map_or(Ok(words), |open| Err(UnclosedQuote(open.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_a_file_gives_the_same_text() {
        let text = "#!/bin/sh\necho é\n";
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [windows.into_bytes(), utf16, text.replace('\n', "\r").into_bytes()] {
            assert_eq!(clean(saved), text.as_bytes());
        }
        assert_eq!(clean(b"printf 'a\rb'\n".to_vec()), b"printf 'a\rb'\n");
    }
}
