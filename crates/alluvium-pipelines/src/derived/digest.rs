//! Tells whether a stored query still means what it did at the last refresh.
//!
//! The digest is stored, so it covers what went into the plan and not the plan itself, whose form
//! changes with DataFusion. A digest that differs without cause costs one full refresh.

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

/// `tables` and `views` are those that `query` reads. The query's own text is left out, since a
/// new one always starts afresh.
pub(super) fn of(
    query: &LogicalPlan,
    tables: &[Arc<Snapshot>],
    views: &BTreeMap<String, Arc<View>>,
) -> Result<String> {
    // In their order, as two tables may have swapped their names.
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

/// The time and the user enter a plan as constants, wherever the query asks for them.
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
