//! A join of two sides that lie on disk: a grace hash join, with blocks as the last resort.
//!
//! | a pair of buckets | how it is joined |
//! | --- | --- |
//! | the smaller side fits in memory | at once, building on that side |
//! | its keys are spread | split again, by another hash |
//! | one key fills it, or the join has no keys | one block of a side at a time, against all of the other |

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::hash_utils::{QualityRandomState, create_hashes};
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::Rows;
use super::build_side::{BuildSide, reserve, size_in_join};
use super::spec::JoinSpec;
use crate::streams::{holding, stream_of};
use crate::write::buffer::Group;
use crate::write::stored::{BucketWriter, Stored};

const BUCKETS: usize = 64;
/// Three rounds make 262,144 buckets, so a fourth would only be a sign of a starved pool.
const MAX_ROUNDS: u64 = 3;

type Joined = BoxStream<'static, Result<RecordBatch>>;

#[derive(Clone)]
pub(super) struct OnDisk {
    pub spec: Arc<JoinSpec>,
    pub context: Arc<TaskContext>,
    pub metrics: ExecutionPlanMetricsSet,
    pub partition: usize,
}

#[derive(Clone)]
struct Pair([Stored; 2]);

impl Pair {
    fn side(&self, side: JoinSide) -> &Stored {
        &self.0[usize::from(side == JoinSide::Right)]
    }

    fn smaller(&self) -> JoinSide {
        match size_in_join(&self.0[0]) <= size_in_join(&self.0[1]) {
            true => JoinSide::Left,
            false => JoinSide::Right,
        }
    }
}

impl OnDisk {
    /// Writes the rows of one side into buckets by their keys. Each `round` has another hash.
    pub async fn split(self, side: JoinSide, mut rows: Rows, round: u64) -> Result<Vec<Stored>> {
        let metrics = SpillMetrics::new(&self.metrics, self.partition);
        let mut writer = BucketWriter::new(rows.schema(), &self.context, metrics);
        if !self.spec.can_split() {
            while let Some(batch) = rows.try_next().await? {
                writer.push_whole(batch)?;
            }
            return writer.finish(1);
        }
        let (keys, seed) = (
            self.spec.keys(side),
            QualityRandomState::with_seed(round + 1),
        );
        while let Some(batch) = rows.try_next().await? {
            let mut hashes = vec![0; batch.num_rows()];
            create_hashes(
                &evaluate_expressions_to_arrays(&keys, &batch)?,
                &seed,
                &mut hashes,
            )?;
            writer.push(batch, by_bucket(&hashes))?;
        }
        writer.finish(BUCKETS)
    }

    /// Joins the buckets that `round` has made, one pair after another.
    pub fn join_buckets(self, left: Vec<Stored>, right: Vec<Stored>, round: u64) -> Joined {
        let total = |buckets: &[Stored]| buckets.iter().map(size_in_join).sum::<usize>();
        let totals = [total(&left), total(&right)];
        let pairs = left
            .into_iter()
            .zip(right)
            .map(|(left, right)| Pair([left, right]));
        let pairs = pairs.filter(|pair| pair.0.iter().any(|side| side.rows() > 0));
        let join = move |pair: Pair| {
            let has_shrunk = |(side, total)| size_in_join(side) < total / 2;
            let is_spread = round + 1 < MAX_ROUNDS && pair.0.iter().zip(totals).any(has_shrunk);
            let next_round = (is_spread && self.spec.can_split()).then_some(round + 1);
            self.clone()
                .join_pair(pair, next_round)
                .try_flatten_stream()
        };
        stream::iter(pairs).flat_map(join).boxed()
    }

    async fn join_pair(self, pair: Pair, next_round: Option<u64>) -> Result<Joined> {
        let kind = self.spec.kind;
        let side = if self.spec.is_null_aware {
            JoinSide::Left
        } else {
            pair.smaller()
        };
        if let Some(memory) = reserve(pair.side(side), &self.context) {
            return self.join_block(kind, side, pair.side(side).read(), memory, &pair);
        }
        if let Some(round) = next_round {
            let split = |side| self.clone().split(side, pair.side(side).read(), round);
            let (left, right) = (split(JoinSide::Left).await?, split(JoinSide::Right).await?);
            return Ok(self.join_buckets(left, right, round));
        }
        // Only a block's own rows meet all rows of the other side, and so know if they have a match.
        let tracked = [JoinSide::Left, JoinSide::Right].map(|side| self.spec.tracks_matches(side));
        Ok(match tracked {
            [false, false] => self.join_by_blocks(kind, side, pair),
            [true, false] => self.join_by_blocks(kind, JoinSide::Left, pair),
            [false, true] => self.join_by_blocks(kind, JoinSide::Right, pair),
            [true, true] => (self.clone())
                .join_by_blocks(JoinType::Left, JoinSide::Left, pair.clone())
                .chain(self.join_by_blocks(JoinType::RightAnti, JoinSide::Right, pair))
                .boxed(),
        })
    }

    fn join_by_blocks(self, kind: JoinType, side: JoinSide, pair: Pair) -> Joined {
        let mut batches = pair.side(side).batches();
        let next_block = move || -> Result<Option<Joined>> {
            let mut block = BuildSide::new(&self.context);
            for batch in batches.by_ref() {
                if block.admit(batch?)?.is_none() {
                    break;
                }
            }
            let (block, memory) = block.into_parts();
            if block.is_empty() {
                return Ok(None);
            }
            let block = stream_of(pair.side(side).schema(), stream::iter(block).map(Ok));
            self.join_block(kind, side, block, memory, &pair).map(Some)
        };
        let blocks = std::iter::repeat_with(next_block).map_while(Result::transpose);
        stream::iter(blocks).try_flatten().boxed()
    }

    /// Joins `block`, which has rows of `side`, to all of the other side.
    fn join_block(
        &self,
        kind: JoinType,
        side: JoinSide,
        block: Rows,
        memory: MemoryReservation,
        pair: &Pair,
    ) -> Result<Joined> {
        let probe = pair.side(side.negate()).read();
        let rows = self.spec.run(kind, side, block, probe, &self.context)?;
        Ok(holding(rows, memory))
    }
}

fn by_bucket(hashes: &[u64]) -> Vec<Group> {
    let empty = |key| Group {
        key,
        rows: Vec::with_capacity(hashes.len() / BUCKETS * 5 / 4),
    };
    let mut groups: Vec<_> = (0..BUCKETS as u64).map(empty).collect();
    for (row, hash) in (0..).zip(hashes) {
        groups[*hash as usize % BUCKETS].rows.push(row);
    }
    groups.retain(|group| !group.rows.is_empty());
    groups
}
