//! Fetches what a scan will need of one remote file, in as few round trips as possible.
//!
//! | file | round trips |
//! | --- | --- |
//! | small | one, for all of it |
//! | any other | one for the footer, unless it is cached; one for the page index and the columns |
//!
//! The ordinary read takes up to four in a row, to skip as many bytes as it can. It still fetches
//! whatever is too large to be held here.

use std::ops::Range;
use std::sync::Arc;

use alluvium_log::FileLocation;
use datafusion::error::Result;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use parquet::file::metadata::ParquetMetaData;

use super::budget::Room;
use super::{AtHand, DataFile, OpenFile, ReadRequest, Source, row_groups_in};
use crate::errors;
use crate::scan::file::ScanFile;
use crate::scan::skipping;

/// About what one connection carries in the time of a round trip.
pub(super) const MOST_BYTES: u64 = 4 << 20;
/// Ranges that are no further apart than this are fetched as one.
const WIDEST_GAP: u64 = 256 << 10;
const REQUESTS_PER_FILE: usize = 8;

/// `room` is for the whole file, or for [`MOST_BYTES`] if that is less.
pub(super) async fn prefetch(
    request: Arc<ReadRequest>,
    file: ScanFile,
    bytes: Range<u64>,
    room: Room,
) -> Result<AtHand> {
    let data = open(&request, &file, bytes, room);
    let (data, rows) = futures::try_join!(data, file.rows(&request.location))?;
    let rows = Some(rows);
    Ok(AtHand { data, rows })
}

async fn open(
    request: &Arc<ReadRequest>,
    file: &ScanFile,
    bytes: Range<u64>,
    room: Room,
) -> Result<Option<DataFile>> {
    let location = request.location.resolve(&file.add.path)?;
    let (size, url) = (file.add.size.unsigned_abs(), location.url.clone());
    let failed = |error| errors::reading(&url, error);
    if size <= FileLocation::SMALL_BYTES {
        let copy = location.copy_to_memory(size).await.map_err(failed)?;
        let mut data = request.open(copy, file).await?;
        data.hold(Vec::new(), room);
        return Ok(Some(data));
    }

    let data = request.open(location.clone(), file).await?;
    let open = OpenFile::new(Arc::clone(request), file, url.clone(), Some(data))?;
    let Some(mut data) = open.data else {
        return Ok(None);
    };
    let (filters, others) = (&open.filter_sources, &open.other_sources);
    let (condition, _) = request.current_filters()?;
    let all = 0..data.footer().num_row_groups();
    let matching = skipping::matching_row_groups(&condition, filters, data.footer(), all);
    let groups = row_groups_in(&data, bytes)
        .into_iter()
        .map(|(index, _)| index);
    let groups = Vec::from_iter(groups.filter(|index| matching.value(*index)));
    let ranges = [[&filters[..], &others[..]], [&filters[..], &[]]]
        .into_iter()
        .map(|sources| joined(chunks(data.footer(), &groups, sources)))
        .find(|ranges| length(ranges) <= MOST_BYTES.min(size))
        .unwrap_or_default();
    room.shrink_to(length(&ranges) as usize + data.footer().memory_size());

    let filters_pages = (0..filters.len()).any(|slot| condition.uses(slot))
        && (groups.iter()).any(|index| skipping::has_page_index(data.footer(), *index));
    let page_index = async {
        match filters_pages {
            true => data.load_page_index().await,
            false => Ok(()),
        }
    };
    let fetch = |range: Range<u64>| {
        let start = range.start;
        (location.store.get_range(&location.path, range)).map_ok(move |bytes| (start, bytes))
    };
    let parts = stream::iter(ranges).map(fetch).buffered(REQUESTS_PER_FILE);
    let ((), parts) = futures::try_join!(page_index, parts.try_collect().map_err(failed))?;
    data.hold(parts, room);
    Ok(Some(data))
}

/// Where the columns of `sources` lie in the row groups `groups`.
fn chunks(footer: &ParquetMetaData, groups: &[usize], sources: [&[Source]; 2]) -> Vec<Range<u64>> {
    let mut leaves = Vec::new();
    for source in sources.into_iter().flatten() {
        source.collect_leaves(&mut leaves);
    }
    let mut chunks = Vec::new();
    for group in groups {
        for leaf in &leaves {
            let (start, length) = footer.row_group(*group).column(*leaf).byte_range();
            chunks.push(start..start.saturating_add(length));
        }
    }
    chunks
}

fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let is_near = next.start <= last.end.saturating_add(WIDEST_GAP);
        if is_near {
            last.end = last.end.max(next.end);
        }
        is_near
    });
    ranges
}

fn length(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_neighbouring_ranges_are_joined() {
        let far = 31 + WIDEST_GAP;
        let ranges = vec![far..far + 1, 20..30, 0..10, 22..25];
        assert_eq!(joined(ranges), [0..30, far..far + 1]);
    }
}
