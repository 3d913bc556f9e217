//! Runs a nested loop join on only those pairs that an [index of ranges](super::ranges) finds.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array, new_null_array};
use arrow::compute::{concat_batches, filter, take};
use arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use itertools::Itertools;

use super::Rows;
use super::ranges::{Bounds, Index};
use super::spec::JoinSpec;
use crate::fed::Plan;
use crate::streams::{batch_of, stream_of};

type Building = BoxFuture<'static, Result<Arc<Build>, Arc<DataFusionError>>>;

pub(super) struct RangeJoin {
    matcher: Arc<Matcher>,
    /// Whichever partition is polled drives the reading of the build side.
    build: OnceLock<Shared<Building>>,
    partitions: usize,
}

struct Matcher {
    kind: JoinType,
    bounds: Bounds,
    filter: JoinFilter,
    output: SchemaRef,
    columns: Vec<ColumnIndex>,
}

struct Build {
    rows: RecordBatch,
    index: Index,
    has_match: Vec<AtomicBool>,
    /// The last partition to end gives the build rows that depend on all matches.
    open_partitions: AtomicUsize,
}

impl RangeJoin {
    /// `None` unless the join has no keys, and its condition bounds one side by the other.
    pub fn new(spec: &JoinSpec, planned: &Plan) -> Option<Self> {
        let is_mark = matches!(spec.kind, JoinType::LeftMark | JoinType::RightMark);
        let is_eligible = !is_mark && planned.output_ordering().is_none();
        let filter = spec.filter_without_keys().filter(|_| is_eligible)?;
        let matcher = Matcher {
            kind: spec.kind,
            bounds: Bounds::of(filter)?,
            filter: filter.clone(),
            output: planned.schema(),
            columns: spec.columns(),
        };
        Some(Self {
            matcher: Arc::new(matcher),
            build: OnceLock::new(),
            partitions: planned.output_partitioning().partition_count(),
        })
    }

    /// Like DataFusion's joins, it leaves `right` alone until it has all of `left`.
    pub fn run(&self, left: Rows, right: Rows, batch_rows: usize) -> Rows {
        let (matcher, partitions) = (Arc::clone(&self.matcher), self.partitions);
        let read = {
            let matcher = Arc::clone(&matcher);
            async move {
                let rows = concat_batches(&left.schema(), &left.try_collect::<Vec<_>>().await?)?;
                Result::Ok(Arc::new(Build {
                    index: matcher.bounds.index(&rows),
                    has_match: (0..rows.num_rows()).map(|_| false.into()).collect(),
                    open_partitions: partitions.into(),
                    rows,
                }))
            }
        };
        let build = self
            .build
            .get_or_init(|| read.map_err(Arc::new).boxed().shared());
        let rows = build
            .clone()
            .map_err(DataFusionError::Shared)
            .map_ok(move |build| {
                let joined = Joined {
                    matcher,
                    build,
                    batch_rows,
                };
                let last = joined.clone();
                let pairs =
                    right.map_ok(move |probe| stream::iter(Probe::new(joined.clone(), probe)));
                let rest = stream::once(async move { stream::iter(last.build_rows()) });
                pairs.try_flatten().chain(rest.flatten())
            });
        stream_of(&self.matcher.output, rows.try_flatten_stream())
    }
}

#[derive(Clone)]
struct Joined {
    matcher: Arc<Matcher>,
    build: Arc<Build>,
    batch_rows: usize,
}

/// Some rows of one side.
type Chosen<'a> = Option<(&'a RecordBatch, &'a UInt64Array)>;

/// These `columns` of pairs of rows. A side that has none gives nulls.
fn assemble(
    schema: &SchemaRef,
    columns: &[ColumnIndex],
    left: Chosen,
    right: Chosen,
) -> Result<RecordBatch> {
    let count = left.or(right).map_or(0, |(_, rows)| rows.len());
    let columns = columns.iter().zip(schema.fields()).map(|(column, field)| {
        match if column.side == JoinSide::Left {
            left
        } else {
            right
        } {
            Some((batch, rows)) => take(batch.column(column.index), rows, None),
            None => Ok(new_null_array(field.data_type(), count)),
        }
    });
    batch_of(schema, columns.try_collect()?, count)
}

impl Joined {
    /// Whether the rows of `side` that have a match are given by themselves, or those that have none.
    fn gives_alone(&self, side: JoinSide) -> Option<bool> {
        let kind = self.matcher.kind;
        match if side == JoinSide::Left {
            kind
        } else {
            kind.swap()
        } {
            JoinType::LeftSemi => Some(true),
            JoinType::Left | JoinType::LeftAnti | JoinType::Full => Some(false),
            _ => None,
        }
    }

    fn output(&self, left: Chosen, right: Chosen) -> Result<RecordBatch> {
        assemble(&self.matcher.output, &self.matcher.columns, left, right)
    }

    fn build_rows(self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let is_last = self.build.open_partitions.fetch_sub(1, AcqRel) == 1;
        let wanted = self.gives_alone(JoinSide::Left).filter(|_| is_last);
        let count = wanted.map_or(0, |_| self.build.rows.num_rows());
        (0..count).step_by(self.batch_rows).map(move |start| {
            let is_wanted = |row: &usize| Some(self.build.has_match[*row].load(Relaxed)) == wanted;
            let rows = (start..count).take(self.batch_rows).filter(is_wanted);
            let rows = UInt64Array::from_iter_values(rows.map(|row| row as u64));
            self.output(Some((&self.build.rows, &rows)), None)
        })
    }
}

/// The results of one batch of the probe side.
struct Probe {
    joined: Joined,
    rows: RecordBatch,
    limits: Vec<Option<(i64, i64)>>,
    has_match: Vec<bool>,
    /// The number of rows whose search has begun, and the entries that the last of them has left.
    begun: usize,
    entries: Range<usize>,
    is_done: bool,
}

impl Probe {
    fn new(joined: Joined, rows: RecordBatch) -> Self {
        Self {
            limits: joined.matcher.bounds.limits(&rows),
            has_match: vec![false; rows.num_rows()],
            joined,
            rows,
            begun: 0,
            entries: 0..0,
            is_done: false,
        }
    }

    /// About a batch of pairs that may match, as build rows and probe rows.
    fn next_candidates(&mut self) -> (Vec<u64>, Vec<u64>) {
        let (index, mut left, mut right) = (&self.joined.build.index, Vec::new(), Vec::new());
        while left.len() < self.joined.batch_rows {
            if !self.entries.is_empty()
                && let Some((_, high)) = self.limits[self.begun - 1]
            {
                index.scan_block(&mut self.entries, high, &mut left);
                right.resize(left.len(), self.begun as u64 - 1);
            } else if let Some(limits) = self.limits.get(self.begun) {
                self.entries = limits.map_or(0..0, |limits| index.candidates(limits));
                self.begun += 1;
            } else {
                break;
            }
        }
        (left, right)
    }

    fn matches(&mut self, left: UInt64Array, right: UInt64Array) -> Result<RecordBatch> {
        use JoinType::*;
        let Joined { matcher, build, .. } = &self.joined;
        let (test, sides) = (
            &matcher.filter,
            [(&build.rows, &left), (&self.rows, &right)],
        );
        let pairs = assemble(
            test.schema(),
            test.column_indices(),
            Some(sides[0]),
            Some(sides[1]),
        )?;
        let passed = test.expression().evaluate(&pairs)?.into_array(left.len())?;
        let kept: [ArrayRef; 2] = [
            filter(&left, passed.as_boolean())?,
            filter(&right, passed.as_boolean())?,
        ];
        let [left, right] = kept
            .each_ref()
            .map(|rows| rows.as_primitive::<UInt64Type>());
        if self.joined.gives_alone(JoinSide::Left).is_some() {
            (left.values().iter())
                .for_each(|row| build.has_match[*row as usize].store(true, Relaxed));
        }
        (right.values().iter()).for_each(|row| self.has_match[*row as usize] = true);
        match matcher.kind {
            Inner | Left | Right | Full => self
                .joined
                .output(Some((&build.rows, left)), Some((&self.rows, right))),
            _ => self.joined.output(None, None),
        }
    }
}

impl Iterator for Probe {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let (left, right) = self.next_candidates();
        if !left.is_empty() {
            return Some(self.matches(left.into(), right.into()));
        }
        let wanted = self
            .joined
            .gives_alone(JoinSide::Right)
            .filter(|_| !self.is_done)?;
        self.is_done = true;
        let rows = self.has_match.iter().positions(|has| *has == wanted);
        let rows = UInt64Array::from_iter_values(rows.map(|row| row as u64));
        Some(self.joined.output(None, Some((&self.rows, &rows))))
    }
}
