//! Users' text, which need not be UTF-8.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use minicbor::{CborLen, Decode, Encode};

/// An argument, path, name or variable, exactly as the user gave it.
///
/// `Display` is for terminals and tables: it escapes control characters and stray bytes, so the
/// text can neither forge a row nor drive the terminal.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct Bytes(#[cbor(n(0), with = "minicbor::bytes")] pub Vec<u8>);

impl Bytes {
    pub fn as_os_str(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }

    pub fn as_path(&self) -> &Path {
        Path::new(self.as_os_str())
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(&self.0).fmt(f)
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// Displays any text the way [`Bytes`] does.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if disturbs_layout(character) {
                    write!(f, "{}", character.escape_default())?;
                } else {
                    f.write_char(character)?;
                }
            }
            for byte in chunk.invalid() {
                write!(f, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}

/// Control characters, Unicode's line separators, and the overrides that reorder a line.
fn disturbs_layout(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

macro_rules! bytes_from {
    ($($source:ty => $convert:expr),* $(,)?) => {$(
        impl From<$source> for Bytes {
            fn from(source: $source) -> Self {
                Self(($convert)(source))
            }
        }
    )*};
}

bytes_from! {
    Vec<u8> => std::convert::identity,
    &[u8] => <[u8]>::to_vec,
    String => String::into_bytes,
    &str => Vec::from,
    OsString => OsString::into_vec,
    &OsStr => |text: &OsStr| text.as_bytes().to_vec(),
    PathBuf => |path: PathBuf| path.into_os_string().into_vec(),
    &Path => |path: &Path| path.as_os_str().as_bytes().to_vec(),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn display_cannot_forge_a_row_or_drive_the_terminal() {
        let name = Bytes::from(&b"a\nb\x1b[2J\xff\xc2\x9b \xc3\xa9"[..]);
        assert_eq!(name.to_string(), r"a\nb\u{1b}[2J\xff\u{9b} é");
    }
}
