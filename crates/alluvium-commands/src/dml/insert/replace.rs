//! `INSERT ... REPLACE USING` and `REPLACE ON`: deletes the rows that match any new row, and writes
//! all new rows, in one commit.
//!
//! It finds its rows as a MERGE does. But many new rows may match many old ones, so the old
//! rows meet only the distinct keys of the new ones, in a semi join.

use std::fmt;

use alluvium_engine::Work;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::plan::Sink;
use alluvium_engine::results::{AFFECTED_ROWS, INSERTED_ROWS, counts, schema_of};
use alluvium_engine::rules::{NewValues, Target};
use alluvium_engine::table::{Condition, Table, column_index, column_list};
use alluvium_engine::transaction::{Commit, Metric, Operation};
use alluvium_error::bail;
use alluvium_spark::{Binder, StructMatch, columns_used, same_name};
use alluvium_sql::ast::{self, BinaryOperator, Ident, TableAlias, TableFactor};
use alluvium_sql::{Matching, trees};
use arrow::datatypes::{DataType, Schema};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{Column, JoinType};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use serde_json::json;

use super::bind::Destination;
use super::replacement;
use crate::dml::merge::{Clause, ClauseAction, Merge};
use crate::errors;

const SOURCE: &str = "__alluvium_source";

pub(super) struct Replace {
    /// Its clauses only tell which of the source's columns are needed.
    merge: Merge,
    values: NewValues,
    /// What the table's history says of the match.
    parameter: (&'static str, String),
}

pub(super) fn bind(
    binder: &Binder,
    target: Target,
    sql: &alluvium_sql::Insert,
    matching: &Matching,
) -> Result<Replace> {
    let alias = match matching {
        Matching::On {
            source_alias: Some(alias),
            ..
        } => alias,
        _ => SOURCE,
    };
    let alias = TableAlias {
        explicit: true,
        name: Ident::new(alias),
        columns: Vec::new(),
        at: None,
    };
    let mut source = binder.table_factor(&TableFactor::Derived {
        lateral: false,
        subquery: sql.source.clone(),
        alias: Some(alias),
        sample: None,
    })?;
    let (rules, none) = (&target.rules, NewValues::new());
    let destination = Destination {
        name: target.table.id.to_string(),
        rules,
        by_name: target.by_name(),
    };
    let columns = (!sql.by_name)
        .then(|| destination.listed_columns(sql, &none))
        .transpose()?;
    let values = match columns.clone() {
        None => destination.values_by_name(&source, &none)?,
        Some(columns) if columns.len() == source.schema().fields().len() => {
            rules.store_columns(&source, columns, StructMatch::ByPosition)?
        }
        Some(columns) => {
            let wanted = column_list(columns.iter().map(|index| &rules.fields()[*index]));
            return Err(errors::insert_arity(
                &destination.name,
                wanted,
                column_list(source.schema().fields()),
            )
            .into());
        }
    };
    let (condition, parameter) = match matching {
        Matching::On { condition, .. } => (
            condition.expr.clone(),
            ("replaceOnCond", condition.sql.clone()),
        ),
        Matching::Using(keys) => (
            equal_keys(keys, &target, &mut source, &values, columns.as_deref())?,
            ("replaceUsingCols", format!("({})", keys.join(", "))),
        ),
    };
    let values = rules.complete_insert(values)?;
    let on = Condition {
        expr: binder.condition(&condition, &target.scope()?.join(source.schema())?)?,
        sql: parameter.1.clone(),
    };
    let always = |action| {
        vec![Clause {
            condition: None,
            action,
        }]
    };
    let merge = Merge {
        target,
        source,
        on,
        matched: always(ClauseAction::Delete),
        not_matched: always(ClauseAction::Insert(values.clone())),
        not_matched_by_source: Vec::new(),
    };
    Ok(Replace {
        merge,
        values,
        parameter,
    })
}

/// Adds to `source` each key as it will be stored, so that a row replaces itself when it comes again.
/// As in Delta, a null equals nothing. `columns` are those that the source fills by position.
fn equal_keys(
    keys: &[String],
    target: &Target,
    source: &mut LogicalPlan,
    values: &NewValues,
    columns: Option<&[usize]>,
) -> Result<ast::Expr> {
    let (mut terms, mut all) = (
        Vec::new(),
        Vec::from_iter(source.schema().iter().map(Expr::from)),
    );
    for key in keys {
        let place = source
            .schema()
            .fields()
            .iter()
            .position(|field| same_name(field.name(), key));
        let Some((column, place)) = column_index(target.descriptor(), key).zip(place) else {
            bail!(
                UNRESOLVED_INSERT_REPLACE_USING_COLUMN,
                "REPLACE USING needs the column {key} both in the table and in the query"
            );
        };
        if columns.is_some_and(|columns| columns[place] != column) {
            bail!(
                INSERT_REPLACE_USING_DISALLOW_MISALIGNED_COLUMNS,
                "the column {key} has another place in the query than in the table; reorder the query, or add BY NAME"
            );
        }
        let stored = format!("__alluvium_key_{}", terms.len());
        all.extend(
            values
                .get(&column)
                .map(|value| value.clone().alias(&stored)),
        );
        let mut new = trees::name(&[stored]);
        if let Some(collation) = target.descriptor().schema().fields[column].collation() {
            new = ast::Expr::Collate {
                expr: Box::new(new),
                collation: vec![Ident::new(collation)].into(),
            };
        }
        terms.push(trees::binary(
            trees::name(&[target.qualifier.table().to_owned(), key.clone()]),
            BinaryOperator::Eq,
            new,
        ));
    }
    *source = alluvium_spark::project(source.clone(), all)?;
    Ok(trees::all(terms).unwrap_or_else(|| ast::Expr::value(ast::Value::Boolean(false))))
}

impl Replace {
    /// The columns of `source` that the condition uses, without repeats. A hash join visits every pair
    /// of equal keys, even if it is a semi join.
    fn distinct_keys(&self, source: LogicalPlan) -> Result<LogicalPlan> {
        let used = columns_used(&self.merge.on.expr)?;
        let keys: Vec<_> = source
            .schema()
            .iter()
            .filter(|column| used.contains(&Column::from(*column)))
            .collect();
        let types = keys
            .iter()
            .map(|(_, field)| SortField::new(field.data_type().clone()));
        if keys.is_empty() || !RowConverter::supports_fields(&types.collect::<Vec<_>>()) {
            return Ok(source);
        }
        let keys: Vec<_> = keys.into_iter().map(Expr::from).collect();
        LogicalPlanBuilder::from(source)
            .project(keys)?
            .distinct()?
            .build()
    }
}

impl fmt::Display for Replace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "INSERT INTO {} REPLACE {}",
            self.merge.target.table.id, self.parameter.1
        )
    }
}

impl Command for Replace {
    fn target(&self) -> Option<&Table> {
        Some(&self.merge.target.table)
    }

    fn result_schema(&self) -> Schema {
        schema_of(DataType::Int64, &[AFFECTED_ROWS, INSERTED_ROWS])
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let target = &self.merge.target;
            target.table.check_removable()?;
            let mut commit = Commit::to(&target.table, Operation::Write);
            if !driver.claim_version(&mut commit)? {
                return Ok(counts(&[0, 0]).into());
            }
            commit.parameter("mode", "Overwrite");
            commit.parameter("partitionBy", json!([]));
            commit.parameter(self.parameter.0, &self.parameter.1);
            let (source, files, state) = self.merge.prepare(&mut commit, driver).await?;
            let (new, write) = (
                target
                    .rules
                    .project_complete(source.plan.clone(), self.values.clone())?,
                target.write_spec(&state)?,
            );
            let phase = if files.is_empty() {
                Sink::Write(write).over(new)?
            } else {
                let old = self.merge.target_rows(&files, source.keys)?;
                let deleted = alluvium_spark::join(
                    self.distinct_keys(source.plan)?,
                    old,
                    JoinType::RightSemi,
                    self.merge.on.expr.clone(),
                )?;
                replacement(target, &files, deleted, new, write, &state)?
            };
            let outcome = driver.with_state(state).write(&phase).await?;
            commit.add_written(outcome.actions);
            let (files, rows) = (commit.files(), outcome.counts);
            commit.metrics(files.write_metrics(rows.inserted + rows.copied));
            commit.metrics(files.removal_metrics());
            commit.metrics([
                (Metric::NumDeletedRows, rows.deleted),
                (Metric::NumCopiedRows, rows.copied),
                (Metric::NumAddedChangeFiles, files.change_files),
            ]);
            target.complete(&mut commit)?;
            Ok(Outcome::staged(
                commit,
                counts(&[rows.inserted, rows.inserted]),
            ))
        })
    }
}
