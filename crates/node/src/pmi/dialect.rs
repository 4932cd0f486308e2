//! The text of PMI-1 and PMI-2. No I/O.
//!
//! PMI-1 is lines of `cmd=NAME key=value`. PMI-2 begins with one such line, and goes on in
//! messages of `cmd=NAME;key=value;`, each after six bytes that give its length.

use drover_model::Escaped;

/// The longest message that a rank may send.
pub const MESSAGE_BYTES: usize = 8 << 10;
const LENGTH_BYTES: usize = 6;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Version {
    #[default]
    One,
    Two,
}

#[derive(Debug, PartialEq)]
pub struct Request {
    pub version: Version,
    fields: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Request {
    /// The first message of `input` and its length, or None if it has not all arrived.
    pub fn parse(version: Version, input: &[u8]) -> Result<Option<(Self, usize)>, String> {
        let too_long = || format!("a message is longer than {MESSAGE_BYTES} bytes");
        // A task's second MPI program starts again with a line.
        if version == Version::One || input.first() == Some(&b'c') {
            let end: &[u8] = if input.starts_with(b"mcmd=") { b"\nendcmd\n" } else { b"\n" };
            return match memchr::memmem::find(input, end) {
                Some(length) if length <= MESSAGE_BYTES => {
                    Ok(Some((Self::from_lines(&input[..length])?, length + end.len())))
                }
                None if input.len() < MESSAGE_BYTES + end.len() => Ok(None),
                _ => Err(too_long()),
            };
        }
        let Some((length, rest)) = input.split_at_checked(LENGTH_BYTES) else { return Ok(None) };
        let length: usize =
            number(length).ok_or_else(|| format!("\"{}\" is no length", Escaped(length)))?;
        match rest.get(..length) {
            _ if length > MESSAGE_BYTES => Err(too_long()),
            Some(body) => Ok(Some((Self::from_fields(body)?, LENGTH_BYTES + length))),
            None => Ok(None),
        }
    }

    fn from_lines(text: &[u8]) -> Result<Self, String> {
        let separator = if text.starts_with(b"mcmd=") { b'\n' } else { b' ' };
        let (mut fields, mut rest) = (Vec::new(), text.trim_ascii());
        while !rest.is_empty() {
            // These come last, and may hold spaces.
            let is_last =
                [&b"value="[..], b"message=", b"port="].iter().any(|name| rest.starts_with(name));
            let end = memchr::memchr(separator, rest).filter(|_| !is_last).unwrap_or(rest.len());
            fields.push(split(&rest[..end])?);
            rest = rest[end..].trim_ascii_start();
        }
        Ok(Self { version: Version::One, fields })
    }

    fn from_fields(mut text: &[u8]) -> Result<Self, String> {
        let (mut fields, mut field) = (Vec::new(), Vec::new());
        loop {
            text = match text {
                [b';', b';', rest @ ..] => {
                    field.push(b';');
                    rest
                }
                [b';', rest @ ..] => {
                    fields.push(split(&std::mem::take(&mut field))?);
                    rest
                }
                [byte, rest @ ..] => {
                    field.push(*byte);
                    rest
                }
                [] if field.is_empty() => return Ok(Self { version: Version::Two, fields }),
                [] => return Err("a message does not end with a semicolon".to_owned()),
            };
        }
    }

    pub fn command(&self) -> &[u8] {
        self.get("cmd").or(self.get("mcmd")).unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.fields.iter().find(|(key, _)| key == name.as_bytes()).map(|(_, value)| &value[..])
    }

    pub fn require(&self, name: &str) -> Result<&[u8], String> {
        self.get(name).ok_or_else(|| format!("{} has no {name}", Escaped(self.command())))
    }

    /// `name` is PMI-1's for the reply. PMI-2 derives it from the request's.
    pub fn reply(&self, name: &str, fields: &[(&str, &[u8])]) -> Vec<u8> {
        let mut text = b"cmd=".to_vec();
        if self.version == Version::One {
            text.extend(name.bytes());
            for (key, value) in fields {
                text.extend([b" ", key.as_bytes(), b"=", value].concat());
            }
            text.push(b'\n');
            return text;
        }
        text.extend([self.command(), b"-response;"].concat());
        for (key, value) in self.get("thrid").map(|id| ("thrid", id)).iter().chain(fields) {
            let pieces: Vec<&[u8]> = value.split(|&byte| byte == b';').collect();
            text.extend([key.as_bytes(), b"=", &pieces.join(&b";;"[..]), b";"].concat());
        }
        [format!("{:<LENGTH_BYTES$}", text.len()).into_bytes(), text].concat()
    }
}

fn split(field: &[u8]) -> Result<(Vec<u8>, Vec<u8>), String> {
    match memchr::memchr(b'=', field) {
        Some(equals) => Ok((field[..equals].to_vec(), field[equals + 1..].to_vec())),
        None => Err(format!("\"{}\" is not key=value", Escaped(&field[..field.len().min(40)]))),
    }
}

pub fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text.trim_ascii()).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_read_only_when_whole() {
        let samples: [(Version, &[u8], &[u8]); 3] = [
            (Version::One, b"cmd=put  kvsname=k key=a value=x = y\n", b"x = y"),
            (Version::One, b"mcmd=spawn\nexecname=a b\nvalue=1\nendcmd\n", b"1"),
            (Version::Two, b"29    cmd=kvs-put;key=a;value=x;;y;", b"x;y"),
        ];
        for (version, text, value) in samples {
            assert!((0..text.len()).all(|end| Request::parse(version, &text[..end]) == Ok(None)));
            let (request, length) =
                Request::parse(version, &[text, b"cmd"].concat()).unwrap().unwrap();
            assert_eq!((request.get("value"), length), (Some(value), text.len()));
        }
    }

    #[test]
    fn a_reply_in_pmi2_escapes_semicolons_and_names_its_thread() {
        let (request, _) =
            Request::parse(Version::Two, b"    20cmd=kvs-get;thrid=7;").unwrap().unwrap();
        assert_eq!(
            request.reply("", &[("value", b"a;b")]),
            b"40    cmd=kvs-get-response;thrid=7;value=a;;b;"
        );
    }

    #[test]
    fn nonsense_and_endless_messages_are_refused() {
        assert!(Request::parse(Version::One, b"hello\n").is_err());
        assert!(Request::parse(Version::One, &[b'x'; MESSAGE_BYTES + 1]).is_err());
        for text in [&b"999999"[..], b"-1    ", b"5     cmd=x", b"\xff\xff\xff\xff\xff\xff"] {
            assert!(Request::parse(Version::Two, text).is_err());
        }
    }
}
