//! Rows that a plan reads twice.
//!
//! DataFusion computes a part of a plan anew for each of its uses. With `uuid()`, or a `LIMIT`
//! that cuts through a tie, the uses would disagree, so such a part is computed once for all. So is an
//! aggregate that is used twice, for speed.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::streaming::PartitionStream;
use itertools::Itertools;

use super::order::{aggregate_follows_order, carry_keys, sorted_by, window_follows_order};
use super::{any_part, columns_of, keeps_all, projection};
use crate::errors::unsupported;

type SharedRows = Arc<OnceLock<Arc<dyn PartitionStream>>>;

/// A logical node whose copies all give the rows of the copy that ran first.
#[derive(Debug)]
pub struct Shared {
    input: LogicalPlan,
    /// Set by that first copy.
    pub rows: SharedRows,
}

impl Shared {
    /// Whether `node` is one, or is the limit that stands over one and cuts no row.
    pub fn is_at(node: &LogicalPlan) -> bool {
        let node = match node {
            LogicalPlan::Limit(limit) => limit.input.as_ref(),
            other => other,
        };
        matches!(node, LogicalPlan::Extension(extension) if extension.node.as_any().is::<Self>())
    }

    /// `plan`, in which the nodes whose input `has_changed` compute their rows anew.
    pub fn forget(
        plan: LogicalPlan,
        has_changed: impl Fn(&LogicalPlan) -> Result<bool>,
    ) -> Result<LogicalPlan> {
        let mut renewed = HashMap::<_, Arc<_>>::new();
        let renew = |node: LogicalPlan| {
            if let LogicalPlan::Extension(extension) = &node
                && let Some(Self { input, rows }) = extension.node.as_any().downcast_ref()
                && has_changed(input)?
            {
                let rows = Arc::clone(renewed.entry(Arc::as_ptr(rows)).or_default());
                let node = Arc::new(Self {
                    input: input.clone(),
                    rows,
                });
                return Ok(Transformed::yes(LogicalPlan::Extension(Extension { node })));
            }
            Ok(Transformed::no(node))
        };
        Ok(plan.transform_up_with_subqueries(renew)?.data)
    }
}

/// `plan`, in a form that gives the same rows wherever it is used.
pub(crate) fn repeatable(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_unshared(&plan, may_vary)? {
        return Ok(plan);
    }
    // What reads an outer row becomes part of a join, and has no rows of its own to share.
    if !plan.all_out_ref_exprs().is_empty() {
        return match has_unshared(&plan, is_random)? {
            true => Err(unsupported(
                "Using the random values of a correlated subquery twice",
            )),
            false => Ok(plan),
        };
    }
    let columns = columns_of(&plan);
    let (input, order) = carry_keys(&plan)?.unwrap_or((plan, Vec::new()));
    let node = Arc::new(Shared {
        input,
        rows: Arc::default(),
    });
    let shared = behind_limit(LogicalPlan::Extension(Extension { node }))?;
    match order.is_empty() {
        true => Ok(shared),
        false => projection(sorted_by(shared, order), columns),
    }
}

/// Computes each aggregate once that an optimized `plan` has several times, as when it reads a `WITH`
/// query twice. An aggregate gives fewer rows than it reads, so keeping them costs less than a second run.
pub fn share_repeats(plan: LogicalPlan) -> Result<LogicalPlan> {
    // Copies come from one binding, which gave their columns names that nothing else has.
    let mut copies = HashMap::<Vec<Column>, Vec<LogicalPlan>>::new();
    let mut already_shared = HashSet::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Extension(extension) = node
            && let Some(Shared { rows, .. }) = extension.node.as_any().downcast_ref()
            && !already_shared.insert(Arc::as_ptr(rows))
        {
            return Ok(TreeNodeRecursion::Jump);
        }
        let LogicalPlan::Aggregate(groups) = node else {
            return Ok(TreeNodeRecursion::Continue);
        };
        let alike = copies.entry(groups.schema.columns()).or_default();
        let is_repeat = alike.contains(node);
        alike.push(node.clone());
        Ok(if is_repeat {
            TreeNodeRecursion::Jump
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    let mut repeated = Vec::new();
    for alike in copies.values().filter(|alike| alike.len() > 1) {
        for node in alike.iter().duplicates() {
            let sources = alike.iter().filter(|copy| *copy == node).map(sources_of);
            let sources: Vec<_> = sources.try_collect()?;
            if sources.iter().all_equal()
                && node.all_out_ref_exprs().is_empty()
                && !has_unshared(node, is_random)?
            {
                repeated.push((node, Arc::default()));
            }
        }
    }
    if repeated.is_empty() {
        return Ok(plan);
    }
    share(plan, &repeated)
}

#[recursive::recursive]
fn share(plan: LogicalPlan, repeated: &[(&LogicalPlan, SharedRows)]) -> Result<LogicalPlan> {
    let rows = repeated.iter().find(|(node, _)| **node == plan);
    let inside = |part| share(part, repeated).map(Transformed::yes);
    let input = plan.map_subqueries(inside)?.data.map_children(inside)?.data;
    Ok(match rows {
        Some((_, rows)) => {
            let rows = Arc::clone(rows);
            let node = Arc::new(Shared { input, rows });
            LogicalPlan::Extension(Extension { node })
        }
        None => input,
    })
}

/// Equal plans may still read different tables, since a scan is compared without its source.
fn sources_of(plan: &LogicalPlan) -> Result<Vec<*const ()>> {
    let mut sources = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            sources.push(Arc::as_ptr(&scan.source).cast());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(sources)
}

/// Whether a node that is not shared already passes `test`.
fn has_unshared(plan: &LogicalPlan, test: fn(&LogicalPlan) -> bool) -> Result<bool> {
    let end = plan.apply_with_subqueries(|node| {
        Ok(match node {
            _ if Shared::is_at(node) => TreeNodeRecursion::Jump,
            _ if test(node) => TreeNodeRecursion::Stop,
            _ => TreeNodeRecursion::Continue,
        })
    })?;
    Ok(end == TreeNodeRecursion::Stop)
}

fn is_random(node: &LogicalPlan) -> bool {
    node.expressions().iter().any(Expr::is_volatile)
}

/// Whether the node's result depends on chance, or on the order in which threads bring its rows.
pub fn may_vary(node: &LogicalPlan) -> bool {
    let has = |exprs: &[Expr], test| exprs.iter().any(|expr| any_part(expr, test));
    // The last digits of a floating-point sum depend on the order of its terms.
    let gives_floats = |count: usize| {
        let mut results = node.schema().fields().iter().rev().take(count);
        results.any(|field| field.data_type().is_floating())
    };
    match node {
        LogicalPlan::Limit(limit) => !keeps_all(limit),
        LogicalPlan::Aggregate(groups) => {
            has(
                &groups.aggr_expr,
                aggregate_follows_order as fn(&Expr) -> bool,
            ) || gives_floats(groups.aggr_expr.len())
        }
        LogicalPlan::Window(window) => {
            has(&window.window_expr, window_follows_order) || gives_floats(window.window_expr.len())
        }
        _ => is_random(node),
    }
}

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rows, &other.rows) && self.input == other.input
    }
}

impl Eq for Shared {}

impl PartialOrd for Shared {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for Shared {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.rows).hash(state);
    }
}

impl UserDefinedLogicalNodeCore for Shared {
    fn name(&self) -> &str {
        "Shared"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = (inputs.into_iter().exactly_one())
            .map_err(|_| internal_datafusion_err!("{} takes one input", self.name()))?;
        let rows = Arc::clone(&self.rows);
        Ok(Self { input, rows })
    }
}

/// Only a limit keeps a filter that reads no column from moving into the inputs of `node`. This one
/// cuts no row.
pub(crate) fn behind_limit(node: LogicalPlan) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(node)
        .limit(0, Some(usize::MAX / 4))?
        .build()
}
