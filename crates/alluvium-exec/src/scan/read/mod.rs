//! Reads one file of a table: what statistics cannot rule out, less its deleted rows.
//!
//! DataFusion's Parquet opener is not used. It skips row groups whose NaN rows match, loses the
//! type of an error raised by a pushed filter, and drops a pushed filter that no longer fits
//! once columns are mapped.

mod ahead;
mod batches;
mod budget;
pub(crate) mod calendar;
mod conversion;
mod cursor;
mod data_file;
mod decoder;
mod decoding;
mod filter;
mod prefetch;
mod request;
mod row_group;
mod rows;
mod source;

use std::ops::Range;
use std::sync::Arc;

pub(super) use ahead::{ReadAhead, SharedReadAhead};
use alluvium_error::bail;
use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
pub(super) use data_file::DataFile;
use datafusion::error::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
pub(super) use request::{Query, ReadRequest};
use row_group::RowGroupReader;
use rows::GroupRows;
pub use rows::Rows;
use source::{Resolver, is_stored};
pub(super) use source::{Source, StoredField};
use url::Url;

use super::file::ScanFile;
use super::inputs::Input;
use super::skipping::{self, Bounds, Condition};
use crate::errors;
use crate::scan::text::TextDecoder;
use crate::streams::rows_per_batch;

/// A file whose inputs have been located.
struct OpenFile {
    request: Arc<ReadRequest>,
    url: Url,
    text: TextDecoder,
    /// Absent if the log alone answers the request.
    data: Option<DataFile>,
    filter_sources: Arc<[Source]>,
    other_sources: Arc<[Source]>,
}

/// A row group to read, and the positions of its rows.
type RowGroup = (usize, Range<u64>);

/// What the reader of a file need not load itself.
#[derive(Default)]
pub(super) struct AtHand {
    pub data: Option<DataFile>,
    /// These take the place of the file's live rows.
    pub rows: Option<Rows>,
}

/// Streams the requested rows of `file` in their order, in batches that are not empty.
///
/// Readers that divide the file's `bytes` between them read each row once.
pub(super) async fn read_file(
    request: Arc<ReadRequest>,
    file: &ScanFile,
    bytes: Range<u64>,
    AtHand { data, rows }: AtHand,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let location = request.location.resolve(&file.add.path)?;
    let url = location.url.clone();
    let is_first_part = bytes.start == 0;
    let (condition, _) = request.current_filters()?;
    if !may_match(&request, file, &url, &condition)? {
        request
            .metrics
            .files_skipped_late
            .add(usize::from(is_first_part));
        return Ok(stream::empty().boxed());
    }
    let mut inputs = request.filter_inputs.iter().chain(&request.other_inputs);
    let known_rows = file.num_records.filter(|_| !inputs.any(is_stored));
    let open = async {
        if known_rows.is_some() || data.is_some() {
            return Ok(data);
        }
        Ok(Some(request.open(location, file).await?))
    };
    let rows = async {
        match rows {
            Some(rows) => Ok(rows),
            None => file.rows(&request.location).await,
        }
    };
    let (data, rows) = futures::try_join!(open, rows)?;

    let footer_rows = data
        .as_ref()
        .map(|data| data.footer().file_metadata().num_rows() as u64);
    if let (Some(found), Some(logged)) = (footer_rows, file.num_records)
        && found != logged
    {
        let cause = format!("it has {found} rows, but the log says {logged}");
        return Err(errors::reading(&url, cause).into());
    }
    let row_count = footer_rows.or(known_rows).unwrap_or(0);
    if let Some(position) = rows
        .last_position()
        .filter(|position| *position >= row_count)
    {
        let (url, rows) = (Box::new(url), row_count);
        bail!(
            DELTA_DELETION_VECTOR_INVALID_ROW_INDEX,
            "The data file {url} has {rows} rows, but its deletion vector or a change refers to \
             the row at position {position}"
        );
    }
    let mut open = OpenFile::new(request, file, url, data)?;
    let groups = match open.data {
        Some(_) => open.choose_row_groups(bytes, &condition, &rows).await?,
        None if is_first_part => vec![(0, 0..row_count)],
        None => Vec::new(),
    };
    Ok(Arc::new(open).stream(groups, rows))
}

/// The fewest rows that a batch from `file` will have, as its footer tells.
pub(super) async fn smallest_batch(request: Arc<ReadRequest>, file: &ScanFile) -> Result<usize> {
    let location = request.location.resolve(&file.add.path)?;
    let (url, footers) = (location.url.clone(), Arc::clone(&request.footers));
    let data = DataFile::open(location, &file.add, footers, Default::default()).await?;
    let groups = 0..data.footer().num_row_groups();
    let open = OpenFile::new(request, file, url, Some(data))?;
    Ok(groups
        .map(|group| open.batch_size(group))
        .fold(usize::MAX, usize::min))
}

/// Tests the file's statistics in the log again, since the filters know more than at planning.
fn may_match(
    request: &ReadRequest,
    file: &ScanFile,
    url: &Url,
    condition: &Condition,
) -> Result<bool> {
    if matches!(condition, Condition::Always) {
        return Ok(true);
    }
    let (table, inputs) = (&request.table, &request.filter_inputs);
    let mut bounds = skipping::log_bounds(&file.batch(), table, inputs, condition);
    for (input, bounds) in inputs.iter().zip(&mut bounds) {
        if input.column.is_constant_per_file() {
            *bounds = Some(Bounds::constant(
                file.constant(input.column, table, request.time_zone, url)?
                    .to_array()?,
            ));
        }
    }
    Ok(condition.test(&bounds, &BooleanBuffer::new_set(1)).value(0))
}

impl OpenFile {
    fn new(
        request: Arc<ReadRequest>,
        file: &ScanFile,
        url: Url,
        data: Option<DataFile>,
    ) -> Result<Self> {
        let text = TextDecoder {
            url: url.clone(),
            replacements: request.replacements.clone(),
        };
        let resolver = Resolver {
            table: &request.table,
            file,
            time_zone: request.time_zone,
            url: &url,
            text: &text,
            data: data.as_ref(),
        };
        let resolve = |inputs: &[Input]| -> Result<Arc<[Source]>> {
            inputs.iter().map(|input| resolver.resolve(input)).collect()
        };
        let (filter_sources, other_sources) = (
            resolve(&request.filter_inputs)?,
            resolve(&request.other_inputs)?,
        );
        Ok(Self {
            request,
            url,
            text,
            data,
            filter_sources,
            other_sources,
        })
    }

    /// The rows of a batch from this row group: fewer than were asked for, if they are wide.
    fn batch_size(&self, row_group: usize) -> usize {
        let Some(data) = &self.data else {
            return self.request.batch_size;
        };
        let (group, mut leaves) = (data.footer().row_group(row_group), Vec::new());
        let sources = self.filter_sources.iter().chain(self.other_sources.iter());
        sources.for_each(|source| source.collect_leaves(&mut leaves));
        let chunk_bytes = |leaf: usize| {
            let chunk = group.column(leaf);
            chunk
                .uncompressed_size()
                .max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0))
        };
        let bytes = leaves
            .into_iter()
            .map(chunk_bytes)
            .fold(0, i64::saturating_add);
        let row_bytes = usize::try_from(bytes / group.num_rows().max(1)).unwrap_or(0);
        rows_per_batch(row_bytes).min(self.request.batch_size)
    }

    fn has_other_stored_columns(&self) -> bool {
        self.request.other_inputs.iter().any(is_stored)
    }

    /// The row groups in `bytes` that may match. Loads the page index if they can use it.
    async fn choose_row_groups(
        &mut self,
        bytes: Range<u64>,
        condition: &Condition,
        rows: &Rows,
    ) -> Result<Vec<RowGroup>> {
        let Some(data) = &mut self.data else {
            return Ok(Vec::new());
        };
        let mut groups = row_groups_in(data, bytes);
        let (before, all) = (groups.len(), 0..data.footer().num_row_groups());
        let matching =
            skipping::matching_row_groups(condition, &self.filter_sources, data.footer(), all);
        groups.retain(|(index, _)| matching.value(*index));
        self.request
            .metrics
            .row_groups_skipped
            .add(before - groups.len());

        let filters_pages = (0..self.filter_sources.len()).any(|slot| condition.uses(slot));
        let selects_pages =
            filters_pages || matches!(rows, Rows::Only(_)) || self.request.row_limit.is_some();
        if selects_pages
            && groups
                .iter()
                .any(|(index, _)| skipping::has_page_index(data.footer(), *index))
        {
            data.load_page_index().await?;
        }
        Ok(groups)
    }

    fn stream(
        self: Arc<Self>,
        groups: Vec<RowGroup>,
        rows: Rows,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let rows = Arc::new(rows);
        let open = move |group| {
            let (file, rows) = (Arc::clone(&self), Arc::clone(&rows));
            async move { file.open_row_group(group, &rows).await }
        };
        let batches = |reader: Option<RowGroupReader>| {
            stream::try_unfold(reader, |mut reader| async move {
                // Batches without rows never reach the stream that would yield for them.
                tokio::task::coop::consume_budget().await;
                let batch = reader
                    .as_mut()
                    .map(RowGroupReader::next)
                    .transpose()?
                    .flatten();
                Ok(batch.map(|batch| (batch, reader)))
            })
        };
        let batches = stream::iter(groups)
            .then(open)
            .map_ok(batches)
            .try_flatten();
        batches
            .try_filter(|batch| std::future::ready(batch.num_rows() > 0))
            .boxed()
    }

    async fn open_row_group(
        self: &Arc<Self>,
        (index, positions): RowGroup,
        rows: &Rows,
    ) -> Result<Option<RowGroupReader>> {
        let metrics = &self.request.metrics;
        let (condition, filter) = self.request.current_filters()?;
        let mut pages = None;
        if let Some(data) = &self.data {
            let sources = &self.filter_sources;
            if !skipping::matching_row_groups(&condition, sources, data.footer(), index..index + 1)
                .value(0)
                || !skipping::passes_bloom_filters(&condition, sources, data, index).await?
            {
                metrics.row_groups_skipped.add(1);
                return Ok(None);
            }
            metrics.row_groups_kept.add(1);
            pages = skipping::matching_pages(&condition, sources, data.footer(), index);
            metrics
                .page_rows_skipped
                .add(pages.as_ref().map_or(0, |pages| pages.skipped_row_count()));
        }
        let mut rows = GroupRows::new(positions, pages, rows)?;
        if let Some(limit) = self.request.row_limit {
            rows.truncate(limit);
        }
        if !rows.decoded.selects_any() {
            return Ok(None);
        }
        RowGroupReader::open(self, index, rows, filter).await
    }
}

/// The row groups whose middle lies in `bytes`.
fn row_groups_in(data: &DataFile, bytes: Range<u64>) -> Vec<RowGroup> {
    let (mut position, mut offset, mut groups) = (0, 0_u64, Vec::new());
    for (index, group) in data.footer().row_groups().iter().enumerate() {
        let sizes = group
            .columns()
            .iter()
            .map(|chunk| chunk.compressed_size() as u64);
        let size = sizes.fold(0, u64::saturating_add);
        let middle = offset.saturating_add(size / 2);
        let end = position + group.num_rows() as u64;
        if bytes.contains(&middle) {
            groups.push((index, position..end));
        }
        (position, offset) = (end, offset.saturating_add(size));
    }
    groups
}
