//! Which rows of a file are read, as sets of positions and as the decoder's selections.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::error::ArrowError;
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use roaring::RoaringTreemap;

/// Rows of one data file, by their physical positions in it.
#[derive(Debug, Clone)]
pub enum Rows {
    Only(RoaringTreemap),
    Except(RoaringTreemap),
}

impl Rows {
    pub(super) fn last_position(&self) -> Option<u64> {
        let (Self::Only(positions) | Self::Except(positions)) = self;
        positions.max()
    }

    /// One bit for each position in `range`; `None` if all are set.
    fn mask(&self, range: Range<u64>) -> Option<BooleanBuffer> {
        let (Self::Only(positions) | Self::Except(positions)) = self;
        let wanted = matches!(self, Self::Only(_));
        let mut positions = positions.iter();
        positions.advance_to(range.start);
        let mut positions = positions
            .take_while(|position| *position < range.end)
            .peekable();
        if !wanted && positions.peek().is_none() {
            return None;
        }
        let len = (range.end - range.start) as usize;
        let mut mask = BooleanBufferBuilder::new(len);
        mask.append_n(len, !wanted);
        positions.for_each(|position| mask.set_bit((position - range.start) as usize, wanted));
        Some(mask.finish())
    }
}

/// The rows to read from one row group.
#[derive(Debug)]
pub(super) struct GroupRows {
    /// The position in the file of the group's first row.
    pub first_position: u64,
    pub decoded: RowSelection,
    /// Which of the decoded rows are wanted; `None` if all are.
    pub wanted: Option<BooleanBuffer>,
}

impl GroupRows {
    /// The `rows` among the `positions` of a row group that lie in the selected `pages`.
    pub fn new(
        positions: Range<u64>,
        pages: Option<RowSelection>,
        rows: &Rows,
    ) -> Result<Self, ArrowError> {
        let len = (positions.end - positions.start) as usize;
        let mut group = Self {
            first_position: positions.start,
            decoded: pages.unwrap_or_else(|| vec![RowSelector::select(len)].into()),
            wanted: None,
        };
        let Some(mut wanted) = rows.mask(positions) else {
            return Ok(group);
        };
        if group.decoded.row_count() < len {
            let in_pages = BooleanArray::from(to_mask(&group.decoded));
            let filtered = arrow::compute::filter(&BooleanArray::from(wanted), &in_pages)?;
            wanted = filtered.as_boolean().values().clone();
        }
        // Dropping a few rows after decoding costs less than stepping over each of them.
        if wanted.count_set_bits() > wanted.len() / 2 {
            group.wanted = Some(wanted);
        } else {
            group.decoded = narrow(&group.decoded, wanted);
        }
        Ok(group)
    }

    /// Keeps only the first `limit` wanted rows.
    pub fn truncate(&mut self, limit: usize) {
        let len = match &self.wanted {
            Some(wanted) => wanted.set_indices().nth(limit).unwrap_or(wanted.len()),
            None => limit.min(self.decoded.row_count()),
        };
        let rest = self.decoded.row_count() - len;
        let first = vec![RowSelector::select(len), RowSelector::skip(rest)];
        self.decoded = self.decoded.and_then(&first.into());
        self.wanted = self.wanted.take().map(|wanted| wanted.slice(0, len));
    }
}

/// The rows of `selection` that `mask`, with one bit for each of them, keeps.
pub(super) fn narrow(selection: &RowSelection, mask: BooleanBuffer) -> RowSelection {
    let kept = RowSelection::from_boolean_buffer(mask);
    match selection.skipped_row_count() {
        0 => kept,
        _ => selection.and_then(&kept),
    }
}

/// The positions in the file of a selection's rows, in order.
pub(super) fn positions(selection: &RowSelection, first_position: u64) -> Positions {
    let (mut ranges, mut start) = (VecDeque::new(), first_position as i64);
    for selector in selection.iter() {
        let end = start + selector.row_count as i64;
        ranges.extend((!selector.skip).then_some(start..end));
        start = end;
    }
    Positions(ranges)
}

pub(super) struct Positions(VecDeque<Range<i64>>);

impl Positions {
    /// Fewer than `count` only at the end.
    pub fn take(&mut self, count: usize) -> Vec<i64> {
        let mut taken = Vec::with_capacity(count);
        while let Some(range) = self.0.front_mut() {
            let end = range.end.min(range.start + (count - taken.len()) as i64);
            taken.extend(std::mem::replace(&mut range.start, end)..end);
            if taken.len() == count {
                break;
            }
            self.0.pop_front();
        }
        taken
    }
}

fn to_mask(selection: &RowSelection) -> BooleanBuffer {
    let mut mask = BooleanBufferBuilder::new(0);
    for selector in selection.iter() {
        mask.append_n(selector.row_count, !selector.skip);
    }
    mask.finish()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn wanted_positions(group: &GroupRows) -> Vec<u64> {
        let decoded =
            positions(&group.decoded, group.first_position).take(group.decoded.row_count());
        let decoded = decoded.into_iter().enumerate();
        decoded
            .filter(|(index, _)| {
                group
                    .wanted
                    .as_ref()
                    .is_none_or(|wanted| wanted.value(*index))
            })
            .map(|(_, position)| position as u64)
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_group_holds_the_rows_that_are_in_its_pages(
            listed in proptest::collection::btree_set(0_u64..80, 0..70),
            only: bool,
            pages in proptest::collection::vec(any::<bool>(), 5),
            limit in 0_usize..60,
        ) {
            let set = listed.iter().copied().collect();
            let rows = if only { Rows::Only(set) } else { Rows::Except(set) };
            let selection = pages.iter().map(|kept| RowSelector { row_count: 10, skip: !kept });
            let mut group = GroupRows::new(20..70, Some(selection.collect()), &rows).unwrap();
            let mut expected: Vec<u64> = (20..70)
                .filter(|row| pages[(row - 20) as usize / 10] && listed.contains(row) == only)
                .collect();
            prop_assert_eq!(&wanted_positions(&group), &expected);
            group.truncate(limit);
            expected.truncate(limit);
            prop_assert_eq!(wanted_positions(&group), expected);
        }
    }
}
