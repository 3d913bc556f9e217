//! Detects whether a stored query still means what it did at the last refresh. It may not: a view
//! that it reads was redefined, a column changed type, or `current_date()` has moved on.
//!
//! The digest is stored, so it hashes the inputs of planning rather than the plan, whose form
//! changes between DataFusion versions. A needless mismatch only costs one full refresh.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alluvium_catalog::View;
use alluvium_log::Snapshot;
use arrow::util::display::array_value_to_string;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use serde_json::json;
use twox_hash::XxHash3_128;

/// The digest of `query`, which reads `tables` and `views`. The SQL text is left out, since
/// changing it resets the view's progress anyway.
pub(super) fn of(
    query: &LogicalPlan,
    tables: &[Arc<Snapshot>],
    views: &BTreeMap<String, Arc<View>>,
) -> Result<String> {
    // Keep the scan order, so that the digest changes if two tables swap names.
    let tables = tables.iter().map(|table| {
        let fields = table.table().schema().fields.iter();
        let columns = fields.map(|field| json!([field.name, field.data_type.to_string()]));
        json!([table.table().metadata().id, Vec::from_iter(columns)])
    });
    let views = views.iter().map(|(name, view)| {
        let columns =
            (view.columns.iter()).map(|column| [&column.name, &column.source, &column.data_type]);
        json!([
            name,
            view.sql,
            view.catalog,
            view.schema,
            view.time_zone,
            view.folder,
            Vec::from_iter(columns)
        ])
    });
    let inputs = json!([
        Vec::from_iter(tables),
        Vec::from_iter(views),
        constants(query)?
    ]);
    Ok(format!(
        "{:032x}",
        XxHash3_128::oneshot(inputs.to_string().as_bytes())
    ))
}

/// All literals in the plan. Functions for the current time and user are bound to literals, so this
/// captures their values.
fn constants(query: &LogicalPlan) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    query.apply_with_subqueries(|node| {
        node.apply_expressions(|root| {
            root.apply(|expr| {
                if let Expr::Literal(value, _) = expr {
                    found.insert(array_value_to_string(&value.to_array()?, 0)?);
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}
