//! Plain and dictionary encoding of string views.

use std::collections::HashMap;

use ahash::RandomState;
use arrow::array::{Array, AsArray};

use super::Values;
use crate::bound::Bounds;

/// A view holds a string of up to this many bytes itself.
const INLINE_BYTES: u32 = 12;

#[derive(Default)]
pub(super) struct Strings {
    /// Short strings by their view, which is cheaper to hash and compare than their bytes.
    short_ids: HashMap<u128, u16, RandomState>,
    long_ids: HashMap<Box<str>, u16, RandomState>,
    entries: Vec<Box<str>>,
    encoded: Vec<u8>,
}

impl Strings {
    #[cold]
    fn add(&mut self, view: u128, text: &str) -> u16 {
        let id = self.entries.len() as u16;
        if is_inline(view) {
            self.short_ids.insert(view, id);
        } else {
            self.long_ids.insert(text.into(), id);
        }
        self.entries.push(text.into());
        write(text, &mut self.encoded);
        id
    }
}

impl Values for Strings {
    fn write_plain(&mut self, array: &dyn Array, out: &mut Vec<u8>) -> Option<Bounds> {
        let array = array.as_string_view();
        let first = (prefix(*array.views().first()?), array.value(0));
        let (mut min, mut max) = (first, first);
        for (row, view) in array.views().iter().enumerate() {
            // The prefix settles most comparisons without a look at the text.
            let value = (prefix(*view), array.value(row));
            write(value.1, out);
            if value < min {
                min = value;
            } else if value > max {
                max = value;
            }
        }
        Some(Bounds::Text(min.1.to_owned(), max.1.to_owned()))
    }

    fn intern(&mut self, array: &dyn Array, ids: &mut Vec<u16>) {
        let array = array.as_string_view();
        ids.extend(array.views().iter().enumerate().map(|(row, &view)| {
            let known = match is_inline(view) {
                true => self.short_ids.get(&view),
                false => self.long_ids.get(array.value(row)),
            };
            match known {
                Some(id) => *id,
                None => self.add(view, array.value(row)),
            }
        }));
    }

    fn dictionary(&self) -> (usize, &[u8]) {
        (self.entries.len(), &self.encoded)
    }

    fn entry_bounds(&self, used: &[bool]) -> Option<Bounds> {
        let entries = self.entries.iter().zip(used);
        let texts = entries.filter_map(|(text, used)| used.then_some(text.as_ref()));
        let (min, max) = (texts.clone().min()?, texts.max()?);
        Some(Bounds::Text(min.to_owned(), max.to_owned()))
    }

    fn stop_interning(&mut self) {
        *self = Self {
            encoded: std::mem::take(&mut self.encoded),
            ..Self::default()
        };
    }

    fn memory_size(&self) -> usize {
        let texts = if self.entries.is_empty() {
            0
        } else {
            2 * self.encoded.len()
        };
        self.encoded.capacity() + texts + 64 * self.entries.len()
    }
}

fn is_inline(view: u128) -> bool {
    view as u32 <= INLINE_BYTES
}

/// The first four bytes, padded with zeros, as a number that sorts as they do.
fn prefix(view: u128) -> u32 {
    ((view >> 32) as u32).swap_bytes()
}

#[inline]
fn write(text: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(&(text.len() as u32).to_le_bytes());
    out.extend_from_slice(text.as_bytes());
}
