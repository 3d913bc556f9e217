//! The stored pages of a column chunk, and their checksums.
//!
//! A page is a header in Thrift's compact protocol, and then a body. The header's field 4 is the
//! CRC-32 of the body as it is stored (`PageHeader` in parquet.thrift). The `parquet` crate checks
//! that field when it decodes a page, but never writes it, and keeps its header type private.

use bytes::Bytes;
use parquet::errors::Result;

use crate::errors::damaged;
use crate::thrift::{I32, NEXT_ID, STOP, next_field, signed, skip_value, write_signed};

/// The fields of a header that matter here.
const PAGE_TYPE: i64 = 1;
const BODY_SIZE: i64 = 3;
const CHECKSUM: i64 = 4;

const DATA_PAGE: i64 = 0;
const DICTIONARY_PAGE: i64 = 2;
const DATA_PAGE_V2: i64 = 3;

pub(crate) struct StoredPage {
    pub header: Bytes,
    pub body: Bytes,
    page_type: i64,
    checksum: Option<u32>,
    /// Where in the header the checksum belongs.
    checksum_place: usize,
}

impl StoredPage {
    /// Splits the first page off `pages`.
    pub fn take(pages: &mut Bytes) -> Result<Self> {
        Self::parse(pages).ok_or_else(|| damaged("the header of a page is damaged"))
    }

    fn parse(pages: &mut Bytes) -> Option<Self> {
        let (mut page_type, mut body, mut checksum) = (None, None, None);
        let (mut rest, mut id) = (pages.as_ref(), 0);
        loop {
            match (next_field(&mut rest, &mut id)?, id) {
                (STOP, _) => break,
                (I32, PAGE_TYPE) => page_type = Some(signed(&mut rest)?),
                (I32, BODY_SIZE) => body = Some((signed(&mut rest)?, pages.len() - rest.len())),
                (I32, CHECKSUM) => checksum = Some(signed(&mut rest)? as u32),
                (other, _) => skip_value(&mut rest, other)?,
            }
        }
        let (body_size, checksum_place) = body?;
        let body_size = usize::try_from(body_size).ok()?;
        let header_size = (body_size <= rest.len()).then_some(pages.len() - rest.len())?;
        Some(Self {
            page_type: page_type?,
            header: pages.split_to(header_size),
            body: pages.split_to(body_size),
            checksum,
            checksum_place,
        })
    }

    pub fn size(&self) -> usize {
        self.header.len() + self.body.len()
    }

    pub fn is_data(&self) -> bool {
        matches!(self.page_type, DATA_PAGE | DATA_PAGE_V2)
    }

    pub fn is_dictionary(&self) -> bool {
        self.page_type == DICTIONARY_PAGE
    }

    /// A byte that changes whenever one byte of the header does. The checksum covers only the body.
    pub fn header_parity(&self) -> u8 {
        self.header.iter().fold(0, |parity, byte| parity ^ byte)
    }

    /// Checks the page's checksum, or gives it one. The body is not copied.
    pub fn with_checksum(mut self) -> Result<Self> {
        let checksum = crc32fast::hash(&self.body);
        match self.checksum.replace(checksum) {
            Some(recorded) if recorded == checksum => return Ok(self),
            Some(_) => return Err(damaged("a page fails its checksum")),
            None => {}
        }
        let (before, after) = self.header.split_at(self.checksum_place);
        let mut header = [before, &[NEXT_ID | I32]].concat();
        write_signed(checksum as i32, &mut header);
        let next_field = header.len();
        header.extend(after);
        // That field's id now counts from 4 instead of from 3.
        if header[next_field] >= NEXT_ID {
            header[next_field] -= NEXT_ID;
        }
        self.header = header.into();
        Ok(self)
    }
}
