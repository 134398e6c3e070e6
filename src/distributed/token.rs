//! The secret that a coordinator and its workers share.

use std::fmt;

use datafusion::error::Result;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use subtle::ConstantTimeEq;

use crate::error::bail;

/// The value of the `authorization` header of each request to a worker.
#[derive(Clone)]
pub(super) struct Token(HeaderValue);

impl Token {
    pub(super) fn try_new(token: &str) -> Result<Self> {
        let is_plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let Some(mut header) =
            HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| is_plain)
        else {
            bail!(
                InvalidInput,
                "workers need a token of letters, digits or punctuation, with no spaces; give them \
                 and their coordinators the same secret, as in WEIR_WORKER_TOKEN"
            );
        };
        header.set_sensitive(true);
        Ok(Self(header))
    }

    pub(super) fn add_to(&self, headers: &mut HeaderMap) {
        headers.insert(AUTHORIZATION, self.0.clone());
    }

    pub(super) fn is_in(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        given.ct_eq(self.0.as_bytes()).into()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(…)")
    }
}
