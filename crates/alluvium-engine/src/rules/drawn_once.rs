//! Computing a volatile value only once when a generated column depends on it.
//!
//! If `a` is set to `rand()` and `b` is generated as `a * 2`, inlining `a` would draw two numbers.
//! So the value is marked, and moved into a projection below the one that uses it.

use std::collections::BTreeMap;

use alluvium_spark::project;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use uuid::Uuid;

const PREFIX: &str = "__alluvium_shared_";

/// The marked values that were extracted from expressions, by the name of their temporary column.
#[derive(Default)]
pub struct DrawnOnce(BTreeMap<String, Expr>);

impl DrawnOnce {
    /// Marks `value`, so that all copies of the returned expression share one evaluation.
    pub(super) fn mark(value: Expr) -> Expr {
        value.alias(format!("{PREFIX}{}", Uuid::new_v4().simple()))
    }

    /// Replaces the marked parts of `value` by column references. `guard` wraps each extracted
    /// part, for example in a `CASE` that limits it to the rows of one MERGE clause.
    pub fn take_from(&mut self, value: Expr, guard: impl Fn(Expr) -> Expr) -> Result<Expr> {
        let taken = value.transform_down(|part| match part {
            Expr::Alias(marked) if marked.name.starts_with(PREFIX) => {
                self.0.insert(marked.name.clone(), guard(*marked.expr));
                Ok(Transformed::yes(ident(marked.name)))
            }
            other => Ok(Transformed::no(other)),
        })?;
        Ok(taken.data)
    }

    /// Adds the extracted values to `rows` as columns.
    pub fn add_to(self, rows: LogicalPlan) -> Result<LogicalPlan> {
        if self.0.is_empty() {
            return Ok(rows);
        }
        let columns = rows.schema().columns().into_iter().map(Expr::Column);
        project(
            rows,
            columns
                .chain(self.0.into_iter().map(|(name, value)| value.alias(name)))
                .collect(),
        )
    }

    /// Projects `rows` to `values`, computing each marked part once.
    pub fn project(
        rows: LogicalPlan,
        values: impl IntoIterator<Item = Expr>,
    ) -> Result<LogicalPlan> {
        let mut shared = Self::default();
        let values = values
            .into_iter()
            .map(|value| shared.take_from(value, |part| part))
            .collect::<Result<_>>()?;
        project(shared.add_to(rows)?, values)
    }
}
