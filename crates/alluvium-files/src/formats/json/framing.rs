//! Where the records of a JSON file are: one on each line, or anywhere, or in an array.

use std::ops::Range;

use alluvium_spark::text::{Json, Wanted};
use datafusion::error::Result;
use memchr::memrchr;

use crate::ReadOptions;
use crate::blocks::Framing;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// A faulty record spoils no other.
    Lines,
    Document,
}

/// Whether the blocks so far end inside an array of records.
pub(super) struct JsonFraming {
    in_array: bool,
}

impl Framing for JsonFraming {
    type Layout = Layout;

    fn open(start: &str, _: bool, _: &str, options: &ReadOptions) -> Result<(Self, Layout, usize)> {
        let is_record = |line: &str| {
            matches!(
                Json::parse_whole(line, options.json.syntax, &Wanted::All),
                Ok(Json::Object(_))
            )
        };
        let mut lines = start.lines().filter(|line| !line.trim().is_empty());
        // A faulty first line is still a line if the next one is a record that nothing indents.
        let has_lines = lines.next().is_some_and(|first| {
            is_record(first)
                || (!first.trim_start().starts_with('[')
                    && lines
                        .next()
                        .is_some_and(|line| line.starts_with('{') && is_record(line)))
        });
        let is_array = start.trim_start().starts_with('[');
        let is_document = options
            .multi_line
            .map_or(!has_lines, |multi_line| multi_line || is_array);
        Ok((
            Self { in_array: false },
            if is_document {
                Layout::Document
            } else {
                Layout::Lines
            },
            0,
        ))
    }

    fn whole_records(
        &mut self,
        layout: &Layout,
        text: &str,
        more: bool,
    ) -> Result<usize, &'static str> {
        if *layout == Layout::Lines {
            return Ok(if more {
                memrchr(b'\n', text.as_bytes()).map_or(0, |end| end + 1)
            } else {
                text.len()
            });
        }
        let (mut whole, mut at, mut in_array) = (0, 0, self.in_array);
        while let Some(start) = next_record(text, at) {
            in_array = brackets_after(in_array, &text[at..start]);
            at = match record_end(text, start) {
                Some(end) => end,
                None if more => return Ok(whole),
                // Parsing it tells the fault.
                None => {
                    self.in_array = false;
                    return Ok(text.len());
                }
            };
            (whole, self.in_array) = (at, in_array);
        }
        match (more, brackets_after(in_array, &text[at..])) {
            (true, _) => Ok(whole),
            (false, true) => Err("the file ends before its array is closed"),
            (false, false) => {
                self.in_array = false;
                Ok(text.len())
            }
        }
    }
}

impl Layout {
    pub fn records(self, text: &str) -> Vec<Range<usize>> {
        let (mut records, mut at) = (Vec::new(), 0);
        if self == Self::Lines {
            for line in text.split_inclusive('\n') {
                records.extend((!line.trim().is_empty()).then_some(at..at + line.len()));
                at += line.len();
            }
            return records;
        }
        while let Some(start) = next_record(text, at) {
            at = record_end(text, start).unwrap_or(text.len());
            records.push(start..at);
        }
        records
    }
}

fn next_record(text: &str, at: usize) -> Option<usize> {
    text[at..]
        .find(|c: char| !c.is_whitespace() && !"[],".contains(c))
        .map(|distance| at + distance)
}

fn brackets_after(in_array: bool, between: &str) -> bool {
    between
        .rfind(['[', ']'])
        .map_or(in_array, |last| between.as_bytes()[last] == b'[')
}

/// What is no object ends at the next comma, bracket or line break, and fails to be a record later.
fn record_end(text: &str, start: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut depth, mut at) = (0_usize, start);
    loop {
        match *bytes.get(at)? {
            b',' | b']' | b'\n' if depth == 0 => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            quote @ (b'"' | b'\'') => loop {
                at += 1 + memchr::memchr2(quote, b'\\', bytes.get(at + 1..)?)?;
                if bytes[at] == quote {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
    }
}
