//! A random value that a column and a generated column both use must be computed once.

use std::collections::BTreeMap;

use alluvium_spark::project;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use uuid::Uuid;

const PREFIX: &str = "__alluvium_shared_";

/// The values that were taken out of expressions, to be computed below them.
#[derive(Default)]
pub struct Shared(BTreeMap<String, Expr>);

impl Shared {
    /// All copies of the result stand for one value.
    pub(super) fn mark(value: Expr) -> Expr {
        value.alias(format!("{PREFIX}{}", Uuid::new_v4().simple()))
    }

    /// Replaces the marked parts of `value` by columns, which are computed as `guard` says.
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

    /// A projection of `values`, which may have marked parts.
    pub(super) fn project(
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
