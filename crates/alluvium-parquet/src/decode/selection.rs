//! A row group's selected rows, a batch at a time.

use std::collections::VecDeque;
use std::ops::Range;

use parquet::arrow::arrow_reader::RowSelection;

/// Rows of a row group, in ascending order.
#[derive(Clone)]
pub(super) enum Rows<'a> {
    Range(Range<usize>),
    List(&'a [usize]),
}

impl Rows<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Range(rows) => rows.len(),
            Self::List(rows) => rows.len(),
        }
    }

    /// The first and the last.
    pub fn bounds(&self) -> Option<(usize, usize)> {
        match self {
            Self::Range(rows) => rows.clone().next().zip(rows.clone().next_back()),
            Self::List(rows) => rows.first().copied().zip(rows.last().copied()),
        }
    }

    pub fn take_before(&mut self, end: usize) -> Self {
        match self {
            Self::Range(rows) => {
                let middle = end.clamp(rows.start, rows.end);
                Self::Range(std::mem::replace(&mut rows.start, middle)..middle)
            }
            Self::List(rows) => {
                let (before, after) = rows.split_at(rows.partition_point(|row| *row < end));
                *rows = after;
                Self::List(before)
            }
        }
    }
}

pub(super) struct Selection {
    ranges: VecDeque<Range<usize>>,
    list: Vec<usize>,
}

impl Selection {
    pub fn new(selection: &RowSelection) -> Self {
        let (mut ranges, mut start) = (VecDeque::new(), 0);
        for selector in selection.iter() {
            if !selector.skip {
                ranges.push_back(start..start + selector.row_count);
            }
            start += selector.row_count;
        }
        let list = Vec::new();
        Self { ranges, list }
    }

    /// Fewer than `count` only at the end.
    pub fn take(&mut self, count: usize) -> Rows<'_> {
        let is_last = self.ranges.len() == 1;
        if let Some(range) = self.ranges.front_mut()
            && (is_last || range.len() >= count)
        {
            let end = range.end.min(range.start + count);
            return Rows::Range(std::mem::replace(&mut range.start, end)..end);
        }
        self.list.clear();
        while let Some(range) = self.ranges.front_mut() {
            self.list.extend(range.take(count - self.list.len()));
            if self.list.len() == count {
                break;
            }
            self.ranges.pop_front();
        }
        Rows::List(&self.list)
    }
}
