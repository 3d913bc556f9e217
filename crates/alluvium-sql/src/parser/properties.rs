//! Lists of properties and options.

use std::collections::HashSet;

use alluvium_error::Result;

use super::Parser;
use crate::lexer::Kind;
use crate::{Properties, errors};

impl Parser<'_> {
    pub(super) fn properties(&mut self) -> Result<Properties> {
        let mut seen = HashSet::new();
        self.parenthesized_list(|p| {
            let start = p.at;
            let key = p.property_key()?;
            if !seen.insert(key.clone()) {
                return p.fail_at(start, errors::repeated_key(key));
            }
            p.eat_any(&["=", "=>"]);
            Ok((key, p.property_value()?))
        })
    }

    pub(super) fn property_key(&mut self) -> Result<String> {
        // A single token, because the value may follow without `=`.
        if self.peek().is_string() {
            return Ok(self.advance().value());
        }
        Ok(self.dotted_names()?.join("."))
    }

    pub(super) fn property_value(&mut self) -> Result<String> {
        let token = self.peek();
        match token.kind {
            Kind::String | Kind::RawString => self.string(),
            _ if token.is_any(&["TRUE", "FALSE"]) => Ok(self.advance().text.to_ascii_lowercase()),
            Kind::Number | Kind::Word | Kind::QuotedName => Ok(self.advance().value()),
            _ if self.sees_negative_number() => {
                self.advance();
                Ok(format!("-{}", self.advance().text))
            }
            _ => self.expected("the property's value"),
        }
    }
}
