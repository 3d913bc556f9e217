//! Large aliases of a select list, which are computed once and then read as columns.
//!
//! An alias is written out wherever a later item uses it. In `a + a AS b, b + b AS c, ...` that
//! doubles the expression with each item.

use std::ops::ControlFlow;

use alluvium_sql::ast::{self, SelectItem};
use arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::operands::{is_aggregate, is_window};
use crate::names::fresh_name;
use crate::plan::{self, any_part, columns_of, has_subquery, named};
use crate::types::{Arg, same_name};

/// An alias of more parts than this becomes a step.
const MAX_REPEATED_PARTS: usize = 32;

/// Each step may read those before it. They are computed last, after aggregates and windows.
#[derive(Default)]
pub(super) struct Steps {
    names: Vec<String>,
    values: Vec<Expr>,
}

impl Steps {
    /// Whether `value` is large, and may be computed apart from the item that has it.
    pub fn suits(value: &Expr) -> Result<bool> {
        let mut parts = 0;
        value.apply(|_| {
            parts += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(parts > MAX_REPEATED_PARTS && !value.is_volatile() && !has_subquery(value))
    }

    /// Returns the column that will hold `value`, and adds it to `schema`.
    pub fn add(&mut self, value: Arg, schema: &mut DFSchema) -> Result<Arg> {
        let name = fresh_name("step");
        let field = Field::new(&name, value.data_type.clone(), true);
        schema.merge(&DFSchema::from_unqualified_fields(
            vec![field].into(),
            Default::default(),
        )?);
        self.names.push(name.clone());
        self.values.push(value.expr);
        Ok(Arg::new(named(name), value.data_type))
    }

    pub fn values(&mut self) -> &mut [Expr] {
        &mut self.values
    }

    pub fn is_read_by(&self, expr: &Expr) -> bool {
        any_part(expr, |part| {
            part.try_as_col()
                .is_some_and(|column| self.names.contains(&column.name))
        })
    }

    /// Whether an aggregate or a window function in `expr` reads a step, before that is computed.
    pub fn is_read_by_calls_in(&self, expr: &Expr) -> bool {
        let is_call = |part: &Expr| is_aggregate(part) || is_window(part);
        any_part(expr, |part| is_call(part) && self.is_read_by(part))
    }

    /// Adds the steps to the columns of `input`.
    pub fn compute(self, mut input: LogicalPlan) -> Result<LogicalPlan> {
        for (name, value) in self.names.into_iter().zip(self.values) {
            let columns = [columns_of(&input), vec![value.alias(name)]].concat();
            input = plan::project(input, columns)?;
        }
        Ok(input)
    }
}

/// Whether `name` stands in one of the `items`, whatever it means there.
pub(super) fn mentions(items: &[SelectItem], name: &str) -> bool {
    let find = |expr: &ast::Expr| match expr {
        ast::Expr::Identifier(own) if same_name(&own.value, name) => ControlFlow::Break(()),
        ast::Expr::CompoundIdentifier(path) if same_name(&path[0].value, name) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    items
        .iter()
        .any(|item| ast::visit_expressions(item, find).is_break())
}
