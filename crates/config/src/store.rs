//! The URL of the store, which may hold a password and so is never shown.

use std::fmt;
use std::str::FromStr;

use drover_model::units::duration;

/// Only its scheme is checked here. The store reads the rest.
#[derive(Clone, PartialEq, Eq)]
pub struct StoreUrl(String);

impl StoreUrl {
    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn holds_password(&self) -> bool {
        let start = self.0.split('/').nth(2).unwrap_or_default();
        start.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'))
            || self.0.contains("password=")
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

/// Seconds, or none for ever. Too short a time destroys history, so nothing is guessed: a bare
/// number might be meant as days, and "6m" as months.
pub fn parse_retention(text: &str) -> Result<Option<u32>, String> {
    let text = text.to_ascii_lowercase();
    if ["forever", "unlimited", "infinite"].contains(&text.as_str()) {
        return Ok(None);
    }
    let last_word = text.rsplit(|letter: char| !letter.is_ascii_alphabetic()).next();
    let seconds = duration::seconds_or_units(&text).ok().and_then(|own| own.try_into().ok());
    seconds.filter(|&seconds| seconds > 0 && !matches!(last_word, Some("" | "m"))).map(Some).ok_or_else(|| {
        "write a time in weeks, days, hours or minutes, such as \"52w\", \"90d\" or \"30min\", or \"forever\"".to_owned()
    })
}
