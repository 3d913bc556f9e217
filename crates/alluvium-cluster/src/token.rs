//! The secret that admits a client to a server, or a coordinator to a worker.

use std::fmt;

use alluvium_error::{Result, bail};
use subtle::ConstantTimeEq;

#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Refuses a text that a header could not carry as it is.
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

    /// Takes the same time however much of `given` is right.
    pub fn matches(&self, given: &str) -> bool {
        self.0.as_bytes().ct_eq(given.as_bytes()).into()
    }

    /// The secret itself, for those who are to have it.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Token").finish_non_exhaustive()
    }
}
