//! `delete`, `update` and `merge`.

use alluvium_engine::bind::GIVEN_ROWS;
use alluvium_engine::transaction::Operation;
use alluvium_error::bail;
use alluvium_log::TableDescriptor;
use alluvium_sql::{
    Assignment, ColumnPath, Delete, Merge, MergeAction, MergeClause, Statement, Update, When, trees,
};
use datafusion::common::{Column, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, try_cast};
use pyo3::prelude::*;
use serde_json::{Value, json};

use super::call::{Call, Columns, Options, Report, SOURCE, TARGET};
use super::table::Table;
use crate::expressions::Expression;
use crate::fitting::{delta_type, fitted};
use crate::frames::Frame;

type Updates = Vec<(String, Expression)>;

#[pyfunction]
pub fn delete(
    py: Python,
    table: &Table,
    options: Options,
    predicate: Option<Expression>,
) -> PyResult<Report> {
    Call::make(py, table, options, async move |mut call| {
        let predicate = call.predicate(predicate)?.map(|given| given.expr);
        let delete = Delete {
            with: None,
            target: call.target(),
            predicate,
        };
        call.run(Operation::Delete, Statement::Delete(Box::new(delete)))
            .await
    })
}

#[pyfunction]
pub fn update(
    py: Python,
    table: &Table,
    options: Options,
    updates: Updates,
    predicate: Option<Expression>,
    nulls_misfits: bool,
) -> PyResult<Report> {
    Call::make(py, table, options, async move |mut call| {
        let (columns, predicate) = (
            call.columns()?,
            call.predicate(predicate)?.map(|given| given.expr),
        );
        let values = planned(&call, &updates, &columns, None)?;
        let assignments = assignments(&mut call, values, &columns, nulls_misfits)?;
        let update = Update {
            with: None,
            target: call.target(),
            predicate,
            assignments,
        };
        call.run(Operation::Update, Statement::Update(Box::new(update)))
            .await
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Merging {
    predicate: Expression,
    source_alias: Option<String>,
    target_alias: Option<String>,
    merges_schema: bool,
    nulls_misfits: bool,
    clauses: Vec<Clause>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Clause {
    /// `matched`, `not_matched` or `not_matched_by_source`.
    when: String,
    deletes: bool,
    predicate: Option<Expression>,
    /// `None` takes all columns of the source but `excepted`.
    updates: Option<Updates>,
    excepted: Vec<String>,
}

#[pyfunction]
pub fn merge(
    py: Python,
    table: &Table,
    options: Options,
    source: Frame,
    merging: Merging,
) -> PyResult<Report> {
    Call::make(py, table, options, async move |mut call| {
        if merging.clauses.is_empty() {
            bail!(INVALID_PYTHON_VALUE, "a merge needs at least one clause");
        }
        let table = call.table()?;
        let adds =
            |name: &str| merging.merges_schema && table.descriptor().schema().field(name).is_none();
        let rows = fitted(
            source.into_plan(call.state.config().target_partitions())?,
            |field| match adds(field.name()) {
                true => Ok(super::schema::of_arrow(field)?.data_type.to_arrow()),
                false => Ok(delta_type(field)?.to_arrow()),
            },
        )?;
        let source = Columns::of(
            rows.schema().inner(),
            merging.source_alias.as_deref(),
            Some(SOURCE),
        )?;
        let target = Columns::of(
            &table.descriptor().arrow_schema(),
            merging.target_alias.as_deref(),
            Some(TARGET),
        )?;
        let (both, only_source, only_target) = (
            source.join(&target)?,
            source.join(&target.absent())?,
            source.absent().join(&target)?,
        );
        call.request.rows = Some(rows);
        let on = call.condition(&merging.predicate, &both)?;
        call.parameters
            .extend([("predicate", on.sql.clone()), ("mergePredicate", on.sql)]);
        let mut merge = Merge {
            with: None,
            target: call.target(),
            evolves_schema: merging.merges_schema,
            source: trees::table(GIVEN_ROWS, Some(SOURCE)),
            on: on.expr,
            matched: Vec::new(),
            not_matched: Vec::new(),
            not_matched_by_source: Vec::new(),
        };
        for (when, name, parameter, columns) in [
            (When::Matched, "matched", "matchedPredicates", &both),
            (
                When::NotMatched,
                "not_matched",
                "notMatchedPredicates",
                &only_source,
            ),
            (
                When::NotMatchedBySource,
                "not_matched_by_source",
                "notMatchedBySourcePredicates",
                &only_target,
            ),
        ] {
            let mut shown = Vec::new();
            for clause in merging.clauses.iter().filter(|clause| clause.when == name) {
                let condition = clause
                    .predicate
                    .as_ref()
                    .map(|text| call.condition(text, columns))
                    .transpose()?;
                let values = match &clause.updates {
                    Some(updates) => {
                        planned(&call, updates, columns, merging.target_alias.as_deref())?
                    }
                    None => all_of(
                        &source,
                        table.descriptor(),
                        &clause.excepted,
                        merging.merges_schema,
                    ),
                };
                let mut assigned =
                    || assignments(&mut call, values.clone(), columns, merging.nulls_misfits);
                let (action, verb) = match when {
                    _ if clause.deletes => (MergeAction::Delete, "delete"),
                    When::NotMatched => (MergeAction::Insert(assigned()?), "insert"),
                    _ => (MergeAction::Update(assigned()?), "update"),
                };
                shown.push(match &condition {
                    Some(condition) => json!({"actionType": verb, "predicate": condition.sql}),
                    None => json!({"actionType": verb}),
                });
                merge.add_clause(
                    when,
                    MergeClause {
                        condition: condition.map(|given| given.expr),
                        action,
                    },
                )?;
                // No row gets to a later clause.
                if clause.predicate.is_none() {
                    break;
                }
            }
            call.parameters
                .push((parameter, Value::from(shown).to_string()));
        }
        let files = table.snapshot.totals().await?.num_files.unsigned_abs();
        let (mut metrics, rows) = call
            .run(Operation::Merge, Statement::Merge(Box::new(merge)))
            .await?;
        metrics.insert("numFilesBefore".to_owned(), files);
        Ok((metrics, rows))
    })
}

/// A value for each column of the source that the table has, or is to get.
fn all_of(
    source: &Columns,
    table: &TableDescriptor,
    excepted: &[String],
    adds: bool,
) -> Vec<(ColumnPath, Expr)> {
    let is_taken = |column: &Column| {
        !excepted.contains(&column.name) && (adds || table.schema().field(&column.name).is_some())
    };
    let columns = source.schema.columns().into_iter().filter(is_taken);
    columns
        .map(|column| (vec![column.name.clone()], Expr::Column(column)))
        .collect()
}

/// A key is a column's name as it is, or a path as SQL spells it, with or without the table's `alias`.
fn planned(
    call: &Call,
    updates: &Updates,
    columns: &Columns,
    alias: Option<&str>,
) -> Result<Vec<(ColumnPath, Expr)>> {
    let table = call.table()?;
    let value = |(key, value): &(String, Expression)| {
        let mut path = match table.descriptor().schema().field(key) {
            Some(_) => vec![key.clone()],
            None => {
                let column = Column::from_qualified_name_ignore_case(key);
                column
                    .relation
                    .iter()
                    .flat_map(TableReference::to_vec)
                    .chain([column.name.clone()])
                    .collect()
            }
        };
        if path.len() > 1 && Some(path[0].as_str()) == alias {
            path.remove(0);
        }
        Ok((path, value.plan(&call.state, &columns.schema)?))
    };
    updates.iter().map(value).collect()
}

/// Nested values are left to the statement, which matches their fields by name.
fn assignments(
    call: &mut Call,
    values: Vec<(ColumnPath, Expr)>,
    columns: &Columns,
    nulls_misfits: bool,
) -> Result<Vec<Assignment>> {
    if values.is_empty() {
        bail!(
            INVALID_PYTHON_VALUE,
            "no column of the table is given a value"
        );
    }
    let table = call.table()?;
    let assignment = |(path, value): (ColumnPath, Expr)| {
        let field = table
            .descriptor()
            .schema()
            .along(&path)
            .ok()
            .and_then(|mut fields| fields.pop());
        let wanted = field.map(|field| field.data_type.to_arrow());
        let given = value.get_type(&columns.schema)?;
        let value = match wanted.filter(|wanted| !wanted.is_nested() && *wanted != given) {
            Some(wanted) if nulls_misfits => try_cast(value, wanted),
            Some(wanted) => cast(value, wanted),
            None => value,
        };
        Ok(Assignment {
            path,
            value: call.embed(value, columns)?,
        })
    };
    values.into_iter().map(assignment).collect()
}
