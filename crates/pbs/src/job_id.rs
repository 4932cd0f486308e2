//! Job ids as users type them: `12`, `12.server`, `12[].server`, `12[3]` or `12[1-5].server@host`.

use std::fmt;
use std::str::FromStr;

use drover_model::JobRef;
use drover_model::units::{Invalid, is_digits};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypedId {
    pub job: JobRef,
    /// What followed the number, if anything did.
    pub server: Option<String>,
    text: String,
}

impl FromStr for TypedId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let invalid =
            || format!("illegally formed job identifier: {text}; write 12, 12[] or 12[3]");
        let (name, server) = text.split_once(['.', '@']).unwrap_or((text, ""));
        let (number, indices) = match name.split_once('[') {
            Some((number, rest)) => (number, rest.strip_suffix(']').ok_or_else(invalid)?),
            None => (name, ""),
        };
        let mut job: JobRef =
            number.parse().ok().filter(|_| is_digits(number)).ok_or_else(invalid)?;
        if !indices.is_empty() {
            job.tasks = Some(indices.parse().map_err(|_| invalid())?);
        }
        let server = server.rsplit('@').next().filter(|server| !server.is_empty());
        Ok(Self { job, server: server.map(str::to_owned), text: text.to_owned() })
    }
}

impl fmt::Display for TypedId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_names_its_job() {
        let forms = [
            ("12", "12", None),
            ("12.drover", "12", Some("drover")),
            ("12[].a.b.c", "12", Some("a.b.c")),
            (" 12[3].x@head ", "12_3", Some("head")),
            ("12[1-3]", "12_[1-3]", None),
        ];
        for (typed, job, server) in forms {
            let id: TypedId = typed.parse().unwrap();
            assert_eq!((&*id.job.to_string(), id.server.as_deref()), (job, server));
        }
        for typed in ["", "x", "0", "12[", "12[a]", "12_3", "+1", ".a", "99999999999999999999"] {
            assert!(typed.parse::<TypedId>().is_err(), "{typed}");
        }
    }
}
