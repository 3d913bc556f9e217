//! To move a filter below a projection, DataFusion writes out each computed column in it. If every
//! step of a chain reads the column before it twice, the filter doubles at each step.

use std::collections::{HashMap, HashSet};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::constants::unknown;

/// The parts that other columns may add to an expression when they are written out in it.
const MAX_INLINED_PARTS: usize = 64;

/// Fences off each column that would be large if it were written out, so that filters stay above it.
pub fn limit_inlining(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut sizes = Sizes::default();
    sizes.measure(&plan)?;
    if sizes.too_large.is_empty() {
        return Ok(Transformed::no(plan));
    }
    plan.transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::Projection(step) = &mut node {
            for expr in &mut step.expr {
                if let Expr::Alias(column) = expr
                    && sizes.too_large.contains(&column.name)
                    && !column.expr.is_volatile()
                {
                    *column.expr = unknown(std::mem::take(&mut column.expr));
                }
            }
        }
        Ok(Transformed::yes(node))
    })
}

/// By the names of columns, which the binder makes unique.
#[derive(Default)]
struct Sizes {
    written_out: HashMap<String, usize>,
    too_large: HashSet<String>,
}

impl Sizes {
    #[recursive::recursive]
    fn measure(&mut self, node: &LogicalPlan) -> Result<TreeNodeRecursion> {
        node.apply_children(|input| self.measure(input))?;
        node.apply_subqueries(|query| self.measure(query))?;
        if let LogicalPlan::Projection(step) = node {
            for expr in &step.expr {
                if let Expr::Alias(column) = expr {
                    self.add(&column.name, &column.expr)?;
                }
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }

    fn add(&mut self, name: &str, value: &Expr) -> Result<()> {
        let (mut own, mut inlined) = (0, 0);
        value.apply(|part| {
            match part
                .try_as_col()
                .and_then(|column| self.written_out.get(&column.name))
            {
                Some(size) => inlined += size,
                None => own += 1,
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if own > 0 && inlined > MAX_INLINED_PARTS {
            self.too_large.insert(name.to_owned());
        } else if own + inlined > 1 && !value.is_volatile() {
            self.written_out.insert(name.to_owned(), own + inlined);
        }
        Ok(())
    }
}
