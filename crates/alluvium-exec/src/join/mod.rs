//! Lets DataFusion's hash, nested loop and cross joins finish when their build side does not fit
//! in memory.
//!
//! The join starts as planned, while its build side is counted on the way in. If the pool refuses
//! that memory, the join has given no row yet, so it is dropped and both sides go to disk:
//!
//! ```text
//! left ──▶ counted ──▶ DataFusion's join ──▶ rows
//!             │ refused       ▲
//!             ▼               │ right, untouched until the build side is whole
//!          buckets ──▶ one small join for each pair of buckets ──▶ rows
//! ```

mod build_side;
mod by_range;
mod on_disk;
mod ranges;
mod repeats;
mod spec;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use datafusion::common::{JoinSide, resources_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::future::{BoxFuture, Shared, ready};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use self::build_side::BuildSide;
use self::by_range::RangeJoin;
use self::on_disk::OnDisk;
use self::repeats::without_frequent_repeats;
use self::spec::JoinSpec;
use crate::fed::{self, Plan};
use crate::streams::{holding, stream_of};
use crate::write::stored::Stored;

type Rows = SendableRecordBatchStream;

/// What has become of a build side.
#[derive(Default)]
enum Outcome {
    #[default]
    Unknown,
    Fits {
        _memory: MemoryReservation,
    },
    /// Whichever partition is polled drives the writing of the buckets.
    Spills(Shared<BoxFuture<'static, Result<Vec<Stored>, Arc<DataFusionError>>>>),
}

pub struct SpillingJoin {
    spec: Arc<JoinSpec>,
    planned: Plan,
    /// `planned`, reading the streams that it is fed.
    in_memory: Plan,
    /// Runs in its place, if there is one.
    by_range: Option<RangeJoin>,
    /// Of a build side that all partitions share.
    outcome: Arc<Mutex<Outcome>>,
    /// The probe sides that wait for those of the other partitions.
    probes: Mutex<Vec<Vec<Stored>>>,
    metrics: ExecutionPlanMetricsSet,
}

impl SpillingJoin {
    /// `None` if `node` is no join that holds a side in memory.
    pub fn new(node: &Plan) -> Result<Option<Arc<Self>>> {
        let Some((spec, planned)) = JoinSpec::of(node)? else {
            return Ok(None);
        };
        Ok(Some(Arc::new(Self {
            by_range: RangeJoin::new(&spec, &planned),
            spec: Arc::new(spec),
            in_memory: fed::detach(&planned)?,
            planned,
            outcome: Arc::default(),
            probes: Mutex::default(),
            metrics: ExecutionPlanMetricsSet::new(),
        })))
    }

    pub fn metrics(&self) -> MetricsSet {
        fed::metrics_with(&self.in_memory, &self.metrics)
    }

    pub fn execute(self: &Arc<Self>, partition: usize, context: Arc<TaskContext>) -> Result<Rows> {
        let disk = OnDisk {
            spec: Arc::clone(&self.spec),
            context: Arc::clone(&context),
            metrics: self.metrics.clone(),
            partition,
        };
        let (left, outcome) = match self.spec.shares_build_side {
            false => (
                self.opener(JoinSide::Left, partition, &context)()?,
                Arc::default(),
            ),
            true => {
                // Only the first partition reads it.
                let open = self.opener(JoinSide::Left, 0, &context);
                let left = stream::once(async { open() }).try_flatten();
                (
                    stream_of(self.spec.schema(JoinSide::Left), left),
                    Arc::clone(&self.outcome),
                )
            }
        };
        let left = counted(left, Arc::clone(&outcome), disk.clone());
        let right = self.opener(JoinSide::Right, partition, &context)()?;
        let right = Arc::new(Mutex::new(Some(right)));
        let lent =
            stream::iter([Arc::clone(&right)]).filter_map(|right| ready(right.lock().take()));
        let lent = stream_of(self.spec.schema(JoinSide::Right), lent.flatten());
        let mut rows = match &self.by_range {
            Some(join) => fed::counted(
                join.run(left, lent, context.session_config().batch_size()),
                BaselineMetrics::new(&self.metrics, partition),
            ),
            None => fed::run_reserved(&self.in_memory, partition, vec![left, lent], &context)?,
        };

        let join = Arc::clone(self);
        let rows = async move {
            let first = rows.next().await;
            let left = match &*outcome.lock() {
                Outcome::Spills(left) => Some(left.clone()),
                _ => None,
            };
            let Some((left, right)) = left.and_then(|left| Some((left, right.lock().take()?)))
            else {
                return Ok(holding(stream::iter(first).chain(rows), outcome));
            };
            // This tells the other partitions not to wait for this one's dynamic filter.
            drop(rows);
            let left = left.await.map_err(DataFusionError::Shared)?;
            let rows = join.join_on_disk(left, right, disk).await;
            rows.map(StreamExt::boxed)
        };
        Ok(stream_of(&self.planned.schema(), rows.try_flatten_stream()))
    }

    /// Starts one input. It must not hold `self`: the planned join keeps a shared build side that is
    /// still being read, and that cycle would outlive a cancelled statement.
    fn opener(
        &self,
        side: JoinSide,
        partition: usize,
        context: &Arc<TaskContext>,
    ) -> impl FnOnce() -> Result<Rows> + use<> {
        let child = Arc::clone(self.planned.children()[usize::from(side == JoinSide::Right)]);
        let (only_looks_up, context) = (self.spec.only_looks_up(side), Arc::clone(context));
        move || match only_looks_up {
            true => without_frequent_repeats(child.execute(partition, context)?),
            false => child.execute(partition, context),
        }
    }

    async fn join_on_disk(&self, left: Vec<Stored>, right: Rows, disk: OnDisk) -> Result<Rows> {
        let (context, schema) = (&Arc::clone(&disk.context), self.planned.schema());
        let metrics = BaselineMetrics::new(&self.metrics, disk.partition);
        let right = disk.clone().split(JoinSide::Right, right, 0).await?;
        let Some(right) = self.gather(right) else {
            return Ok(stream_of(&schema, stream::empty()));
        };
        let mut rows = stream_of(&schema, disk.join_buckets(left, right, 0));
        let input = || fed::input(0, Arc::clone(&schema));
        // The nodes above may rely on the order of the probe side, which buckets do not keep.
        if let Some(order) = self.planned.output_ordering() {
            let sort: Plan = Arc::new(SortExec::new(order.clone(), input()));
            rows = fed::run(&sort, 0, vec![rows], context)?;
        }
        if let Some(fetch) = self.planned.fetch() {
            let limit: Plan = Arc::new(LocalLimitExec::new(input(), fetch));
            rows = fed::run(&limit, 0, vec![rows], context)?;
        }
        Ok(fed::counted(rows, metrics))
    }

    /// The probe rows that this partition must join.
    ///
    /// Whether a shared build row has a match depends on the probe rows of all partitions. Where
    /// that matters, the last partition to get here joins them all, and the others none.
    fn gather(&self, own: Vec<Stored>) -> Option<Vec<Stored>> {
        if !self.spec.shares_build_side || !self.spec.tracks_matches(JoinSide::Left) {
            return Some(own);
        }
        let mut waiting = self.probes.lock();
        waiting.push(own);
        if waiting.len() < self.planned.output_partitioning().partition_count() {
            return None;
        }
        waiting.drain(..).reduce(|mut all, more| {
            (all.iter_mut().zip(more)).for_each(|(bucket, more)| bucket.append(more));
            all
        })
    }
}

/// Passes a build side on while the pool has room for it, and fails once it has not.
fn counted(left: Rows, outcome: Arc<Mutex<Outcome>>, disk: OnDisk) -> Rows {
    let (schema, held) = (left.schema(), BuildSide::new(&disk.context));
    let next = move |(mut left, mut held): (Rows, BuildSide)| {
        let (outcome, disk) = (Arc::clone(&outcome), disk.clone());
        async move {
            let Some(batch) = left.try_next().await? else {
                *outcome.lock() = Outcome::Fits {
                    _memory: held.into_parts().1,
                };
                return Ok(None);
            };
            if let Some(batch) = held.admit(batch)? {
                return Ok(Some((batch, (left, held))));
            }
            let all = stream_of(&left.schema(), held.drain().chain(left));
            let buckets = disk.split(JoinSide::Left, all, 0).map_err(Arc::new);
            *outcome.lock() = Outcome::Spills(buckets.boxed().shared());
            resources_err!("the build side of a join goes to disk")
        }
    };
    stream_of(&schema, stream::try_unfold((left, held), next))
}
