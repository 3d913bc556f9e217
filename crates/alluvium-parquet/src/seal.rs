//! Checksums for what Parquet's own leave out: page headers, the page index and the footer.
//!
//! They lie between the page index and the footer. Readers find everything in a file by its offset,
//! so other engines never see them, and a file that they rewrite does not inherit them.
//!
//! | bytes | content, with numbers in little-endian order |
//! | --- | --- |
//! | any | for each column chunk: its number of pages in 4 bytes, then the parity of each page's header |
//! | 4 | the CRC-32 of the page index |
//! | 4 | the CRC-32 of the two rows above and the footer |
//! | 4 | the length of the first row |
//! | 4 | the length of the footer |
//! | 8 | [`MAGIC`], which ends in the version of this layout |

use bytes::{Buf, BufMut, Bytes};
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;

use crate::errors::damaged;
use crate::page::StoredPage;

const MAGIC: &[u8; 8] = b"ALLUVCK1";
/// The size of all rows but the first.
pub(crate) const FIXED_BYTES: usize = 24;

/// Gathers the checksums of a file that is being written.
#[derive(Default)]
pub(crate) struct SealWriter(Vec<u8>);

impl SealWriter {
    pub fn add_chunk(&mut self, pages: &[StoredPage]) {
        self.0.put_u32_le(pages.len() as u32);
        self.0.extend(pages.iter().map(StoredPage::header_parity));
    }

    /// The bytes that go between `page_index` and `footer`.
    pub fn finish(self, page_index: &[u8], footer: &[u8]) -> Bytes {
        let (length, mut seal) = (self.0.len(), self.0);
        seal.put_u32_le(crc32fast::hash(page_index));
        seal.put_u32_le(checksum(&seal, footer));
        seal.put_u32_le(length as u32);
        seal.put_u32_le(footer.len() as u32);
        seal.extend(MAGIC);
        seal.into()
    }
}

#[derive(Debug)]
pub(crate) struct Seal {
    page_index_checksum: u32,
    /// For each column chunk in the file's order, the parity of each page's header.
    parities: Vec<Bytes>,
}

impl Seal {
    /// The size of the seal that `bytes` end with, if they end with one for such a footer. A tool
    /// that replaces a footer in place leaves the old footer's seal before it.
    pub fn size(bytes: &[u8], footer_size: usize) -> Option<usize> {
        let mut lengths = bytes.strip_suffix(MAGIC)?.last_chunk::<8>()?.as_slice();
        let size = lengths.get_u32_le() as usize + FIXED_BYTES;
        (lengths.get_u32_le() as usize == footer_size).then_some(size)
    }

    /// Reads a seal of the length that [`Self::size`] gave, and checks `footer` against it.
    pub fn open(seal: &[u8], footer: &[u8]) -> Result<Self> {
        let (chunks, mut fixed) = seal.split_at(seal.len() - FIXED_BYTES);
        let page_index_checksum = fixed.get_u32_le();
        let covered = &seal[..seal.len() - fixed.len()];
        let failed = || damaged("the footer fails its checksum");
        if fixed.get_u32_le() != checksum(covered, footer) {
            return Err(failed());
        }
        // A copy, so that a cached footer does not hold on to all that was fetched with it.
        let (mut chunks, mut parities) = (Bytes::copy_from_slice(chunks), Vec::new());
        while let Ok(pages) = chunks.try_get_u32_le() {
            let pages = Some(pages as usize).filter(|pages| *pages <= chunks.len());
            parities.push(chunks.split_to(pages.ok_or_else(failed)?));
        }
        Ok(Self {
            page_index_checksum,
            parities,
        })
    }

    pub fn memory_size(&self) -> usize {
        let size = |chunk: &Bytes| size_of::<Bytes>() + chunk.len();
        self.parities.iter().map(size).sum()
    }

    pub fn check_page_index(&self, bytes: &[u8]) -> Result<()> {
        match crc32fast::hash(bytes) == self.page_index_checksum {
            true => Ok(()),
            false => Err(damaged("the page index fails its checksum")),
        }
    }

    /// Checks the headers of `pages`, which are whole pages of one chunk from the offset `start` on.
    pub fn check_headers(
        &self,
        file: &ParquetMetaData,
        start: u64,
        mut pages: Bytes,
    ) -> Result<()> {
        let parities = self.parities_from(file, start);
        let mut parities = parities
            .ok_or_else(|| damaged("a page is out of place"))?
            .iter();
        while !pages.is_empty() {
            if parities.next() != Some(&StoredPage::take(&mut pages)?.header_parity()) {
                return Err(damaged("the header of a page fails its checksum"));
            }
        }
        Ok(())
    }

    /// The parities of the page at the offset `start`, and of the later pages of its chunk.
    fn parities_from(&self, file: &ParquetMetaData, start: u64) -> Option<&[u8]> {
        let groups = file.row_groups();
        let group = groups.partition_point(|group| group.file_offset() <= Some(start as i64));
        let group = group.checked_sub(1)?;
        let chunks = groups[group].columns();
        let leaf = chunks.partition_point(|chunk| chunk.byte_range().0 <= start);
        let leaf = leaf.checked_sub(1)?;
        let parities = self.parities.get(group * chunks.len() + leaf)?;
        if chunks[leaf].byte_range().0 == start {
            return Some(parities);
        }
        // The index leaves out the dictionary, which comes first. So count from the end.
        let pages = file.offset_index()?.get(group)?.get(leaf)?.page_locations();
        let page = pages.binary_search_by_key(&(start as i64), |page| page.offset);
        parities.get(parities.len().checked_sub(pages.len() - page.ok()?)?..)
    }
}

fn checksum(seal: &[u8], footer: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(seal);
    hasher.update(footer);
    hasher.finalize()
}
