//! A join token: where the controller is, how to know it, and the secret that it will ask for.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use drover_model::{Bytes, Digest};
use drover_wire::membership::Directions;

use crate::Error;

const PREFIX: &str = "drover1-";
/// Tells a token that was mistyped from one that the controller does not know.
const CHECK_BYTES: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Secret(pub Bytes);

impl Secret {
    pub fn generate() -> Result<Self, Error> {
        Ok(Self(Bytes(crate::random::<16>()?.to_vec())))
    }

    pub fn digest(&self) -> Digest {
        crate::digest(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Token {
    pub directions: Directions,
    pub secret: Secret,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes =
            minicbor::to_vec((&self.directions, &self.secret.0)).map_err(|_| fmt::Error)?;
        bytes.extend_from_slice(&crate::digest(&bytes).0[..CHECK_BYTES]);
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Token {
    type Err = Error;

    /// Mail and terminals break long lines, so white space counts for nothing.
    fn from_str(text: &str) -> Result<Self, Error> {
        let text: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let read = || {
            let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(PREFIX)?).ok()?;
            let (body, check) = bytes.split_last_chunk::<CHECK_BYTES>()?;
            let (directions, secret) = minicbor::decode(body).ok()?;
            let token = Self { directions, secret: Secret(secret) };
            crate::digest(body).0.starts_with(check).then_some(token)
        };
        read().ok_or(Error::NotAToken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> Token {
        let (host, pin) = ("head".into(), Digest([7; 32]));
        let directions = Directions { host, port: 7407, pin, uid: 0, standbys: Vec::new() };
        Token { directions, secret: Secret(Bytes(vec![9; 16])) }
    }

    #[test]
    fn a_token_survives_being_wrapped_and_indented() {
        let text = token().to_string();
        let pasted = format!("  {}\r\n  {}\r\n", &text[..40], &text[40..]);
        assert_eq!(pasted.parse::<Token>().unwrap(), token());
    }

    #[test]
    fn a_token_that_was_cut_or_mistyped_is_refused() {
        let text = token().to_string();
        for place in 0..text.len() {
            let other = if text.as_bytes()[place] == b'A' { "B" } else { "A" };
            let mistyped = [&text[..place], other, &text[place + 1..]].concat();
            assert!(mistyped.parse::<Token>().is_err(), "{mistyped}");
            assert!(text[..place].parse::<Token>().is_err());
        }
    }
}
