//! The join of a `MERGE`'s source and target. The join type keeps a side's unmatched rows only if a
//! clause acts on them.

use std::sync::Arc;

use alluvium_log::Add;
use alluvium_spark::has_subquery;
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::Merge;

impl Merge {
    /// Joins `source`, on the left, to the target's rows in `files` that pass the filter `keys`.
    ///
    /// With `narrows`, a semi join first reduces the target to the rows that have a match. This is
    /// for distributed plans: a join that keeps unmatched source rows must shuffle both sides,
    /// whereas the semi join needs no shuffle and leaves fewer rows to move.
    pub(super) fn join(
        &self,
        source: LogicalPlan,
        files: &Arc<[Add]>,
        keys: Option<Expr>,
        narrows: bool,
    ) -> Result<LogicalPlan> {
        let has_keys = keys.is_some();
        let mut target = self.target_rows(files, keys)?;
        if has_keys {
            let on = &self.on.expr;
            if narrows
                && self.join_type() != JoinType::Inner
                && !on.is_volatile()
                && !has_subquery(on)
            {
                target =
                    alluvium_spark::join(source.clone(), target, JoinType::RightSemi, on.clone())?;
            }
        }
        alluvium_spark::join(source, target, self.join_type(), self.on.expr.clone())
    }

    /// The rows of `files` that pass the filter on the source's `keys`.
    pub(in crate::dml) fn target_rows(
        &self,
        files: &Arc<[Add]>,
        keys: Option<Expr>,
    ) -> Result<LogicalPlan> {
        let rows = self.target.rows(files)?;
        match keys {
            Some(keys) => LogicalPlanBuilder::from(rows).filter(keys)?.build(),
            None => Ok(rows),
        }
    }

    fn join_type(&self) -> JoinType {
        match (
            self.not_matched.is_empty(),
            self.not_matched_by_source.is_empty(),
        ) {
            _ if self.only_inserts() => JoinType::LeftAnti,
            (true, true) => JoinType::Inner,
            (false, true) => JoinType::Left,
            (true, false) => JoinType::Right,
            (false, false) => JoinType::Full,
        }
    }
}
