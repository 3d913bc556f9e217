//! The statements of a `-c`, a file or standard input.

use std::io::{self, BufRead};
use std::path::Path;

use alluvium_sql::{ScriptSplitter, ScriptStatement};
use encoding_rs::{Decoder, DecoderResult, UTF_8};

use crate::args::Source;
use crate::error::{Error, Result};

const STANDARD_INPUT: &str = "standard input";

pub struct Script {
    /// `None` for a `-c`.
    name: Option<String>,
    splitter: ScriptSplitter,
    /// Set while standard input has more to give.
    input: Option<TextDecoder>,
}

impl Script {
    pub fn open(source: &Source) -> Result<Self> {
        match source {
            Source::Text(text) => Ok(Self::whole(None, text)),
            Source::File(path) if path == Path::new("-") => Ok(Self::standard_input()),
            Source::File(path) => Ok(Self::whole(
                Some(path.display().to_string()),
                &read_text(path)?,
            )),
        }
    }

    /// Gives each statement as soon as its semicolon arrives.
    pub fn standard_input() -> Self {
        Self {
            name: Some(STANDARD_INPUT.to_owned()),
            splitter: ScriptSplitter::default(),
            input: Some(TextDecoder::new()),
        }
    }

    fn whole(name: Option<String>, text: &str) -> Self {
        let mut splitter = ScriptSplitter::default();
        splitter.push(text);
        splitter.finish();
        Self {
            name,
            splitter,
            input: None,
        }
    }

    pub fn next_statement(&mut self) -> Result<Option<ScriptStatement>> {
        loop {
            let statement = self.splitter.next_statement();
            let (None, Some(decoder)) = (&statement, &mut self.input) else {
                return Ok(statement);
            };
            let mut input = io::stdin().lock();
            let bytes = input
                .fill_buf()
                .map_err(|source| unreadable(STANDARD_INPUT, source))?;
            let length = bytes.len();
            self.splitter
                .push(&decoder.decode(bytes, length == 0, STANDARD_INPUT)?);
            input.consume(length);
            if length == 0 {
                self.input = None;
                self.splitter.finish();
            }
        }
    }

    pub fn place_of(&self, statement: &ScriptStatement) -> Option<String> {
        let name = self.name.as_ref()?;
        Some(format!("line {} of {name}", statement.line))
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    let bytes = std::fs::read(path).map_err(|source| unreadable(&name, source))?;
    TextDecoder::new().decode(&bytes, true, &name)
}

fn unreadable(name: &str, source: io::Error) -> Error {
    let name = name.to_owned();
    Error::Script { name, source }
}

/// UTF-8, or UTF-16 after a byte-order mark. Anything else is refused rather than guessed,
/// since a wrong guess would end up in the tables.
struct TextDecoder {
    decoder: Decoder,
    line: usize,
}

impl TextDecoder {
    fn new() -> Self {
        Self {
            decoder: UTF_8.new_decoder(),
            line: 1,
        }
    }

    fn decode(&mut self, bytes: &[u8], last: bool, name: &str) -> Result<String> {
        let capacity = self
            .decoder
            .max_utf8_buffer_length_without_replacement(bytes.len());
        let mut text = String::with_capacity(capacity.unwrap_or_default());
        let (result, _) = self
            .decoder
            .decode_to_string_without_replacement(bytes, &mut text, last);
        // UTF-16 without its mark reads as UTF-8 with a NUL in every other byte.
        let readable = text.split('\0').next().unwrap_or_default();
        self.line += readable.matches('\n').count();
        if result == DecoderResult::InputEmpty && readable.len() == text.len() {
            return Ok(text);
        }
        Err(Error::Encoding {
            name: name.to_owned(),
            line: self.line,
            encoding: self.decoder.encoding().name(),
        })
    }
}
