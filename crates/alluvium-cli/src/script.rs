//! The statements of a `-c`, a file or standard input.

use std::io::{self, BufRead};
use std::path::Path;

use alluvium_error::{Error, bail, err};
use alluvium_sql::{ScriptSplitter, ScriptStatement};
use datafusion::error::Result;
use encoding_rs::{Decoder, DecoderResult, UTF_8};

use crate::args::Source;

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
            Source::Text(text) => Self::whole(None, text),
            Source::File(path) if path == Path::new("-") => Ok(Self::standard_input()),
            Source::File(path) => Self::whole(Some(path.display().to_string()), &read_text(path)?),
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

    fn whole(name: Option<String>, text: &str) -> Result<Self> {
        let shown = name.as_deref().unwrap_or("the text of -c");
        Ok(Self {
            splitter: ScriptSplitter::of(text).map_err(|source| refused(shown, source))?,
            name,
            input: None,
        })
    }

    pub fn next_statement(&mut self) -> Result<Option<ScriptStatement>> {
        while let Some(decoder) = &mut self.input {
            // A notebook is read to its end first, as any of its cells may refuse it.
            if !self.splitter.is_notebook()
                && let Some(statement) = self.splitter.next_statement()
            {
                return Ok(Some(statement));
            }
            let mut input = io::stdin().lock();
            let bytes = input
                .fill_buf()
                .map_err(|source| unreadable(STANDARD_INPUT, source))?;
            let (length, is_last) = (bytes.len(), bytes.is_empty());
            let text = decoder.decode(bytes, is_last, STANDARD_INPUT)?;
            input.consume(length);
            let split = match self.splitter.push(&text) {
                Ok(()) if is_last => self.splitter.finish(),
                pushed => pushed,
            };
            split.map_err(|source| refused(STANDARD_INPUT, source))?;
            if is_last {
                self.input = None;
            }
        }
        Ok(self.splitter.next_statement())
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
    err!(SCRIPT_NOT_READABLE, "Cannot read {name}: {source}")
}

fn refused(name: &str, error: Error) -> Error {
    let line = error.place().map_or(1, |place| place.line);
    Error::new(
        error.class(),
        format!(
            "{} (line {line}, column 1)\nThe notebook is {name}.",
            error.message()
        ),
    )
}

/// UTF-8, or UTF-16 after a byte-order mark. Anything else is refused rather than guessed,
/// since a wrong guess would end up in the tables.
struct TextDecoder {
    decoder: Decoder,
    /// The place of the next character, both from 1.
    line: usize,
    column: usize,
}

impl TextDecoder {
    fn new() -> Self {
        Self {
            decoder: UTF_8.new_decoder(),
            line: 1,
            column: 1,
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
        for c in text.chars() {
            (self.line, self.column) = match c {
                '\n' => (self.line + 1, 1),
                _ => (self.line, self.column + 1),
            };
        }
        if result == DecoderResult::InputEmpty {
            return Ok(text);
        }
        bail!(
            SCRIPT_ENCODING,
            "Line {} of {name} is not {} text at column {}: save the script as UTF-8",
            self.line,
            self.decoder.encoding().name(),
            self.column
        )
    }
}
