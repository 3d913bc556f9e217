//! Divides the space of ranks into cells that hold equally many rows: a k-d tree.
//!
//! A file cut from a Hilbert or Z curve ends at an arbitrary point of it, so its minima and maxima
//! span much that it does not hold. The cells of a tree are boxes themselves.

use std::cmp::{Ordering, Reverse};

use alluvium_parquet::PAGE_ROWS;
use itertools::Itertools;

use super::MAX_KEYS;
use super::ranks::Point;

/// Cells may differ from their mean size by this share, if that keeps equal values together.
const SLACK: f64 = 0.25;
/// The rows of a cell are ordered down to this many runs.
const RUNS_PER_CELL: usize = 128;

/// The keys in the order in which a split compares them.
type Priority = [usize; MAX_KEYS];

#[derive(Debug)]
pub(super) enum Cells {
    Cell(u32),
    Split(Box<(Border, [Cells; 2])>),
}

#[derive(Debug)]
pub(super) struct Border {
    priority: Priority,
    /// Rows below these ranks, which are in the order of `priority`, go left.
    ranks: Point,
    /// Of the rows that equal them, so many in 65536 go left too.
    share: u16,
}

impl Cells {
    /// Each of the `files` gets `per_file` cells with consecutive numbers, which form one box.
    pub fn new(sample: &mut [Point], files: u32, per_file: u32) -> Self {
        let mean_rows = sample.len() as f64 / f64::from(files * per_file);
        let sorted = |key: usize| {
            sample
                .iter()
                .map(|point| point[key])
                .sorted_unstable()
                .collect()
        };
        let plan = Plan {
            per_file,
            mean_rows,
            ranks: std::array::from_fn(sorted),
        };
        plan.divide(sample, 0, files * per_file, 0)
    }

    /// `serial` differs from row to row, and spreads a point that is too common for one cell.
    pub fn find(&self, point: Point, mut serial: u64) -> u32 {
        let mut node = self;
        loop {
            let (border, sides) = match node {
                Self::Cell(cell) => return *cell,
                Self::Split(split) => &**split,
            };
            let ranks = border.priority.iter().map(|key| &point[*key]);
            let is_right = match ranks.cmp(&border.ranks) {
                Ordering::Equal => {
                    serial = scatter(serial);
                    (serial >> 48) as u16 >= border.share
                }
                unequal => unequal.is_gt(),
            };
            node = &sides[usize::from(is_right)];
        }
    }
}

struct Plan {
    per_file: u32,
    /// The sampled rows for each cell.
    mean_rows: f64,
    /// For each key, the ranks of the whole sample in order.
    ranks: [Vec<u16>; MAX_KEYS],
}

impl Plan {
    /// The sampled rows within a key's range: the lookups that a file with this range must serve.
    fn rows_between(&self, key: usize, low: u16, high: u16) -> usize {
        let ranks = &self.ranks[key];
        ranks.partition_point(|rank| *rank <= high) - ranks.partition_point(|rank| *rank < low)
    }

    fn divide(&self, sample: &mut [Point], first: u32, cells: u32, turn: usize) -> Cells {
        if cells <= 1 || sample.is_empty() {
            return Cells::Cell(first);
        }
        let priority = priority(sample.iter(), turn, |key, low, high| {
            self.rows_between(key, low, high)
        });
        sample.sort_by_cached_key(|point| pack(priority.map(|key| point[key])));
        let (border, rows, left_cells) = self.border(sample, priority, cells);
        let (left, right) = sample.split_at_mut(rows);
        let sides = [
            self.divide(left, first, left_cells, next_turn(turn, 0)),
            self.divide(
                right,
                first + left_cells,
                cells - left_cells,
                next_turn(turn, 1),
            ),
        ];
        Cells::Split(Box::new((border, sides)))
    }

    /// Where to split a sorted sample, and the rows and cells to the left of that.
    ///
    /// A border between two values of the first key is best, even if it is far from the middle.
    /// Failing that, the next key divides the middle value's rows, and at last chance does.
    fn border(&self, sorted: &[Point], priority: Priority, cells: u32) -> (Border, usize, u32) {
        let step = if cells > self.per_file {
            self.per_file
        } else {
            1
        };
        let (steps, half) = (cells / step, cells / step / 2 * step);
        let middle = sorted.len() * half as usize / cells as usize;
        let cells_for = |rows: usize| {
            let left = (rows as f64 / sorted.len() as f64 * f64::from(steps)).round() as u32;
            left.clamp(1, steps - 1) * step
        };
        let fits = |rows: usize, cells: u32| {
            (rows as f64 / f64::from(cells) / self.mean_rows - 1.0).abs() <= SLACK
        };
        let (mut start, mut end) = (0, 0);
        for keys in 1..=MAX_KEYS {
            let ranks = |point: &Point| -> Point {
                std::array::from_fn(|place| {
                    if place < keys {
                        point[priority[place]]
                    } else {
                        0
                    }
                })
            };
            let common = ranks(&sorted[middle]);
            start = sorted.partition_point(|point| ranks(point) < common);
            end = sorted.partition_point(|point| ranks(point) <= common);
            let nearest_first = if middle - start <= end - middle {
                [start, end]
            } else {
                [end, start]
            };
            for rows in nearest_first {
                let left = cells_for(rows);
                if fits(rows, left) && fits(sorted.len() - rows, cells - left) {
                    return (
                        Border {
                            priority,
                            ranks: ranks(&sorted[rows]),
                            share: 0,
                        },
                        rows,
                        left,
                    );
                }
            }
        }
        let ranks = priority.map(|key| sorted[middle][key]);
        let share = (((middle - start) << 16) / (end - start)) as u16;
        (
            Border {
                priority,
                ranks,
                share,
            },
            middle,
            half,
        )
    }
}

/// The rows in an order that keeps near points together, and makes each page a box.
pub(super) fn order(points: impl Iterator<Item = Point>) -> Vec<u32> {
    fn halve(rows: &mut [(Point, u32)], run: usize, turn: usize) {
        if rows.len() <= run {
            return rows.sort_unstable_by_key(|(_, row)| *row);
        }
        let points = rows.iter().map(|(point, _)| point);
        let [first, second, ..] = priority(points, turn, |_, low, high| usize::from(high - low));
        let middle = match rows.len().div_ceil(PAGE_ROWS) {
            1 => rows.len() / 2,
            pages => pages / 2 * PAGE_ROWS,
        };
        rows.select_nth_unstable_by_key(middle, |(point, row)| {
            u64::from(point[first]) << 48 | u64::from(point[second]) << 32 | u64::from(*row)
        });
        let (left, right) = rows.split_at_mut(middle);
        halve(left, run, next_turn(turn, 0));
        halve(right, run, next_turn(turn, 1));
    }
    let mut rows: Vec<_> = points.zip(0..).collect();
    let run = rows.len().div_ceil(RUNS_PER_CELL);
    halve(&mut rows, run, 0);
    rows.into_iter().map(|(_, row)| row).collect()
}

/// The keys by how widely the points are spread along them.
///
/// Those that are nearly widest take turns, or the first would always be divided more finely.
fn priority<'a>(
    points: impl Iterator<Item = &'a Point>,
    turn: usize,
    width: impl Fn(usize, u16, u16) -> usize,
) -> Priority {
    let (mut low, mut high) = ([u16::MAX; MAX_KEYS], [0; MAX_KEYS]);
    for point in points {
        for key in 0..MAX_KEYS {
            (low[key], high[key]) = (low[key].min(point[key]), high[key].max(point[key]));
        }
    }
    let spreads: [usize; MAX_KEYS] = std::array::from_fn(|key| match low[key] < high[key] {
        true => width(key, low[key], high[key]),
        false => 0,
    });
    let spread = |key: &usize| spreads[*key];
    let mut keys: Priority = std::array::from_fn(|key| key);
    keys.sort_by_key(|key| Reverse(spread(key)));
    let widest = spread(&keys[0]);
    let rivals = keys.partition_point(|key| spread(key) >= widest - widest / 8);
    keys[..rivals].sort_unstable();
    keys[..rivals].rotate_left(turn % rivals);
    keys
}

fn next_turn(turn: usize, side: usize) -> usize {
    turn.wrapping_mul(2) + side
}

pub(super) fn pack(point: Point) -> u128 {
    point
        .iter()
        .fold(0, |packed, rank| packed << 16 | u128::from(*rank))
}

pub(super) fn unpack(packed: u128) -> Point {
    std::array::from_fn(|key| (packed >> (16 * (MAX_KEYS - 1 - key))) as u16)
}

fn scatter(value: u64) -> u64 {
    let mixed = value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::{ProptestConfig, any, prop_assert, prop_assert_eq, proptest};
    use proptest::test_runner::RngSeed;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn point(ranks: &[u16]) -> Point {
        std::array::from_fn(|key| ranks.get(key).copied().unwrap_or(0))
    }

    fn uniform(rows: usize) -> Vec<Point> {
        let mut random = StdRng::seed_from_u64(1);
        (0..rows)
            .map(|_| point(&[random.random(), random.random()]))
            .collect()
    }

    /// The points of each file.
    fn dealt(points: &[Point], files: u32, per_file: u32) -> Vec<Vec<Point>> {
        let cells = Cells::new(&mut points.to_vec(), files, per_file);
        let mut dealt = vec![Vec::new(); files as usize];
        for (point, serial) in points.iter().zip(0..) {
            dealt[(cells.find(*point, serial) / per_file) as usize].push(*point);
        }
        dealt
    }

    fn bounds(points: &[Point], key: usize) -> (u16, u16) {
        points
            .iter()
            .map(|point| point[key])
            .minmax()
            .into_option()
            .unwrap()
    }

    /// How many of the boxes a lookup of a random rank of this key finds.
    fn hits(boxes: &[impl AsRef<[Point]>], key: usize) -> f64 {
        let widths = boxes.iter().map(|points| bounds(points.as_ref(), key));
        widths
            .map(|(low, high)| f64::from(high - low) / 65536.0)
            .sum()
    }

    #[test]
    fn a_square_becomes_a_grid() {
        let points = (0..64)
            .cartesian_product(0..64)
            .map(|(x, y)| point(&[x * 1024, y * 1024]))
            .collect_vec();
        for file in dealt(&points, 16, 3) {
            let values = |key: usize| file.iter().map(|point| point[key]).unique().count();
            assert_eq!((file.len(), values(0), values(1)), (256, 16, 16));
        }
    }

    #[test]
    fn both_keys_skip_nearly_as_well_as_in_a_grid_whatever_the_number_of_files() {
        let points = uniform(6000);
        for files in [8, 13, 24, 32, 50] {
            let dealt = dealt(&points, files, 1);
            for key in 0..2 {
                let hits = hits(&dealt, key);
                assert!(
                    hits < 1.2 * f64::from(files).sqrt(),
                    "{hits} of {files} files for key {key}"
                );
            }
        }
    }

    #[test]
    fn equal_values_stay_together_unless_they_overfill_a_cell() {
        let uneven = (0..1000)
            .map(|row| point(&[u16::from(row >= 470)]))
            .collect_vec();
        assert!(
            dealt(&uneven, 2, 1)
                .iter()
                .all(|file| file.iter().all_equal())
        );
        for file in dealt(&[point(&[7, 7]); 7000], 7, 1) {
            assert!((850..1150).contains(&file.len()), "{}", file.len());
        }
    }

    #[test]
    fn the_rows_of_a_dominant_value_are_divided_by_the_other_key() {
        let mut points = uniform(8000);
        points
            .iter_mut()
            .filter(|point| point[0] < 62_000)
            .for_each(|point| point[0] = 31_000);
        let dealt = dealt(&points, 16, 1);
        assert!(hits(&dealt, 1) < 2.1, "{}", hits(&dealt, 1));
        assert!(
            dealt
                .iter()
                .filter(|file| bounds(file, 0).1 > 31_000)
                .count()
                <= 2
        );
    }

    #[test]
    fn pages_are_boxes() {
        let points = uniform(4 * PAGE_ROWS - 3000);
        let ordered = order(points.iter().copied())
            .iter()
            .map(|row| points[*row as usize])
            .collect_vec();
        let pages = ordered.chunks(PAGE_ROWS).collect_vec();
        assert!(hits(&pages, 0) <= 2.0 && hits(&pages, 1) <= 2.0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

        #[test]
        fn files_are_about_equal_however_few_the_values(
            values in vec(1..12_u16, 1..=4),
            files in 1..9_u32,
            per_file in 1..4_u32,
            seed in any::<u64>(),
        ) {
            let mut random = StdRng::seed_from_u64(seed);
            let mut skewed = |count: &u16| (random.random::<f64>().powi(3) * f64::from(*count)) as u16 * 5000;
            let points = (0..files * 300).map(|_| point(&values.iter().map(&mut skewed).collect_vec())).collect_vec();
            for file in dealt(&points, files, per_file) {
                prop_assert!((180..420).contains(&file.len()), "{}", file.len());
            }
        }

        #[test]
        fn any_point_finds_a_cell_however_small_the_sample(
            mut sample in vec(any::<Point>(), 0..20),
            unseen in any::<Point>(),
            files in 1..40_u32,
            per_file in 1..4_u32,
        ) {
            prop_assert!(Cells::new(&mut sample, files, per_file).find(unseen, 0) < files * per_file);
            prop_assert_eq!(unpack(pack(unseen)), unseen);
        }

        #[test]
        fn ordering_keeps_every_row_once(points in vec(vec(0..4_u16, 2), 0..400)) {
            let order = order(points.iter().map(|ranks| point(ranks)));
            prop_assert!(order.into_iter().sorted().eq(0..points.len() as u32));
        }
    }
}
