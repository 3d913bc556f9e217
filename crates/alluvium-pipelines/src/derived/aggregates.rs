//! Incremental refresh of a materialized view that aggregates.
//!
//! Each group's running totals are stored in a file beside the view's log. A refresh adds the
//! totals of the inserted rows and subtracts those of the deleted rows. The part of the query above
//! the aggregation (`HAVING`, `ORDER BY`, `LIMIT`) is then run again on all the totals.

use std::sync::Arc;

use alluvium_engine::table;
use alluvium_exec::Spool;
use alluvium_log::TableLocation;
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::expr_fn::{count, sum};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, ident,
    lit, when,
};
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use uuid::Uuid;

use crate::source::ledger::OWN_FOLDER;

/// Totals are loaded into memory, so larger ones are not stored, and each refresh is then a full
/// one.
const MAX_TOTALS_BYTES: usize = 256 << 20;
const WHOLE_NUMBER: DataType = DataType::Decimal256(76, 0);
const ROWS: &str = "rows";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Count,
    Sum,
    Mean,
    Extreme,
}

/// One aggregate call of the query, and how it is maintained.
#[derive(Clone)]
struct Measure {
    kind: Kind,
    /// The aggregate that is stored, such as `sum(x)` for `avg(x)`. A count of the non-null values
    /// is always stored with it.
    total: AggregateFunction,
    /// Whether a deleted row can be subtracted exactly. Not so for `min`, `max` and sums of floats.
    is_reversible: bool,
}

/// An aggregation whose calls can all be maintained incrementally.
#[derive(Clone)]
pub(super) struct Grouping {
    aggregate: Aggregate,
    measures: Vec<Measure>,
}

impl Grouping {
    /// The error names what cannot be maintained incrementally, such as "grouping sets".
    pub fn new(aggregate: &Aggregate) -> Result<Self, String> {
        if aggregate
            .group_expr
            .iter()
            .any(|key| matches!(key, Expr::GroupingSet(_)))
        {
            return Err("grouping sets".to_owned());
        }
        let measure = |call: &Expr| match call.clone().unalias() {
            Expr::AggregateFunction(function) => Measure::of(function, aggregate),
            other => Err(other.to_string()),
        };
        Ok(Self {
            measures: aggregate.aggr_expr.iter().map(measure).try_collect()?,
            aggregate: aggregate.clone(),
        })
    }

    pub fn input(&self) -> &LogicalPlan {
        &self.aggregate.input
    }

    pub fn takes_deletions(&self) -> bool {
        self.measures.iter().all(|measure| measure.is_reversible)
    }

    fn keys(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.aggregate.group_expr.len()).map(|index| format!("key_{index}"))
    }

    /// Each group's totals over `rows`, which must have the schema of [`Self::input`].
    pub fn totals(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let mut calls = vec![count(lit(1)).alias(ROWS)];
        for (index, Measure { total, .. }) in self.measures.iter().enumerate() {
            calls.push(Expr::AggregateFunction(total.clone()).alias(format!("total_{index}")));
            calls.push(
                Expr::AggregateFunction(with_function(total, count_udaf()))
                    .alias(format!("count_{index}")),
            );
        }
        let grouped = LogicalPlan::Aggregate(Aggregate::try_new(
            Arc::new(rows),
            self.aggregate.group_expr.clone(),
            calls,
        )?);
        let mut keys = self.keys();
        let named = grouped.schema().columns().into_iter().map(|column| {
            let name = keys.next().unwrap_or_else(|| column.name.clone());
            Expr::Column(column).alias(name)
        });
        LogicalPlanBuilder::from(grouped.clone())
            .project(named)?
            .build()
    }

    /// The `old` totals, plus the totals of the `added` rows, minus those of the `removed` rows.
    /// Groups that have no rows left are dropped.
    pub fn merged(
        &self,
        old: LogicalPlan,
        added: LogicalPlan,
        removed: Option<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let mut parts = LogicalPlanBuilder::from(old).union(self.totals(added)?)?;
        let numbers = parts.schema().fields()[self.aggregate.group_expr.len()..].to_vec();
        if let Some(removed) = removed {
            let negated = self.keys().map(ident).chain(
                numbers
                    .iter()
                    .map(|field| (-ident(field.name())).alias(field.name())),
            );
            parts = parts.union(
                LogicalPlanBuilder::from(self.totals(removed)?)
                    .project(negated)?
                    .build()?,
            )?;
        }
        let mut calls = vec![sum(ident(ROWS))];
        for (index, measure) in self.measures.iter().enumerate() {
            let total = ident(format!("total_{index}"));
            calls.push(if measure.kind != Kind::Count {
                measure.total.func.call(vec![total])
            } else {
                sum(total)
            });
            calls.push(sum(ident(format!("count_{index}"))));
        }
        let calls = calls
            .into_iter()
            .zip(&numbers)
            .map(|(call, field)| call.alias(format!("new_{}", field.name())));
        let renamed = numbers.iter().map(|field| {
            cast(
                ident(format!("new_{}", field.name())),
                field.data_type().clone(),
            )
            .alias(field.name())
        });
        let merged = parts
            .aggregate(self.keys().map(ident), calls)?
            .project(self.keys().map(ident).chain(renamed))?;
        match self.aggregate.group_expr.is_empty() {
            true => merged.build(),
            false => merged.filter(ident(ROWS).gt(lit(0_i64)))?.build(),
        }
    }

    /// `query` with its `Aggregate` node replaced by a projection of `totals`.
    pub fn answer(&self, query: &LogicalPlan, totals: LogicalPlan) -> Result<LogicalPlan> {
        let mut values = self.keys().map(ident).collect_vec();
        for (index, measure) in self.measures.iter().enumerate() {
            let (total, count) = (
                ident(format!("total_{index}")),
                ident(format!("count_{index}")),
            );
            let has_values = count.clone().gt(lit(0_i64));
            values.push(match measure.kind {
                Kind::Count => coalesce(vec![total, lit(0_i64)]),
                Kind::Extreme => total,
                Kind::Sum => when(has_values, total).end()?,
                Kind::Mean => when(
                    has_values,
                    cast(total, DataType::Float64) / cast(count, DataType::Float64),
                )
                .end()?,
            });
        }
        let named = values.into_iter().zip(self.aggregate.schema.iter());
        let named = named.map(|(value, (qualifier, field))| {
            cast(value, field.data_type().clone()).alias_qualified(qualifier.cloned(), field.name())
        });
        let groups = LogicalPlanBuilder::from(totals).project(named)?.build()?;
        let answered = query.clone().transform_down(|node| match &node {
            LogicalPlan::Aggregate(found) if *found == self.aggregate => {
                Ok(Transformed::yes(groups.clone()))
            }
            _ => Ok(Transformed::no(node)),
        });
        super::row_changes::with_new_schemas(answered?.data)
    }
}

fn with_function(call: &AggregateFunction, func: Arc<AggregateUDF>) -> AggregateFunction {
    AggregateFunction {
        func,
        params: call.params.clone(),
    }
}

impl Measure {
    fn of(call: AggregateFunction, aggregate: &Aggregate) -> Result<Self, String> {
        let (name, input) = (call.func.name().to_owned(), aggregate.input.as_ref());
        let result = Expr::AggregateFunction(call.clone())
            .get_type(input.schema())
            .map_err(|_| name.clone())?;
        let (kind, total, is_reversible) = match (name.as_str(), call.params.args.as_slice()) {
            _ if call.params.distinct => return Err(format!("{name}(DISTINCT ...)")),
            ("count", [_]) => (Kind::Count, call, true),
            ("sum", [_]) => (Kind::Sum, call, !result.is_floating()),
            ("min" | "max", [_]) => (Kind::Extreme, call, false),
            ("avg", [values]) if is_whole_number(values, input) => {
                let mut total = with_function(&call, sum_udaf());
                total.params.args = vec![cast(values.clone(), WHOLE_NUMBER)];
                (Kind::Mean, total, true)
            }
            ("avg", [_]) => (Kind::Mean, with_function(&call, sum_udaf()), false),
            _ => return Err(format!("the aggregate function {name}")),
        };
        Ok(Self {
            kind,
            total,
            is_reversible,
        })
    }
}

/// Whether `values` is a column that `input` casts from integers.
fn is_whole_number(values: &Expr, input: &LogicalPlan) -> bool {
    let (Expr::Column(column), LogicalPlan::Projection(projection)) = (values, input) else {
        return false;
    };
    let source = projection
        .schema
        .maybe_index_of_column(column)
        .map(|index| projection.expr[index].clone().unalias());
    matches!(source, Some(Expr::Cast(cast)) if cast.expr.get_type(projection.input.schema()).is_ok_and(|from| from.is_integer()))
}

fn path(view: &TableLocation, name: &str) -> Path {
    view.root()
        .clone()
        .join(OWN_FOLDER)
        .join("totals")
        .join(name)
}

pub(super) async fn load_totals(view: &TableLocation, name: &str) -> Result<LogicalPlan> {
    let bytes = view.store().get(&path(view, name)).await?.bytes().await?;
    let reader = StreamReader::try_new(bytes.as_ref(), None)?;
    let rows = MemTable::try_new(reader.schema(), vec![reader.try_collect()?])?;
    table::scan("totals".to_owned(), Arc::new(rows))?.build()
}

/// Returns the new file's name, unless the totals are too large to keep.
pub(super) async fn save_totals(view: &TableLocation, totals: &Spool) -> Result<Option<String>> {
    if totals.is_spilled()
        || totals.num_rows().saturating_mul(totals.row_bytes()) > MAX_TOTALS_BYTES
    {
        return Ok(None);
    }
    let (mut writer, mut batches) = (
        StreamWriter::try_new(Vec::new(), &totals.schema())?,
        totals.read(),
    );
    while let Some(batch) = batches.try_next().await? {
        writer.write(&batch)?;
    }
    let name = format!("{}.arrows", Uuid::new_v4());
    view.store()
        .put(&path(view, &name), writer.into_inner()?.into())
        .await?;
    Ok(Some(name))
}

/// Errors are ignored, since a leftover file only takes space.
pub(super) async fn delete_totals(view: &TableLocation, name: Option<&str>) {
    if let Some(name) = name {
        let _ = view.store().delete(&path(view, name)).await;
    }
}
