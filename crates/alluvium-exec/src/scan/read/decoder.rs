//! Fetches and decodes some columns of a row group: numbers ourselves, the rest by the `parquet` crate.

use std::ops::Range;
use std::sync::Arc;

use alluvium_error::Error;
use alluvium_parquet::NumberDecoder;
use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::future::try_join_all;
use itertools::Itertools;
use parquet::arrow::arrow_reader::RowSelection;

use super::batches::{Batches, Wanted};
use super::data_file::DataFile;
use crate::scan::text::TextDecoder;

/// A lookup takes at most one row in this many.
const LOOKUP_SHARE: usize = 1024;
const LOOKUP_TASKS: usize = 4;

/// Its batches have the columns in no particular order.
pub(super) type Decoder = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;

/// Fetches the `leaves` of a row group, and returns a decoder of `selection`, which is not empty.
pub(super) async fn open(
    file: &DataFile,
    text: &TextDecoder,
    row_group: usize,
    leaves: Vec<usize>,
    selection: RowSelection,
    batch_size: usize,
) -> Result<Decoder, Error> {
    let leaves: Vec<_> = leaves.into_iter().sorted().dedup().collect();
    let part = Part {
        file,
        text,
        row_group,
        selection,
        batch_size,
    };
    match leaves.iter().any(|leaf| part.is_number(*leaf)) {
        true if part.needs_all_pages(&leaves) => part.decode_whole_chunks(leaves).await,
        _ if part.is_lookup() => part.look_up(leaves).await,
        _ => Ok(Box::new(part.reader(leaves, Vec::new()).await?)),
    }
}

#[derive(Clone)]
struct Part<'a> {
    file: &'a DataFile,
    text: &'a TextDecoder,
    row_group: usize,
    selection: RowSelection,
    batch_size: usize,
}

impl Part<'_> {
    /// The top-level column that `leaf` belongs to.
    fn field(&self, leaf: usize) -> &FieldRef {
        let stored = self.file.decoding().parquet_schema();
        &self.file.schema().fields()[stored.get_column_root_idx(leaf)]
    }

    fn is_number(&self, leaf: usize) -> bool {
        let chunk = self.file.footer().row_group(self.row_group).column(leaf);
        NumberDecoder::supports(chunk, self.field(leaf).data_type())
    }

    fn needs_all_pages(&self, leaves: &[usize]) -> bool {
        let index = self.file.footer().offset_index();
        let index = index.and_then(|index| index.get(self.row_group));
        let mut chunks = leaves.iter().filter_map(|leaf| index?.get(*leaf));
        chunks.all(|chunk| {
            let pages = chunk.page_locations();
            self.selection.scan_ranges(pages).len() == pages.len()
        })
    }

    /// Whether a few rows are wanted, from a disk, where more requests cost nothing.
    fn is_lookup(&self) -> bool {
        let most = self.file.row_group_rows(self.row_group) / LOOKUP_SHARE;
        self.selection.row_count() <= most.min(self.batch_size)
            && self.file.url().scheme() == "file"
    }

    /// Each column needs a page and a dictionary decompressed, and such a query tends to leave the
    /// other cores idle. So the columns are decoded side by side. One after another, a lookup in
    /// TPC-H's `lineitem` takes 1.4 times as long on two cores.
    async fn look_up(self, leaves: Vec<usize>) -> Result<Decoder, Error> {
        let stored = self.file.decoding().parquet_schema();
        let task_of = |leaf: &usize| stored.get_column_root_idx(*leaf) % LOOKUP_TASKS;
        let shares = leaves.into_iter().into_group_map_by(task_of).into_values();
        let decode = async |leaves| {
            let mut reader = self.clone().reader(leaves, Vec::new()).await?;
            let batch = SpawnedTask::spawn(async move { reader.next() })
                .join()
                .await;
            batch.map_err(|error| self.file.error(error))
        };
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for batch in try_join_all(shares.map(decode)).await? {
            let batch = batch.ok_or_else(|| self.file.error("a column has no rows"))?;
            let (schema, arrays, _) = batch.map_err(|error| self.file.error(error))?.into_parts();
            fields.extend(schema.fields().iter().cloned());
            columns.extend(arrays);
        }
        let rows = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns);
        Ok(Box::new(std::iter::once(rows)))
    }

    async fn decode_whole_chunks(self, leaves: Vec<usize>) -> Result<Decoder, Error> {
        let (file, batch_size) = (self.file, self.batch_size);
        let group = file.footer().row_group(self.row_group);
        let ranges = leaves.iter().map(|leaf| group.column(*leaf).byte_range());
        let ranges = ranges
            .map(|(start, length)| start..start + length)
            .collect_vec();
        let chunks = file.fetch(&ranges).await?;

        let (mut numbers, mut fields) = (NumberDecoder::new(&self.selection), Vec::new());
        let (mut other_leaves, mut fetched) = (Vec::new(), Vec::new());
        for (leaf, range, bytes) in itertools::izip!(leaves, ranges, chunks) {
            if self.is_number(leaf) {
                let field = self.field(leaf);
                let added = numbers.add(group.column(leaf), field.data_type(), bytes);
                added.map_err(|error| file.error(error))?;
                fields.push(Arc::clone(field));
            } else {
                other_leaves.push(leaf);
                fetched.push((range, bytes));
            }
        }
        let others = match other_leaves.is_empty() {
            true => None,
            false => Some(self.reader(other_leaves, fetched).await?),
        };
        let other_schema = others.as_ref().map(Batches::schema);
        fields.extend(
            other_schema
                .iter()
                .flat_map(|schema| schema.fields())
                .cloned(),
        );
        let mut both = Both {
            numbers,
            others,
            schema: Arc::new(Schema::new(fields)),
            batch_size,
        };
        Ok(Box::new(std::iter::from_fn(move || {
            both.next().transpose()
        })))
    }

    async fn reader(
        self,
        leaves: Vec<usize>,
        fetched: Vec<(Range<u64>, Bytes)>,
    ) -> Result<Batches, Error> {
        let is_partial = self.selection.row_count() < self.file.row_group_rows(self.row_group);
        let wanted = Wanted {
            row_group: self.row_group,
            leaves,
            selection: is_partial.then_some(self.selection),
            batch_size: self.batch_size,
        };
        Batches::open(self.file, wanted, fetched, self.text).await
    }
}

struct Both {
    numbers: NumberDecoder,
    others: Option<Batches>,
    schema: SchemaRef,
    batch_size: usize,
}

impl Both {
    fn next(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        let (count, others) = match self.others.as_mut().map(Iterator::next) {
            None => (self.batch_size, Vec::new()),
            Some(None) => return Ok(None),
            Some(Some(batch)) => {
                let (_, columns, count) = batch?.into_parts();
                (count, columns)
            }
        };
        let mut columns = self.numbers.take(count)?;
        columns.extend(others);
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        Ok(Some(batch).filter(|batch| batch.num_rows() > 0))
    }
}
