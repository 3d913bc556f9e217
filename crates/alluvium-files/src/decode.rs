//! From a stored file to text: decompressed, and decoded to UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use bytes::{Buf, Bytes};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::{GetResult, GetResultPayload};
use tokio::runtime::Handle;

const CHUNK_BYTES: u64 = 1 << 20;
/// Western European words have fewer letters outside ASCII in a row.
const FOREIGN_RUN: usize = 5;
/// The first bytes of files that are given for text by mistake.
const NOT_TEXT: [(&[u8], &str); 6] = [
    (b"PAR1\x15", "a Parquet file"),
    (
        b"PK\x03\x04",
        "a ZIP archive or a spreadsheet; unpack it, or save it as text",
    ),
    (
        b"\xd0\xcf\x11\xe0\xa1\xb1",
        "a spreadsheet; save it as text",
    ),
    (
        b"BZh91AY&",
        "compressed with bzip2; only gzip and zstd are read",
    ),
    (
        b"\xfd7zXZ\0",
        "compressed with xz; only gzip and zstd are read",
    ),
    (b"\xff\xfe\0\0", "in UTF-32; save it as UTF-8"),
];

#[derive(Debug)]
pub(crate) enum Failure {
    Io(io::Error),
    /// The text so far has been appended.
    Encoding(&'static str),
}

/// It blocks, so it belongs on a thread that may.
pub(crate) struct TextReader {
    bytes: Box<dyn Read + Send>,
    chunk: Vec<u8>,
    named: Option<&'static Encoding>,
    decoder: Option<Decoder>,
    /// Whether nothing so far tells UTF-8 from Windows-1252.
    is_undecided: bool,
    pub fell_back: bool,
}

impl TextReader {
    pub fn new(file: GetResult, named: Option<&'static Encoding>) -> io::Result<Self> {
        let stored: Box<dyn Read + Send> = match file.payload {
            GetResultPayload::File(file, _) => Box::new(file),
            GetResultPayload::Stream(chunks) => Box::new(Download {
                chunks,
                rest: Bytes::new(),
                runtime: Handle::current(),
            }),
        };
        Self::of_bytes(stored, named)
    }

    pub fn of_bytes(
        mut stored: Box<dyn Read + Send>,
        named: Option<&'static Encoding>,
    ) -> io::Result<Self> {
        let mut magic = Vec::new();
        stored.by_ref().take(8).read_to_end(&mut magic)?;
        let mut stored = BufReader::new(Read::chain(Cursor::new(magic), stored));
        let bytes: Box<dyn Read + Send> = match stored.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(stored)?),
            start => match NOT_TEXT.iter().find(|(magic, _)| start.starts_with(magic)) {
                Some((_, what)) => return Err(io::Error::other(format!("it is {what}"))),
                None => Box::new(stored),
            },
        };
        Ok(Self {
            bytes,
            chunk: Vec::new(),
            named,
            decoder: None,
            is_undecided: named.is_none(),
            fell_back: false,
        })
    }

    /// Appends the next part of the file, and tells whether there is more.
    pub fn read(&mut self, text: &mut String) -> Result<bool, Failure> {
        self.chunk.clear();
        self.bytes
            .by_ref()
            .take(CHUNK_BYTES)
            .read_to_end(&mut self.chunk)
            .map_err(Failure::Io)?;
        let (chunk, start) = (self.chunk.as_slice(), text.len());
        let is_last = chunk.len() < CHUNK_BYTES as usize;
        // A byte-order mark overrules the decoder's own encoding.
        let decoder = self
            .decoder
            .get_or_insert_with(|| self.named.unwrap_or_else(|| unmarked(chunk)).new_decoder());
        let mut is_valid = decode(decoder, chunk, text, is_last);
        if !is_valid && self.is_undecided && decoder.encoding() == UTF_8 && is_western(chunk) {
            text.truncate(start);
            *decoder = WINDOWS_1252.new_decoder_without_bom_handling();
            (is_valid, self.fell_back) = (decode(decoder, chunk, text, is_last), true);
        }
        if !is_valid || (self.fell_back && !is_western(chunk)) {
            return Err(Failure::Encoding(decoder.encoding().name()));
        }
        self.is_undecided = self.is_undecided && chunk.is_ascii();
        Ok(!is_last)
    }
}

fn decode(decoder: &mut Decoder, bytes: &[u8], text: &mut String, is_last: bool) -> bool {
    // Room for the worst case would be thrice what nearly every file needs.
    let mut rest = bytes;
    loop {
        text.reserve(rest.len() + 16);
        match decoder.decode_to_string_without_replacement(rest, text, is_last) {
            (DecoderResult::OutputFull, read) => rest = &rest[read..],
            (result, _) => return result == DecoderResult::InputEmpty,
        }
    }
}

fn unmarked(start: &[u8]) -> &'static Encoding {
    match start {
        [1..=255, 0, _, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, ..] => UTF_16BE,
        _ => UTF_8,
    }
}

/// Whether `bytes` hold neither a UTF-8 character outside ASCII nor words of another script.
fn is_western(bytes: &[u8]) -> bool {
    bytes.utf8_chunks().all(|part| part.valid().is_ascii())
        && bytes.split(u8::is_ascii).all(|run| run.len() < FOREIGN_RUN)
}

struct Download {
    chunks: BoxStream<'static, object_store::Result<Bytes>>,
    rest: Bytes,
    runtime: Handle,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            match self.runtime.block_on(self.chunks.next()) {
                Some(chunk) => self.rest = chunk?,
                None => return Ok(0),
            }
        }
        (&mut self.rest).reader().read(buffer)
    }
}
