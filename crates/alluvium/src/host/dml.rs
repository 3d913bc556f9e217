//! DataFusion's DML on Delta tables, turned into Alluvium's commands.
//!
//! This happens in the analyzer, because the optimizer may turn the filter of a DELETE into a
//! join or an empty relation, and DataFusion then tells the table to delete every row.

use std::fmt;
use std::sync::Arc;

use alluvium_commands::dml::delete::Delete;
use alluvium_commands::dml::insert::{Insert, InsertMode};
use alluvium_commands::dml::merge::{Clause, ClauseAction, Merge};
use alluvium_commands::dml::update::Update;
use alluvium_engine::bind::Context;
use alluvium_engine::command::{Command, Driver, Outcome, command_plan, run_until_committed};
use alluvium_engine::live::{LiveTable, is_omitted};
use alluvium_engine::plan::can_be_read_again;
use alluvium_engine::rules::{NewValues, Target};
use alluvium_engine::table::{Condition, require_column};
use alluvium_engine::transaction::Transaction;
use alluvium_engine::{Work, live};
use alluvium_exec::source_as;
use alluvium_spark::StructMatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, TableReference};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::{
    InsertOp, MergeIntoAction, MergeIntoClause, MergeIntoClauseKind, MergeIntoOp,
};
use datafusion::logical_expr::{DmlStatement, Expr, ExprSchemable, LogicalPlan, WriteOp};
use datafusion::optimizer::AnalyzerRule;

use crate::dispatch::failing_transaction;
use crate::errors;

#[derive(Debug)]
pub(super) struct TakeOverDml;

impl AnalyzerRule for TakeOverDml {
    fn name(&self) -> &str {
        "delta_dml"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let take_over = |node| match node {
            LogicalPlan::Dml(dml) => match source_as::<LiveTable>(&dml.target) {
                Some(table) => command_plan(HostDml { table, dml }).map(Transformed::yes),
                None => Ok(Transformed::no(LogicalPlan::Dml(dml))),
            },
            other => Ok(Transformed::no(other)),
        };
        plan.transform_up(take_over).data()
    }
}

/// Binds when it runs, so that a kept DataFrame acts on the table's newest version.
struct HostDml {
    table: Arc<LiveTable>,
    dml: DmlStatement,
}

impl HostDml {
    fn bind<'a>(
        &'a self,
        state: &'a SessionState,
        transaction: Arc<Transaction>,
    ) -> Work<'a, Box<dyn Command>> {
        Box::pin(async move { self.bind_in(state, &transaction).await })
    }

    async fn bind_in(
        &self,
        state: &SessionState,
        transaction: &Transaction,
    ) -> Result<Box<dyn Command>> {
        let table = self.table.current(transaction).await?;
        let plan = LogicalPlan::Dml(self.dml.clone());
        let LogicalPlan::Dml(dml) = live::pin(&plan, transaction).await? else {
            return Err(self.unsupported());
        };
        let context = Context::without_params(state)?;
        let target = |qualifier: &TableReference| Target::new(&context, table, qualifier.clone());
        let input = dml.input.as_ref();
        let filtered = |plan| filtered_table(plan).ok_or_else(|| self.unsupported());

        Ok(match (&dml.op, input) {
            (WriteOp::Insert(InsertOp::Append), _) => {
                insert(target(&dml.table_name)?, input, InsertMode::Append)?
            }
            (WriteOp::Insert(InsertOp::Overwrite), _) => {
                insert(target(&dml.table_name)?, input, InsertMode::Overwrite)?
            }
            (WriteOp::Truncate, _) => Box::new(Delete {
                target: target(&dml.table_name)?,
                condition: None,
            }),
            (WriteOp::Delete, _) => {
                let (qualifier, condition) = filtered(input)?;
                let target = target(qualifier)?;
                Box::new(Delete { target, condition })
            }
            (WriteOp::Update, LogicalPlan::Projection(new_row)) => {
                let (qualifier, condition) = filtered(&new_row.input)?;
                update(target(qualifier)?, &new_row.expr, condition)?
            }
            (WriteOp::MergeInto(clauses), _) => merge(target(&dml.table_name)?, input, clauses)?,
            _ => return Err(self.unsupported()),
        })
    }

    fn unsupported(&self) -> datafusion::error::DataFusionError {
        errors::unsupported(format!("This form of {} on a Delta table", self.dml.op))
    }
}

/// The name and the condition of a plan that is one table, filtered or not, and nothing more.
fn filtered_table(plan: &LogicalPlan) -> Option<(&TableReference, Option<Condition>)> {
    let (rows, filter) = match plan {
        LogicalPlan::Filter(filter) => (filter.input.as_ref(), Some(condition(&filter.predicate))),
        rows => (rows, None),
    };
    match rows {
        LogicalPlan::TableScan(scan) => Some((&scan.table_name, filter)),
        LogicalPlan::SubqueryAlias(aliased)
            if matches!(*aliased.input, LogicalPlan::TableScan(_)) =>
        {
            Some((&aliased.alias, filter))
        }
        _ => None,
    }
}

fn condition(expr: &Expr) -> Condition {
    Condition {
        expr: expr.clone().unalias(),
        sql: expr.human_display().to_string(),
    }
}

fn store<'a>(
    target: &Target,
    values: impl IntoIterator<Item = Result<(usize, &'a Expr)>>,
    scope: &DFSchema,
) -> Result<NewValues> {
    let store = |entry: Result<(usize, &Expr)>| {
        let (index, value) = entry?;
        let (value, from) = (value.clone().unalias(), value.get_type(scope)?);
        Ok((
            index,
            target
                .rules
                .store(index, value, &from, StructMatch::ByName)?,
        ))
    };
    values.into_iter().map(store).collect()
}

fn insert(target: Target, source: &LogicalPlan, mode: InsertMode) -> Result<Box<dyn Command>> {
    let all = 0..target.rules.fields().len();
    let mut values = target
        .rules
        .store_columns(source, all, StructMatch::ByName)?;
    if let LogicalPlan::Projection(row) = source {
        values.retain(|&index, _| !is_omitted(&row.expr[index]));
    }
    Ok(Box::new(Insert {
        rows: target.rules.project_rows(source.clone(), values)?,
        target,
        mode,
        files_per_partition: None,
    }))
}

fn update(
    target: Target,
    new_row: &[Expr],
    condition: Option<Condition>,
) -> Result<Box<dyn Command>> {
    let is_changed =
        |(index, value): &(usize, &Expr)| (*value).clone().unalias() != target.column(*index);
    let mut changed: Vec<_> = new_row.iter().enumerate().filter(is_changed).collect();
    if changed.is_empty() {
        // `SET a = a` still rewrites and counts its rows.
        changed.extend(new_row.iter().enumerate().take(1));
    }
    let values = store(&target, changed.into_iter().map(Ok), &target.scope()?)?;
    Ok(Box::new(Update {
        values: target.complete_update(values)?,
        target,
        condition,
    }))
}

fn merge(target: Target, source: &LogicalPlan, sql: &MergeIntoOp) -> Result<Box<dyn Command>> {
    let scope = target.scope()?.join(source.schema())?;
    let clauses = |kind| {
        let of_kind = sql
            .clauses
            .iter()
            .filter(|clause| clause.kind.canonical() == kind);
        of_kind
            .map(|clause| merge_clause(&target, clause, &scope))
            .collect::<Result<_>>()
    };
    Ok(Box::new(Merge {
        matched: clauses(MergeIntoClauseKind::Matched)?,
        not_matched: clauses(MergeIntoClauseKind::NotMatchedByTarget)?,
        not_matched_by_source: clauses(MergeIntoClauseKind::NotMatchedBySource)?,
        on: condition(&sql.on),
        source: source.clone(),
        target,
    }))
}

fn merge_clause(target: &Target, clause: &MergeIntoClause, scope: &DFSchema) -> Result<Clause> {
    let by_name =
        |(name, value): (&String, _)| Ok((require_column(target.descriptor(), name)?, value));
    let action = match &clause.action {
        MergeIntoAction::Delete => ClauseAction::Delete,
        MergeIntoAction::Update(set) => {
            let values = set.iter().map(|(name, value)| by_name((name, value)));
            ClauseAction::Update(target.complete_update(store(target, values, scope)?)?)
        }
        MergeIntoAction::Insert { columns, values } => {
            let values = match columns.is_empty() {
                true => store(target, values.iter().enumerate().map(Ok), scope)?,
                false => store(target, columns.iter().zip(values).map(by_name), scope)?,
            };
            ClauseAction::Insert(target.rules.complete_insert(values)?)
        }
    };
    Ok(Clause {
        condition: clause.predicate.as_ref().map(condition),
        action,
    })
}

impl fmt::Display for HostDml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.dml.op, self.dml.table_name)
    }
}

impl Command for HostDml {
    /// DataFusion's one `count` column.
    fn result_schema(&self) -> Schema {
        self.dml.output_schema.as_arrow().clone()
    }

    fn preview<'a>(&'a self, state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        let transaction = Arc::new(Transaction::current(state.config()));
        Box::pin(async move { self.bind(state, transaction).await?.preview(state).await })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let transaction = Arc::new(Transaction::current(driver.state.config()));
            let driver = &driver.in_transaction(Arc::clone(&transaction));
            let bind = |transaction| self.bind(&driver.state, transaction);
            let first = failing_transaction(&driver.state, bind(transaction)).await?;
            let counts = match can_be_read_again(&LogicalPlan::Dml(self.dml.clone()))? {
                true => run_until_committed(first.as_ref(), bind, driver).await?,
                false => driver.run(first.as_ref()).await?,
            };
            let affected = counts.iter().take(1);
            affected
                .map(|count| Ok(cast(count, &DataType::UInt64)?))
                .collect::<Result<Vec<_>>>()
                .map(Outcome::from)
        })
    }
}
