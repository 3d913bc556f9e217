//! What aggregates and windows share: finding them in expressions, and computing their inputs.

use std::collections::{HashMap, HashSet};

use alluvium_error::{Error, class};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::names::fresh_name;
use crate::plan;
use crate::plan::{any_part, named};

pub(super) fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(_))
}

pub(super) fn is_window(expr: &Expr) -> bool {
    matches!(expr, Expr::WindowFunction(_))
}

pub(super) fn has_aggregate(expr: &Expr) -> bool {
    any_part(expr, is_aggregate)
}

pub(super) fn has_window(expr: &Expr) -> bool {
    any_part(expr, is_window)
}

/// Refuses aggregates and window functions in `place`.
pub(super) fn check_row_wise(expr: &Expr, place: &str) -> Result<()> {
    if !has_aggregate(expr) && !has_window(expr) {
        return Ok(());
    }
    let class = match place {
        "WHERE" if has_window(expr) => class::WINDOW_FUNCTION_NOT_ALLOWED_IN_CLAUSE,
        "WHERE" => class::INVALID_WHERE_CONDITION,
        _ => class::UNSUPPORTED_EXPR_FOR_OPERATOR,
    };
    Err(Error::new(class, format!(
        "{place} cannot hold an aggregate or a window function. Use HAVING, QUALIFY or a subquery."
    )).into())
}

/// Distinct expressions, in the order first seen, each under a fresh name.
#[derive(Default)]
pub(super) struct Named {
    names: HashMap<Expr, String>,
    pub entries: Vec<(Expr, String)>,
}

impl Named {
    /// The column that will hold `expr`.
    pub fn add(&mut self, expr: Expr, hint: &str) -> Expr {
        let name = self.names.entry(expr).or_insert_with_key(|expr| {
            let name = fresh_name(hint);
            self.entries.push((expr.clone(), name.clone()));
            name
        });
        named(name.as_str())
    }

    /// Like [`Self::add`], but a column or a literal stands for itself.
    pub fn operand(&mut self, expr: Expr) -> Expr {
        match expr {
            Expr::Column(_) | Expr::Literal(..) => expr,
            computed => self.add(computed, "operand"),
        }
    }

    /// Takes the outermost parts of `expr` for which `test` holds, and leaves their columns.
    pub fn extract(
        &mut self,
        expr: &mut Expr,
        hint: &str,
        test: impl Fn(&Expr) -> bool,
    ) -> Result<()> {
        replace_parts(expr, |part| {
            Ok(test(part).then(|| self.add(part.clone(), hint)))
        })
    }

    /// Adds the entries to the columns of `input`.
    pub fn compute(self, input: LogicalPlan) -> Result<LogicalPlan> {
        if self.entries.is_empty() {
            return Ok(input);
        }
        let mut exprs = plan::columns_of(&input);
        exprs.extend(
            self.entries
                .into_iter()
                .map(|(expr, name)| expr.alias(name)),
        );
        plan::project(input, exprs)
    }
}

/// Replaces the outermost parts of `expr` for which `replacement` gives something.
pub(super) fn replace_parts(
    expr: &mut Expr,
    mut replacement: impl FnMut(&Expr) -> Result<Option<Expr>>,
) -> Result<()> {
    let replaced = std::mem::take(expr).transform_down(|part| {
        Ok(match replacement(&part)? {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    })?;
    *expr = replaced.data;
    Ok(())
}

/// Moves the computed operands of `calls` to `operands`. Returns the calls for a plan node, and
/// the expressions that give the node's results the names in `calls`.
pub(super) fn split_calls(calls: Named, operands: &mut Named) -> Result<(Vec<Expr>, Vec<Expr>)> {
    let (mut taken, mut nodes, mut results) = (HashSet::new(), Vec::new(), Vec::new());
    for (call, name) in calls.entries {
        let call = call
            .map_children(|operand| Ok(Transformed::yes(operands.operand(operand))))?
            .data;
        // Some of DataFusion's rules pass over a call that has an alias.
        let own_name = call.schema_name().to_string();
        if taken.insert(own_name.clone()) {
            results.push(named(own_name).alias(name));
            nodes.push(call);
        } else {
            results.push(named(&name));
            nodes.push(call.alias(name));
        }
    }
    Ok((nodes, results))
}
