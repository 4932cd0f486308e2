//! `scontrol token`: giving out and revoking tokens for the REST API.

use std::io::Write;

use drover_client::Error;
use drover_model::Bytes;
use drover_wire::call::{Reply, Request};
use drover_wire::token::TokenRequest;

use super::{Session, assignment};
use crate::failure::Failure;
use crate::output::Stdout;
use crate::values::{Invalid, duration, user};

/// As in Slurm.
const USUAL_SECONDS: u64 = 1800;

#[derive(Default)]
struct Arguments {
    uid: Option<u32>,
    seconds: Option<u64>,
    revokes: bool,
}

impl Arguments {
    fn take(&mut self, word: &[u8]) -> Result<(), Invalid> {
        let (key, value) = assignment(word);
        match (&key.to_ascii_lowercase()[..], value) {
            (b"username", Some(name)) => self.uid = Some(user::uid(name.text()?)?),
            (b"lifespan", Some(time)) => {
                let seconds = duration::seconds_or_units(time.text()?);
                let why = "every token expires; write seconds, or a time such as 12h or 90d";
                self.seconds = Some(seconds.map_err(|_| why)?);
            }
            (b"revoke", None) => self.revokes = true,
            _ => return Err("write lifespan=SECONDS, username=USER or revoke".into()),
        }
        Ok(())
    }
}

pub fn run(session: &mut Session, out: &mut Stdout, words: &[Bytes]) -> Result<(), Failure> {
    let mut arguments = Arguments::default();
    for word in words {
        let invalid = |why| Failure::new(format!("invalid argument {word}: {why}"));
        arguments.take(word).map_err(invalid)?;
    }
    let request = match arguments {
        Arguments { revokes: false, uid, seconds } => {
            TokenRequest::Issue { uid, seconds: seconds.unwrap_or(USUAL_SECONDS) }
        }
        Arguments { uid, seconds: None, .. } => TokenRequest::Revoke { uid },
        _ => return Err(Failure::new("revoke ends all of a user's tokens, and takes no lifespan")),
    };
    match session.client()?.call(Request::Token(request))? {
        Reply::Token(token) => Ok(writeln!(out, "SLURM_JWT={token}")?),
        Reply::Done => Ok(()),
        _ => Err(Error::UnexpectedReply.into()),
    }
}
