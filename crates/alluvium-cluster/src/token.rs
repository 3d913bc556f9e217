//! The secret that admits a client to a server, or a coordinator to a worker.

use std::fmt;

use alluvium_error::{Result, bail};
use subtle::ConstantTimeEq;

#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Refuses text that is empty, or that an HTTP header could not carry unchanged.
    pub fn new(text: impl Into<String>) -> Result<Self> {
        let text = text.into();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            bail!(
                INVALID_TOKEN,
                "A token is one or more ASCII letters, digits and symbols"
            );
        }
        Ok(Self(text))
    }

    /// Compares in constant time, so that timing does not reveal how much of `given` is right.
    pub fn matches(&self, given: &str) -> bool {
        self.0.as_bytes().ct_eq(given.as_bytes()).into()
    }

    /// The token in clear text. `Debug` hides it.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Token").finish_non_exhaustive()
    }
}
