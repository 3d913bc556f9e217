//! The items of `FROM`: tables, subqueries, table functions, samples and lateral views.

use alluvium_error::{bail, err};
use alluvium_sql::ast::{self, FunctionArg, TableFactor, TableSampleKind, TableSampleUnit};
use alluvium_sql::trees::Watermark;
use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlanBuilder, lit};
use itertools::Itertools;

use super::call::{function_name, path_of};
use super::generator::{self, Generator};
use super::operands::check_row_wise;
use super::rows::{Rows, full_name};
use super::scope::Scope;
use super::{Binder, constant};
use crate::coerce::implicit_cast;
use crate::errors::unsupported;
use crate::plan;

impl Binder<'_> {
    pub(super) fn bind_from(
        &self,
        tables: &[ast::TableWithJoins],
        views: &[ast::LateralView],
        outer: Option<&Scope>,
    ) -> Result<Rows> {
        let mut rows = None;
        for table in tables {
            // A comma binds as tightly as JOIN does.
            let first = match rows {
                None => self.bind_factor(&table.relation, outer)?,
                Some(left) => self.bind_join(
                    left,
                    &table.relation,
                    JoinType::Inner,
                    &ast::JoinConstraint::None,
                    outer,
                )?,
            };
            rows = Some(self.add_joins(first, &table.joins, outer)?);
        }
        let mut rows = rows.map_or_else(Rows::unit, Ok)?;
        for view in views {
            let generator = Scope::of(self, &rows, outer).generator_call(&view.lateral_view)?;
            let mut generator = generator.ok_or_else(|| {
                err!(
                    UNSUPPORTED_GENERATOR::NOT_GENERATOR,
                    "LATERAL VIEW needs a generator such as `explode`, not `{}`.",
                    view.lateral_view
                )
            })?;
            generator.outer |= view.outer;
            generator.rename(view.lateral_col_alias.iter())?;
            let mut generated = generate(rows.plan, generator)?;
            generated.qualify(&owned_path(&view.lateral_view_name));
            rows.plan = generated.plan;
            rows.columns.extend(generated.columns);
        }
        Ok(rows)
    }

    pub(super) fn bind_factor(&self, factor: &TableFactor, outer: Option<&Scope>) -> Result<Rows> {
        let (rows, alias, sample) = match factor {
            TableFactor::Table {
                name,
                args,
                alias,
                sample,
                ..
            } => {
                let rows = match args {
                    Some(args) => self.table_function(name, &args.args, outer)?,
                    None => self.cte(factor)?,
                };
                (
                    rows.map_or_else(|| self.table(name, factor), Ok)?,
                    alias,
                    sample,
                )
            }
            TableFactor::Function {
                name, args, alias, ..
            } => {
                let rows = self.table_function(name, args, outer)?;
                (
                    rows.ok_or_else(|| unsupported(format!("LATERAL before `{name}`")))?,
                    alias,
                    &None,
                )
            }
            TableFactor::Derived {
                subquery,
                alias,
                sample,
                ..
            } => {
                let mut rows = self.bind_query(subquery, outer)?;
                rows.qualify(&[]);
                // Two names for one column are still two keys of a grouping set.
                if !rows.values().iter().all_unique() {
                    rows = rows.renewed()?;
                }
                (rows, alias, sample)
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => (self.bind_joins(table_with_joins, outer)?, alias, &None),
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source: ast::PivotValueSource::List(values),
                alias,
                ..
            } => {
                let input = self.bind_factor(table, outer)?;
                self.check_not_recursive(&input.plan, "under PIVOT")?;
                (
                    Scope::of(self, &input, outer).pivot(
                        input.plan.clone(),
                        aggregate_functions,
                        value_column,
                        values,
                    )?,
                    alias,
                    &None,
                )
            }
            TableFactor::Unpivot {
                table,
                value,
                name,
                columns,
                null_inclusion,
                alias,
            } => {
                let input = self.bind_factor(table, outer)?;
                (
                    Scope::of(self, &input, outer).unpivot(
                        input.plan.clone(),
                        value,
                        &name.value,
                        columns,
                        null_inclusion.is_some(),
                    )?,
                    alias,
                    &None,
                )
            }
            _ if let Some(clause) = Watermark::of(factor) => {
                (self.bind_watermark(&clause, outer)?, clause.alias, &None)
            }
            other => return Err(unsupported(format!("`{other}` in FROM"))),
        };
        let rows = rows.aliased(alias.as_ref())?;
        match sample {
            Some(
                TableSampleKind::BeforeTableAlias(sample)
                | TableSampleKind::AfterTableAlias(sample),
            ) => self.sample(rows, sample),
            None => Ok(rows),
        }
    }

    fn table(&self, name: &ast::ObjectName, factor: &TableFactor) -> Result<Rows> {
        let path = owned_path(name);
        let mut rows = Rows::of_relation(self.relations.resolve(factor)?, self.env)?;
        rows.qualify(&full_name(&path, self.env));
        Ok(rows)
    }

    /// `None` for a function that is neither the binder's own nor written in SQL.
    fn table_function(
        &self,
        name: &ast::ObjectName,
        arguments: &[FunctionArg],
        outer: Option<&Scope>,
    ) -> Result<Option<Rows>> {
        match function_name(name).as_str() {
            "range" => self.bind_range(arguments).map(Some),
            name if generator::NAMES.contains(&name) => {
                let generator = Scope::empty(self, outer).generator(name, arguments)?;
                generate(Rows::unit()?.plan, generator).map(Some)
            }
            _ => (self.relations.function(&name.into())?)
                .map(|function| self.call_table_function(&function, arguments, outer))
                .transpose(),
        }
    }

    fn sample(&self, mut rows: Rows, sample: &ast::TableSample) -> Result<Rows> {
        let scope = Scope::empty(self, None);
        let number = |value: crate::types::Arg| {
            let value = implicit_cast("TABLESAMPLE", 1, value, &DataType::Float64, scope.zone())?;
            let value = constant::require(&value.expr, || "The size of a sample".into())?;
            Ok::<_, datafusion::common::DataFusionError>(f64::try_from(value).unwrap_or(f64::NAN))
        };
        let fraction = match (&sample.quantity, &sample.bucket) {
            (Some(size), _) if size.unit == Some(TableSampleUnit::Rows) => {
                let count = self.row_count(&size.value, "TABLESAMPLE")?;
                rows.plan = LogicalPlanBuilder::from(rows.plan)
                    .limit(0, Some(count))?
                    .build()?;
                return Ok(rows);
            }
            (Some(size), _) => number(scope.bind(&size.value)?)? / 100.0,
            (_, Some(share)) => {
                number(scope.literal(&share.bucket)?)? / number(scope.literal(&share.total)?)?
            }
            _ => f64::NAN,
        };
        if !(0.0..=1.0).contains(&fraction) {
            bail!(
                INVALID_SAMPLE_FRACTION,
                "A sample must be from 0 to 100 percent of the rows."
            );
        }
        let seed = sample.seed.iter().map(|seed| scope.literal(&seed.value));
        let draw = scope.call("rand", seed.collect::<Result<Vec<_>>>()?)?;
        rows.plan = plan::filter(rows.plan, draw.expr.lt(lit(fraction)))?;
        Ok(rows)
    }
}

/// The generator's columns, in a plan that has those of `input` too.
pub(super) fn generate(
    input: datafusion::logical_expr::LogicalPlan,
    generator: Generator,
) -> Result<Rows> {
    generator
        .arrays
        .iter()
        .try_for_each(|array| check_row_wise(array, "A generator in FROM"))?;
    Ok(Rows {
        plan: generator.unnest(input)?,
        columns: generator.columns,
    })
}

pub(super) fn is_lateral(factor: &TableFactor) -> bool {
    matches!(
        factor,
        TableFactor::Derived { lateral: true, .. } | TableFactor::Function { .. }
    )
}

fn owned_path(name: &ast::ObjectName) -> Vec<String> {
    path_of(name).into_iter().map_into().collect()
}
