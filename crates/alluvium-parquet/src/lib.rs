//! Arrow batches to Parquet data files: parallel encoding, copying of encoded column chunks, and
//! Delta statistics. Also a quick way back for columns of numbers, the [`NumberDecoder`].
//!
//! This crate is internal to Alluvium and has no stable API. Use `alluvium`.
//!
//! A [`FileFormat`] says what a file holds, and a [`FileWriter`] streams one file to an object
//! store. A [`Copier`] lets the writer take column chunks from a [`SourceFile`] as they are.
//!
//! Every page that is written has a checksum. Readers start from a [`Footer`], which also checks
//! the rest of a file that was written here.

mod bound;
mod copy;
mod decode;
mod encode;
mod errors;
mod footer;
mod format;
mod page;
mod seal;
mod slips;
mod source;
mod statistics;
mod thrift;
mod upload;
mod writer;

pub use copy::{Copier, Reuse};
pub use decode::NumberDecoder;
pub use encode::{PAGE_ROWS, RowGroupEncoder, batch_size};
pub use errors::WAY_OUT_OF_DAMAGE;
pub use footer::Footer;
pub use format::FileFormat;
pub use source::SourceFile;
pub use statistics::footer_statistics;
pub use writer::{FileWriter, WrittenFile};

#[cfg(test)]
mod tests;
