//! A data page of a column that is not nested, split into its levels and its values.

use bytes::{Buf, Bytes};
use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::errors::Result;

use super::hybrid::Hybrid;
use super::levels::Levels;
use super::{damaged, too_short};

/// What is left of the page.
pub(super) struct DataPage {
    pub rows: usize,
    /// Absent if there is no null.
    pub levels: Option<Levels>,
    pub values: Values,
}

pub(super) enum Values {
    Plain(Bytes),
    Indices(Hybrid),
}

impl DataPage {
    pub fn empty() -> Self {
        Self {
            rows: 0,
            levels: None,
            values: Values::Plain(Bytes::new()),
        }
    }

    pub fn new(page: &Page, is_optional: bool) -> Result<Self> {
        let (rows, mut bytes) = (page.num_values() as usize, page.buffer().clone());
        if rows == 0 {
            return Ok(Self::empty());
        }
        let levels = match *page {
            Page::DataPageV2 {
                rep_levels_byte_len,
                def_levels_byte_len,
                ..
            } => {
                split_off(&mut bytes, rep_levels_byte_len as usize)?;
                split_off(&mut bytes, def_levels_byte_len as usize)?
            }
            _ if !is_optional => Bytes::new(),
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                ..
            } => {
                let length = bytes.try_get_u32_le().map_err(|_| too_short())?;
                split_off(&mut bytes, length as usize)?
            }
            _ => return Err(damaged(UNLISTED)),
        };
        let levels = is_optional.then(|| Levels::new(levels, rows));
        let values = match page.encoding() {
            Encoding::PLAIN => Values::Plain(bytes),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                // A page of nulls may lack even the width.
                let bits = bytes.try_get_u8().unwrap_or(0);
                Values::Indices(Hybrid::new(bytes, bits)?)
            }
            _ => return Err(damaged(UNLISTED)),
        };
        Ok(Self {
            rows,
            levels: levels.transpose()?.flatten(),
            values,
        })
    }
}

const UNLISTED: &str = "a page has an encoding that the footer does not list";

pub(super) fn split_off(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    match length <= bytes.len() {
        true => Ok(bytes.split_to(length)),
        false => Err(too_short()),
    }
}
