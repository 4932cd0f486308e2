//! Users' tokens for the REST API: JSON Web Tokens under a key that comes from the store's secret,
//! so that any controller of the cluster can check one.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use drover_core::Caller;
use drover_model::{Refusal, RefusalKind};
use drover_wire::call::Reply;
use drover_wire::token::TokenRequest;
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::agents::LinkId;
use crate::engine::Engine;
use crate::store_errors::{unreadable, unwritable};
use crate::vouching::denied;

const HEADER: &str = r#"{"alg":"HS256","typ":"JWT"}"#;
const LONGEST_LIFE_SECONDS: u64 = 366 * 24 * 3600;

#[derive(Serialize, Deserialize)]
struct Claims {
    iat: i64,
    exp: i64,
    uid: u32,
    generation: u64,
}

impl Claims {
    fn sign(&self, key: &hmac::Key) -> String {
        // Numbers always make JSON.
        let claims = serde_json::to_vec(self).unwrap_or_default();
        let signed = format!("{}.{}", BASE64.encode(HEADER), BASE64.encode(claims));
        format!("{signed}.{}", BASE64.encode(hmac::sign(key, signed.as_bytes())))
    }

    /// The header is never read, so a token has no say in how it is checked.
    fn verify(token: &str, key: &hmac::Key) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        hmac::verify(key, signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        serde_json::from_slice(&BASE64.decode(signed.split_once('.')?.1).ok()?).ok()
    }
}

impl Engine {
    pub fn answer_about_tokens(
        &mut self,
        link: LinkId,
        caller: Caller,
        request: TokenRequest,
    ) -> Result<Reply, Refusal> {
        // A node that is broken into must not keep a user's rights after their job has left it.
        if let Some(node) = self.agents.remote_compute_node(link) {
            return Err(denied(format!(
                "compute node {node} handles no tokens; run this on a login node or on the controller's host"
            )));
        }
        let subject = |named: Option<u32>, action| match named {
            Some(uid) if uid != caller.uid => caller.may_administer(action).map(|()| uid),
            _ => Ok(caller.uid),
        };
        match request {
            TokenRequest::Issue { uid, seconds } => {
                self.issue_token(subject(uid, "get a token for another user")?, seconds)
            }
            TokenRequest::Revoke { uid } => {
                let uid = subject(uid, "revoke another user's tokens")?;
                self.store.raise_token_generation(uid).map(|()| Reply::Done).map_err(unwritable)
            }
            TokenRequest::Check(token) => self.bearer_of(&token).map(Reply::Bearer),
        }
    }

    fn token_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &blake3::derive_key("drover user token", &self.secret))
    }

    fn issue_token(&self, uid: u32, seconds: u64) -> Result<Reply, Refusal> {
        let owner = self.identity.uid;
        if owner != 0 && uid != owner {
            let detail =
                format!("this cluster was started by uid {owner} and serves no other user");
            return Err(denied(detail));
        } else if !(1..=LONGEST_LIFE_SECONDS).contains(&seconds) {
            return Err(RefusalKind::InvalidRequest.because(format!(
                "a token's lifespan is from 1 to {LONGEST_LIFE_SECONDS} seconds, which is a year"
            )));
        }
        let claims = Claims {
            iat: self.now.seconds(),
            // Rounded up, so that it lasts as long as was asked.
            exp: self.now.plus_seconds(seconds).plus_millis(999).seconds(),
            uid,
            generation: self.store.token_generation(uid).map_err(unreadable)?,
        };
        Ok(Reply::Token(claims.sign(&self.token_key())))
    }

    fn bearer_of(&self, token: &str) -> Result<u32, Refusal> {
        let bad = |why| denied(format!("the token {why}; get another with `scontrol token`"));
        let claims = Claims::verify(token, &self.token_key())
            .ok_or_else(|| bad("is damaged, or is not this cluster's"))?;
        if claims.exp <= self.now.seconds() {
            Err(bad("has expired"))
        } else if claims.generation
            != self.store.token_generation(claims.uid).map_err(unreadable)?
        {
            Err(bad("has been revoked"))
        } else {
            Ok(claims.uid)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_changed_anywhere_or_under_another_key_is_worthless() {
        let key = |byte| hmac::Key::new(hmac::HMAC_SHA256, &[byte; 32]);
        let token = Claims { iat: 1, exp: 2, uid: 1000, generation: 3 }.sign(&key(1));
        assert_eq!(Claims::verify(&token, &key(1)).map(|claims| claims.uid), Some(1000));
        assert!(Claims::verify(&token, &key(2)).is_none());
        for place in 0..token.len() {
            let other = if &token[place..=place] == "A" { "B" } else { "A" };
            let changed = [&token[..place], other, &token[place + 1..]].concat();
            assert!(Claims::verify(&changed, &key(1)).is_none(), "{changed}");
            assert!(Claims::verify(&token[..place], &key(1)).is_none());
        }
    }
}
