//! Expectations (`CONSTRAINT ... EXPECT`): finds which rows of a batch violate which. Depending on
//! its `ON VIOLATION` clause, a violation warns, drops the row, quarantines it or fails the batch.

use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_engine::table;
use alluvium_error::bail;
use alluvium_exec::Spool;
use alluvium_files::Retyped;
use alluvium_spark::project;
use alluvium_sql::{OnViolation, parse_expr};
use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::functions::string::expr_fn::concat_ws;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when};
use futures::TryStreamExt;
use itertools::Itertools;

use super::derivation::Expectation;
use super::quarantine::RULE_COLUMN;

/// A batch's rows, spooled with one violation flag per expectation. The kept and the quarantined
/// rows are both read from the spool, so the query runs only once.
pub(super) struct Judged {
    rows: LogicalPlan,
    names: Vec<String>,
    /// The expressions that give a kept row's values, cast to the table's types.
    stored: Vec<Expr>,
    pub rules: Vec<Expectation>,
    pub total: u64,
    pub failures: Vec<u64>,
}

fn breaks(rule: usize) -> String {
    format!("__alluvium_breaks_{rule}")
}

impl Judged {
    pub async fn new(
        context: &Context<'_>,
        Retyped {
            rows,
            values: stored,
        }: Retyped,
        rules: Vec<Expectation>,
        exempt: Expr,
        driver: &Driver,
    ) -> Result<Self> {
        let names = rows
            .schema()
            .fields()
            .iter()
            .take(stored.len())
            .map(|field| field.name().clone())
            .collect_vec();
        let mut values = rows
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect_vec();
        let first_flag = values.len();
        for (index, rule) in rules.iter().enumerate() {
            values.push(
                bind_expectation(context, &rule.sql, &rows)?
                    .or(exempt.clone())
                    .is_not_true()
                    .alias(breaks(index)),
            );
        }
        let spool = Arc::new(
            Spool::collect(driver.stream(&project(rows, values)?).await?, &driver.task).await?,
        );
        let (mut failures, mut batches) = (vec![0; rules.len()], spool.read());
        while let Some(batch) = batches.try_next().await? {
            for ((rule, flags), failed) in rules
                .iter()
                .zip(&batch.columns()[first_flag..])
                .zip(&mut failures)
            {
                *failed += flags.as_boolean().true_count() as u64;
                if let Some(row) = flags
                    .as_boolean()
                    .values()
                    .set_indices()
                    .next()
                    .filter(|_| rule.on_violation == OnViolation::Fail)
                {
                    let values =
                        names.iter().zip(batch.columns()).map(|(name, column)| {
                            match column.is_null(row) {
                                true => format!("{name} = NULL"),
                                false => format!(
                                    "{name} = {}",
                                    array_value_to_string(column, row).unwrap_or_default()
                                ),
                            }
                        });
                    bail!(
                        EXPECTATION_VIOLATION,
                        "the expectation {} ({}) is violated by the row with {}, so its batch was \
                         not written",
                        rule.name,
                        rule.sql,
                        values.collect_vec().join(", ")
                    );
                }
            }
        }
        Ok(Self {
            total: spool.num_rows() as u64,
            rows: table::scan("judged rows".to_owned(), spool)?.build()?,
            names,
            stored: unnormalize_cols(stored),
            rules,
            failures,
        })
    }

    fn flags(&self, actions: &'static [OnViolation]) -> impl Iterator<Item = (Expr, &Expectation)> {
        self.rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| actions.contains(&rule.on_violation))
            .map(|(index, rule)| (ident(breaks(index)), rule))
    }

    fn select(&self, condition: Expr, values: impl Iterator<Item = Expr>) -> Result<LogicalPlan> {
        LogicalPlanBuilder::from(self.rows.clone())
            .filter(condition)?
            .project(values)?
            .build()
    }

    pub fn kept(&self) -> Result<LogicalPlan> {
        self.select(
            self.flags(&[OnViolation::Drop, OnViolation::Quarantine])
                .fold(lit(true), |kept, (broken, _)| kept.and(!broken)),
            self.stored.iter().cloned(),
        )
    }

    /// The rows to quarantine, with a column that names the expectations they violate. `None` if no
    /// expectation quarantines rows.
    pub fn quarantined(&self) -> Result<Option<LogicalPlan>> {
        let flags = || self.flags(&[OnViolation::Quarantine]);
        let names = flags()
            .map(|(broken, rule)| when(broken, lit(&rule.name)).end())
            .collect::<Result<_>>()?;
        let rule = cast(concat_ws(lit(","), names), DataType::Utf8View).alias(RULE_COLUMN);
        flags()
            .map(|(broken, _)| broken)
            .reduce(Expr::or)
            .map(|broken| self.select(broken, self.names.iter().map(ident).chain([rule])))
            .transpose()
    }
}

pub(super) fn bind_expectation(context: &Context, sql: &str, rows: &LogicalPlan) -> Result<Expr> {
    context
        .expr_binder()
        .condition(&parse_expr(sql)?, rows.schema())
}
