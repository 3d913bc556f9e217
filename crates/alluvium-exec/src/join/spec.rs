//! What a join computes, apart from which side it builds on.

use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, HashJoinExecBuilder, JoinOn, NestedLoopJoinExec,
    NestedLoopJoinExecBuilder, PartitionMode,
};
use futures::StreamExt;

use super::Rows;
use crate::fed::{self, Plan};
use crate::streams::{batch_of, stream_of};

pub(super) struct JoinSpec {
    pub kind: JoinType,
    /// Whether all partitions probe one build side.
    pub shares_build_side: bool,
    /// An anti join with the meaning of `NOT IN`, where any null on the right side counts.
    pub is_null_aware: bool,
    on: JoinOn,
    null_equality: NullEquality,
    filter: Option<JoinFilter>,
    sides: [SchemaRef; 2],
    output: SchemaRef,
    projection: Option<Arc<[usize]>>,
}

impl JoinSpec {
    /// Also returns the join itself, without any wrapper that `node` may have.
    pub fn of(node: &Plan) -> Result<Option<(Self, Plan)>> {
        let [left, right] = node.children()[..] else {
            return Ok(None);
        };
        let mut spec = Self {
            kind: JoinType::Inner,
            shares_build_side: true,
            is_null_aware: false,
            on: Vec::new(),
            null_equality: NullEquality::NullEqualsNothing,
            filter: None,
            sides: [left.schema(), right.schema()],
            output: node.schema(),
            projection: None,
        };
        let plain: Plan = if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            spec.shares_build_side = join.mode != PartitionMode::Partitioned;
            (spec.on, spec.null_equality) = (join.on.clone(), join.null_equality);
            (spec.kind, spec.is_null_aware) = (join.join_type, join.null_aware);
            (spec.filter, spec.projection) = (join.filter.clone(), join.projection.clone());
            join.builder().build_exec()?
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            spec.kind = *join.join_type();
            (spec.filter, spec.projection) = (join.filter().cloned(), join.projection().clone());
            Arc::new(NestedLoopJoinExecBuilder::from(join).build()?)
        } else if node.is::<CrossJoinExec>() {
            Arc::new(CrossJoinExec::new(Arc::clone(left), Arc::clone(right)))
        } else {
            return Ok(None);
        };
        Ok(Some((spec, plain)))
    }

    pub fn schema(&self, side: JoinSide) -> &SchemaRef {
        &self.sides[usize::from(side == JoinSide::Right)]
    }

    /// Whether rows can match only if their keys have the same hash.
    pub fn can_split(&self) -> bool {
        !self.on.is_empty() && !self.is_null_aware
    }

    pub fn filter_without_keys(&self) -> Option<&JoinFilter> {
        self.filter.as_ref().filter(|_| self.on.is_empty())
    }

    pub fn keys(&self, side: JoinSide) -> Vec<PhysicalExprRef> {
        let key = |(left, right): &_| Arc::clone(if side == JoinSide::Left { left } else { right });
        self.on.iter().map(key).collect()
    }

    /// Whether the result depends on which rows of `side` have any match at all.
    pub fn tracks_matches(&self, side: JoinSide) -> bool {
        use JoinType::*;
        matches!(
            seen_from(side, self.kind),
            Left | LeftSemi | LeftAnti | LeftMark | Full
        )
    }

    /// Whether a second copy of a row on `side` changes nothing.
    pub fn only_looks_up(&self, side: JoinSide) -> bool {
        use JoinType::*;
        let is_random = |filter: &JoinFilter| is_volatile(filter.expression());
        matches!(
            seen_from(side, self.kind),
            RightSemi | RightAnti | RightMark
        ) && !self.filter.as_ref().is_some_and(is_random)
    }

    /// Joins in memory, as `kind` says, with `build` as the rows of `side`. The result has the
    /// whole join's columns, with nulls in those that `kind` lacks.
    pub fn run(
        &self,
        kind: JoinType,
        side: JoinSide,
        build: Rows,
        probe: Rows,
        context: &TaskContext,
    ) -> Result<Rows> {
        let (kind, schemas) = (seen_from(side, kind), (build.schema(), probe.schema()));
        let (_, found) = build_join_schema(&schemas.0, &schemas.1, &kind);
        let place = |wanted: &ColumnIndex| {
            let own = if side == JoinSide::Left {
                wanted.side
            } else {
                wanted.side.negate()
            };
            (found.iter()).position(|column| column.side == own && column.index == wanted.index)
        };
        let places: Vec<_> = self.columns().iter().map(place).collect();
        let join = self.node(
            kind,
            side,
            fed::input(0, schemas.0),
            fed::input(1, schemas.1),
        )?;
        let output = Arc::clone(&self.output);
        let rows = fed::run_reserved(&join, 0, vec![build, probe], context)?.map(move |batch| {
            let batch = batch?;
            let columns = places
                .iter()
                .zip(output.fields())
                .map(|(place, field)| match place {
                    Some(place) => Arc::clone(batch.column(*place)),
                    None => new_null_array(field.data_type(), batch.num_rows()),
                });
            batch_of(&output, columns.collect(), batch.num_rows())
        });
        Ok(stream_of(&self.output, rows))
    }

    /// Where each column of the result comes from.
    pub fn columns(&self) -> Vec<ColumnIndex> {
        let (_, all) = build_join_schema(&self.sides[0], &self.sides[1], &self.kind);
        match &self.projection {
            Some(kept) => kept.iter().map(|index| all[*index].clone()).collect(),
            None => all,
        }
    }

    fn node(&self, kind: JoinType, side: JoinSide, build: Plan, probe: Plan) -> Result<Plan> {
        let filter = self.filter.as_ref().map(|filter| match side {
            JoinSide::Left => filter.clone(),
            _ => filter.swap(),
        });
        if self.on.is_empty() {
            return Ok(match (kind, filter) {
                (JoinType::Inner, None) => Arc::new(CrossJoinExec::new(build, probe)),
                (_, filter) => Arc::new(NestedLoopJoinExec::try_new(
                    build, probe, filter, &kind, None,
                )?),
            });
        }
        let on = self.keys(side).into_iter().zip(self.keys(side.negate()));
        HashJoinExecBuilder::new(build, probe, on.collect(), kind)
            .with_filter(filter)
            .with_null_equality(self.null_equality)
            .with_null_aware(self.is_null_aware)
            .with_partition_mode(PartitionMode::CollectLeft)
            .build_exec()
    }
}

/// The same join with `side` on the left.
fn seen_from(side: JoinSide, kind: JoinType) -> JoinType {
    if side == JoinSide::Left {
        kind
    } else {
        kind.swap()
    }
}
