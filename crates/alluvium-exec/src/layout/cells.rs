//! Divides the space of ranks into cells that hold equally many rows.

use super::ranks::{MAX_KEYS, Point};

/// A split moves by up to this share of its smaller side to keep equal values together.
const SLACK: usize = 4;
/// The rows of a cell are ordered down to this many runs.
const RUNS_PER_CELL: usize = 512;

#[derive(Debug)]
pub(super) enum Cells {
    Cell(u32),
    /// Rows below `rank` go left, and of those equal to it a `share` in 65536.
    Split {
        key: usize,
        rank: u16,
        share: u16,
        sides: Box<[Cells; 2]>,
    },
}

impl Cells {
    /// Each of the `files` gets `per_file` cells with consecutive numbers, which form one box.
    pub fn new(sample: &mut [Point], files: u32, per_file: u32) -> Self {
        Self::divide(sample, 0, files * per_file, per_file)
    }

    fn divide(sample: &mut [Point], first: u32, cells: u32, per_file: u32) -> Self {
        if cells <= 1 || sample.is_empty() {
            return Self::Cell(first);
        }
        let left_cells = if cells > per_file {
            cells / per_file / 2 * per_file
        } else {
            cells / 2
        };
        let key = widest(sample.iter());
        sample.sort_unstable_by_key(|point| point[key]);
        let even = sample.len() * left_cells as usize / cells as usize;
        let rank = sample[even][key];
        let start = sample.partition_point(|point| point[key] < rank);
        let end = sample.partition_point(|point| point[key] <= rank);
        let slack = even.min(sample.len() - even) / SLACK;
        let (cut, rank, share) = if even - start <= slack.min(end - even) {
            (start, rank, 0)
        } else if end - even <= slack && rank < u16::MAX {
            (end, rank + 1, 0)
        } else {
            // The sort may have left equal values in the order of another key.
            sample[start..end].sort_unstable_by_key(|point| scatter(pack(*point)));
            (even, rank, (((even - start) << 16) / (end - start)) as u16)
        };
        let (left, right) = sample.split_at_mut(cut);
        let sides = [
            Self::divide(left, first, left_cells, per_file),
            Self::divide(right, first + left_cells, cells - left_cells, per_file),
        ];
        Self::Split {
            key,
            rank,
            share,
            sides: Box::new(sides),
        }
    }

    /// `serial` differs from row to row, and spreads a value that is too common for one cell.
    pub fn find(&self, point: Point, mut serial: u64) -> u32 {
        let mut node = self;
        loop {
            match node {
                Self::Cell(cell) => return *cell,
                Self::Split {
                    key,
                    rank,
                    share,
                    sides,
                } => {
                    serial = scatter(serial);
                    node = &sides
                        [usize::from((point[*key], (serial >> 48) as u16) >= (*rank, *share))];
                }
            }
        }
    }
}

/// The rows in an order that keeps near points together. Equal ones keep their order.
pub(super) fn order(points: impl Iterator<Item = Point>) -> Vec<u32> {
    fn halve(rows: &mut [(Point, u32)], run: usize) {
        if rows.len() <= run {
            return rows.sort_unstable_by_key(|(_, row)| *row);
        }
        let (key, middle) = (widest(rows.iter().map(|(point, _)| point)), rows.len() / 2);
        rows.select_nth_unstable_by_key(middle, |(point, row)| {
            u64::from(point[key]) << 32 | u64::from(*row)
        });
        let (left, right) = rows.split_at_mut(middle);
        halve(left, run);
        halve(right, run);
    }
    let mut rows: Vec<_> = points.zip(0..).collect();
    let run = rows.len().div_ceil(RUNS_PER_CELL);
    halve(&mut rows, run);
    rows.into_iter().map(|(_, row)| row).collect()
}

/// The key along which the points are spread widest; the first of equals.
fn widest<'a>(points: impl Iterator<Item = &'a Point>) -> usize {
    let (mut low, mut high) = ([u16::MAX; MAX_KEYS], [0; MAX_KEYS]);
    for point in points {
        for key in 0..MAX_KEYS {
            (low[key], high[key]) = (low[key].min(point[key]), high[key].max(point[key]));
        }
    }
    (0..MAX_KEYS)
        .rev()
        .max_by_key(|key| high[*key].saturating_sub(low[*key]))
        .unwrap_or(0)
}

pub(super) fn pack(point: Point) -> u64 {
    point
        .iter()
        .fold(0, |packed, rank| packed << 16 | u64::from(*rank))
}

pub(super) fn unpack(packed: u64) -> Point {
    std::array::from_fn(|key| (packed >> (16 * (MAX_KEYS - 1 - key))) as u16)
}

fn scatter(value: u64) -> u64 {
    let mixed = value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// The points of each cell.
    fn dealt(points: &[Point], files: u32) -> Vec<Vec<Point>> {
        let cells = Cells::new(&mut points.to_vec(), files, 1);
        let mut dealt = vec![Vec::new(); files as usize];
        for (point, serial) in points.iter().zip(0..) {
            dealt[cells.find(*point, serial) as usize].push(*point);
        }
        dealt
    }

    #[test]
    fn a_square_becomes_a_grid() {
        let points = (0..64)
            .cartesian_product(0..64)
            .map(|(x, y)| [x * 1024, y * 1024, 0, 0])
            .collect_vec();
        for cell in dealt(&points, 16) {
            let values = |key: usize| cell.iter().map(|point| point[key]).unique().count();
            assert_eq!((cell.len(), values(0), values(1)), (256, 16, 16));
        }
    }

    #[test]
    fn equal_values_stay_together_unless_they_overfill_a_cell() {
        let uneven = (0..1000)
            .map(|row| [u16::from(row >= 470) * 2, 0, 0, 0])
            .collect_vec();
        assert!(dealt(&uneven, 2).iter().all(|cell| cell.iter().all_equal()));
        for cell in dealt(&[[7, 7, 0, 0]; 7000], 7) {
            assert!((850..1150).contains(&cell.len()), "{}", cell.len());
        }
    }

    #[test]
    fn ordering_keeps_every_row_once() {
        for rows in [0, 1, 2, 5000] {
            let points = (0..rows).map(|row| unpack(scatter(row)));
            assert!(order(points).into_iter().sorted().eq(0..rows as u32));
        }
    }
}
