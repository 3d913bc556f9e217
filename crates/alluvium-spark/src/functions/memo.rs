//! Patterns, paths and zones, read once however many rows name them.

use datafusion::error::Result;

/// Remembers what was made of the text in the row before, which is nearly always the same.
pub(super) struct Memo<'a, T> {
    last: Option<(&'a str, T)>,
    make: fn(&str) -> Result<T>,
}

impl<'a, T> Memo<'a, T> {
    pub fn new(make: fn(&str) -> Result<T>) -> Self {
        Self { last: None, make }
    }

    pub fn get(&mut self, text: &'a str) -> Result<&T> {
        let entry = match self.last.take() {
            Some(last) if last.0 == text => last,
            _ => (text, (self.make)(text)?),
        };
        Ok(&self.last.insert(entry).1)
    }
}
