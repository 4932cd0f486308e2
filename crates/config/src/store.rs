//! The URL of the store, which may hold a password and so is never shown.

use std::fmt;
use std::str::FromStr;

/// Only its scheme is checked here. The store reads the rest.
#[derive(Clone, PartialEq, Eq)]
pub struct StoreUrl(String);

impl StoreUrl {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl FromStr for StoreUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let scheme = text.trim().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        match scheme.as_deref() {
            Some("postgres" | "postgresql") => Ok(Self(text.trim().to_owned())),
            _ => Err("the store must be a URL such as \"postgres://drover@db.example.org/drover\"; leave it out to use SQLite".to_owned()),
        }
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StoreUrl(..)")
    }
}

/// Whether a line of the file must be kept out of messages, however it is mistyped.
pub fn may_hold_password(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    line.trim_start().starts_with("store")
        || ["postgres", "://", "password"].iter().any(|sign| line.contains(sign))
}
