//! A tree of inner joins, taken apart into its inputs and conditions, and put together in a better order.
//!
//! The order is greedy: each step joins the two parts whose result is smallest. While the tree is apart,
//! a column's index counts through the columns of all inputs.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Column, LambdaExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr, conjunction_opt};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, HashJoinExecBuilder, NestedLoopJoinExec,
};
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;

use super::estimate::{Estimate, Key, pairs_per_match_of_all};
use super::selectivity::OTHER_CONDITION;
use super::{Estimated, Plan, choose_sides, is_settled};

/// A set of inputs, with a bit for each.
type Inputs = u64;

/// The search takes cubic time in the number of inputs.
const MAX_INPUTS: usize = 40;

/// An expression, and the inputs that it reads.
#[derive(Clone)]
struct Placed {
    expr: PhysicalExprRef,
    reads: Inputs,
}

#[derive(Default)]
pub(super) struct Graph {
    inputs: Vec<Plan>,
    fields: Vec<FieldRef>,
    /// The input of each column.
    owners: Vec<usize>,
    /// Expressions that are all equal. `a = b AND b = c` also lets `a` be joined with `c`.
    classes: Vec<Vec<Placed>>,
    filters: Vec<Placed>,
    output: Vec<usize>,
}

/// Some inputs, joined.
struct Part {
    plan: Plan,
    inputs: Inputs,
    columns: Vec<usize>,
    rows: f64,
}

/// The sides, keys, filter and projection of an inner join that may move.
type Movable<'a> = (
    [&'a Plan; 2],
    &'a [(PhysicalExprRef, PhysicalExprRef)],
    Option<&'a JoinFilter>,
    Option<&'a [usize]>,
);

fn movable(plan: &Plan) -> Option<Movable<'_>> {
    let (on, filter, projection) = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let is_plain = join.join_type == JoinType::Inner
            && join.null_equality == NullEquality::NullEqualsNothing;
        is_plain.then_some((join.on(), join.filter(), join.projection.as_deref()))?
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        (*join.join_type() == JoinType::Inner).then_some((
            &[][..],
            join.filter(),
            join.projection().as_deref(),
        ))?
    } else {
        plan.is::<CrossJoinExec>()
            .then_some((&[][..], None, None))?
    };
    let keys = on.iter().flat_map(|(left, right)| [left, right]);
    let is_fixed = keys.clone().any(|key| collect_columns(key).is_empty())
        || keys
            .chain(filter.map(JoinFilter::expression))
            .any(must_stay)
        || is_settled(plan);
    let sides = plan.children().try_into().ok()?;
    (!is_fixed).then_some((sides, on, filter, projection))
}

/// In another place, a term that can fail would see rows that an earlier join was meant to remove.
fn must_stay(expr: &PhysicalExprRef) -> bool {
    let is_fragile = |part: &PhysicalExprRef| {
        let call = part.downcast_ref::<ScalarFunctionExpr>();
        Ok(part.is_volatile_node()
            || part.downcast_ref::<LambdaExpr>().is_some()
            || call.is_some_and(|call| call.name().starts_with("checked_")))
    };
    expr.exists(is_fragile).unwrap_or(true)
}

/// The columns that a projection keeps, if it neither computes nor renames any.
fn kept_columns(plan: &Plan) -> Option<Vec<usize>> {
    let columns = plan.downcast_ref::<ProjectionExec>()?.expr().iter();
    let index = |expr: &PhysicalExprRef, alias: &str| {
        expr.downcast_ref::<Column>()
            .filter(|own| own.name() == alias)
            .map(Column::index)
    };
    columns
        .map(|column| index(&column.expr, &column.alias))
        .collect()
}

fn renumbered(expr: &PhysicalExprRef, new: impl Fn(usize) -> usize) -> Result<PhysicalExprRef> {
    let renumber = |part: PhysicalExprRef| {
        Ok(match part.downcast_ref::<Column>() {
            Some(column) => {
                Transformed::yes(Arc::new(Column::new(column.name(), new(column.index()))) as _)
            }
            None => Transformed::no(part),
        })
    };
    Arc::clone(expr).transform_up(renumber).data()
}

fn place_in(columns: &[usize], column: usize) -> usize {
    columns
        .iter()
        .position(|own| *own == column)
        .unwrap_or(usize::MAX)
}

impl Graph {
    /// `None` unless `plan` joins three inputs or more, and their order is free.
    pub fn of(plan: &Plan) -> Result<Option<Self>> {
        if movable(plan).is_none() {
            return Ok(None);
        }
        let mut graph = Self::default();
        graph.output = graph.take_apart(plan, 0)?;
        // DataFusion moves filters down by the names of columns, so no new join may repeat one.
        let is_free = (3..=MAX_INPUTS).contains(&graph.inputs.len())
            && graph.fields.iter().map(|field| field.name()).all_unique()
            && graph
                .classes
                .iter()
                .flatten()
                .all(|key| key.reads.count_ones() == 1)
            && graph
                .classes
                .iter()
                .all(|class| class.iter().map(|key| key.reads).all_unique());
        Ok(is_free.then_some(graph))
    }

    pub fn inputs(&self) -> &[Plan] {
        &self.inputs
    }

    /// Returns the columns that `plan` gives.
    fn take_apart(&mut self, plan: &Plan, depth: usize) -> Result<Vec<usize>> {
        let pick = |all: Vec<usize>, kept: &[usize]| kept.iter().map(|index| all[*index]).collect();
        if let Some(kept) = kept_columns(plan).filter(|_| movable(plan.children()[0]).is_some()) {
            return Ok(pick(self.take_apart(plan.children()[0], depth)?, &kept));
        }
        let Some((sides, on, filter, projection)) = movable(plan).filter(|_| depth < MAX_INPUTS)
        else {
            let first = self.fields.len();
            self.fields.extend(plan.schema().fields().iter().cloned());
            self.owners.resize(self.fields.len(), self.inputs.len());
            self.inputs.push(Arc::clone(plan));
            return Ok((first..self.fields.len()).collect());
        };
        let (left, right) = (
            self.take_apart(sides[0], depth + 1)?,
            self.take_apart(sides[1], depth + 1)?,
        );
        for (a, b) in on {
            let pair = [
                self.placed(a, |index| left[index])?,
                self.placed(b, |index| right[index])?,
            ];
            let shares_a_key = |class: &mut Vec<Placed>| {
                class
                    .iter()
                    .any(|key| pair.iter().any(|own| own.expr.eq(&key.expr)))
            };
            let merged = self
                .classes
                .extract_if(.., shares_a_key)
                .flatten()
                .collect_vec();
            let class = merged
                .into_iter()
                .chain(pair)
                .unique_by(|key| Arc::clone(&key.expr));
            self.classes.push(class.collect());
        }
        if let Some(filter) = filter {
            let column = |index: usize| match filter.column_indices()[index] {
                ColumnIndex {
                    index,
                    side: JoinSide::Left,
                } => left[index],
                ColumnIndex { index, .. } => right[index],
            };
            self.filters.push(self.placed(filter.expression(), column)?);
        }
        let all = [left, right].concat();
        Ok(match projection {
            Some(kept) => pick(all, kept),
            None => all,
        })
    }

    fn placed(&self, expr: &PhysicalExprRef, column: impl Fn(usize) -> usize) -> Result<Placed> {
        let expr = renumbered(expr, column)?;
        let owners = collect_columns(&expr)
            .into_iter()
            .map(|column| self.owners[column.index()]);
        let reads = owners.fold(0, |all, owner| all | 1_u64.wrapping_shl(owner as u32));
        Ok(Placed { expr, reads })
    }

    /// `inputs` stand for [`Self::inputs`].
    pub fn join_all(
        mut self,
        inputs: Vec<Estimated>,
        options: &ConfigOptions,
    ) -> Result<Estimated> {
        let columns = inputs
            .iter()
            .flat_map(|input| input.estimate.columns.clone())
            .collect_vec();
        let mut all = Estimate { rows: 0.0, columns };
        let mut key = |key: &Placed| {
            all.rows = inputs[key.reads.trailing_zeros() as usize].estimate.rows;
            (key.reads, all.key(&key.expr))
        };
        let keys = (self.classes.iter())
            .map(|class| class.iter().map(&mut key).collect_vec())
            .collect_vec();
        let parts = inputs.into_iter().enumerate().map(|(index, input)| Part {
            plan: input.plan,
            inputs: 1 << index,
            columns: self
                .owners
                .iter()
                .positions(|owner| *owner == index)
                .collect(),
            rows: input.estimate.rows,
        });
        let mut parts = parts.collect_vec();
        while let Some(((_, rows), a, b)) = (0..parts.len())
            .tuple_combinations()
            .map(|(a, b)| (self.cost(&parts[a], &parts[b], &keys), a, b))
            .min_by(|(a, ..), (b, ..)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
        {
            let (right, left) = (parts.remove(b), parts.remove(a));
            parts.insert(a, self.join(left, right, rows, options)?);
        }
        let Part {
            plan,
            columns,
            rows,
            ..
        } = parts.remove(0);
        let output = self.output.iter().map(|column| {
            let name = self.fields[*column].name();
            (
                Arc::new(Column::new(name, place_in(&columns, *column))) as PhysicalExprRef,
                name.clone(),
            )
        });
        let plan = match columns == self.output {
            true => plan,
            false => Arc::new(ProjectionExec::try_new(output, plan)?),
        };
        let columns = self
            .output
            .iter()
            .map(|column| all.columns[*column])
            .collect();
        let estimate = Estimate { rows, columns };
        Ok(Estimated { plan, estimate })
    }

    /// Whether a join of `a` and `b` lacks keys, and its rows. Without keys it comes last, whatever the estimate.
    fn cost(&self, a: &Part, b: &Part, keys: &[Vec<(Inputs, Key)>]) -> (bool, f64) {
        let rarest = |class: &[(Inputs, Key)], part: &Part| {
            let own = class
                .iter()
                .filter(|(reads, _)| reads & part.inputs != 0)
                .map(|(_, key)| *key);
            own.min_by(|a, b| a.rows.total_cmp(&b.rows))
        };
        let pairs = keys
            .iter()
            .filter_map(|class| rarest(class, a).zip(rarest(class, b)))
            .collect_vec();
        let filters = self
            .filters
            .iter()
            .filter(|filter| filter.reads & !(a.inputs | b.inputs) == 0);
        let rows = a.rows * b.rows * OTHER_CONDITION.powi(filters.count() as i32);
        (
            pairs.is_empty(),
            (rows / pairs_per_match_of_all(pairs.into_iter())).max(1.0),
        )
    }

    fn join(
        &mut self,
        left: Part,
        right: Part,
        rows: f64,
        options: &ConfigOptions,
    ) -> Result<Part> {
        let inputs = left.inputs | right.inputs;
        let key = |class: &[Placed], part: &Part| {
            let key = class.iter().find(|key| key.reads & part.inputs != 0)?;
            Some(renumbered(&key.expr, |column| {
                place_in(&part.columns, column)
            }))
        };
        let on = self
            .classes
            .iter()
            .filter_map(|class| key(class, &left).zip(key(class, &right)));
        let on: Vec<_> = on.map(|(a, b)| Ok((a?, b?))).collect::<Result<_>>()?;
        let ready = self
            .filters
            .extract_if(.., |filter| filter.reads & !inputs == 0);
        let condition = conjunction_opt(ready.map(|filter| filter.expr));
        let filter = condition
            .map(|condition| self.filter(&condition, &left, &right))
            .transpose()?;

        let is_open = |class: &&Vec<Placed>| class.iter().any(|key| key.reads & inputs == 0);
        let later_keys = self.classes.iter().filter(is_open).flatten();
        let later = later_keys
            .chain(&self.filters)
            .flat_map(|own| collect_columns(&own.expr));
        let needed: BTreeSet<_> = later
            .map(|column| column.index())
            .chain(self.output.iter().copied())
            .collect();
        let mut columns = [left.columns, right.columns].concat();
        let kept = Some(
            columns
                .iter()
                .positions(|column| needed.contains(column))
                .collect_vec(),
        );
        let plan: Plan = match (on.is_empty(), filter) {
            (true, None) => Arc::new(CrossJoinExec::new(left.plan, right.plan)),
            (true, filter) => Arc::new(NestedLoopJoinExec::try_new(
                left.plan,
                right.plan,
                filter,
                &JoinType::Inner,
                kept,
            )?),
            (false, filter) => HashJoinExecBuilder::new(left.plan, right.plan, on, JoinType::Inner)
                .with_filter(filter)
                .with_projection(kept)
                .build_exec()?,
        };
        if !plan.is::<CrossJoinExec>() {
            columns.retain(|column| needed.contains(column));
        }
        let plan = choose_sides(plan, left.rows, right.rows, options)?;
        Ok(Part {
            plan,
            inputs,
            columns,
            rows,
        })
    }

    fn filter(&self, condition: &PhysicalExprRef, left: &Part, right: &Part) -> Result<JoinFilter> {
        let read = collect_columns(condition)
            .iter()
            .map(Column::index)
            .collect_vec();
        let (mut columns, mut places) = (Vec::new(), Vec::new());
        for (side, part) in [(JoinSide::Left, left), (JoinSide::Right, right)] {
            for index in part
                .columns
                .iter()
                .positions(|column| read.contains(column))
            {
                columns.push(part.columns[index]);
                places.push(ColumnIndex { index, side });
            }
        }
        let fields = columns
            .iter()
            .map(|column| Arc::clone(&self.fields[*column]));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        Ok(JoinFilter::new(
            renumbered(condition, |column| place_in(&columns, column))?,
            places,
            schema,
        ))
    }
}
