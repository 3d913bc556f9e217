//! DataFusion drops a column from sort keys and partitions if it holds it for constant.
//!
//! It goes on holding that where an outer join or a grouping set has added nulls. And the parts
//! of a union each drop their own constants from the keys, though they share one top-k threshold
//! and are merged by all keys.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, Projection, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use serde::{Deserialize, Serialize};

/// Puts a projection over `node` that hides what is known of the columns at risk.
pub(super) fn hide(mut node: LogicalPlan, plan_sorts: bool) -> Result<LogicalPlan> {
    if has_grouping_sets(&node) {
        // Else its last step takes the groups for sorted by a constant key, and ends them early.
        node = node.map_children(hide_all)?.data;
    }
    let width = node.schema().fields().len();
    let at_risk = match &node {
        LogicalPlan::Join(join) => match (join.join_type, join.left.schema().fields().len()) {
            (JoinType::Left, left) => left..width,
            (JoinType::Right, left) => 0..left,
            (JoinType::Full, _) => 0..width,
            _ => 0..0,
        },
        LogicalPlan::Aggregate(groups) if has_grouping_sets(&node) => 0..groups.group_expr_len()?,
        LogicalPlan::Union(_) if plan_sorts => 0..width,
        _ => 0..0,
    };
    hide_columns(node, at_risk)
}

/// Hides all that is known of the rows that each sort and window takes.
///
/// DataFusion leaves out a key that equals another or a constant, and may forget why once it has
/// moved a projection. It then rejects its own plan.
pub fn hide_from_sorts(plan: LogicalPlan) -> Result<LogicalPlan> {
    let hidden = plan.transform_up_with_subqueries(|node| match sorts(&node) {
        true => node.map_children(hide_all),
        false => Ok(Transformed::no(node)),
    })?;
    Ok(hidden.data)
}

/// Hides the order of the rows that a sort or a window takes, if they were grouped and then sorted.
///
/// DataFusion knows that a group's key is unique, but loses its place in a projection. With
/// `count(*)` in that place, rows sorted by it count as sorted by any further keys too.
pub(super) fn hide_order_of_groups(node: LogicalPlan) -> Result<LogicalPlan> {
    if !sorts(&node) {
        return Ok(node);
    }
    let is_grouped = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Aggregate(groups) if !groups.group_expr.is_empty()))
    };
    let sorts_groups = |node: &LogicalPlan| Ok(sorts(node) && node.exists(is_grouped)?);
    let hidden = node.map_children(|input| match input.exists(sorts_groups)? {
        true => hide_all(input),
        false => Ok(Transformed::no(input)),
    })?;
    Ok(hidden.data)
}

pub(super) fn sorts(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Sort(_) | LogicalPlan::Window(_))
}

fn has_grouping_sets(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Aggregate(groups)
        if matches!(groups.group_expr[..], [Expr::GroupingSet(_)]))
}

pub(super) fn hide_all(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let all = 0..node.schema().fields().len();
    hide_columns(node, all).map(Transformed::yes)
}

pub(super) fn hide_columns(node: LogicalPlan, at_risk: Range<usize>) -> Result<LogicalPlan> {
    if at_risk.is_empty() {
        return Ok(node);
    }
    let schema = Arc::clone(node.schema());
    let exprs = schema
        .columns()
        .into_iter()
        .enumerate()
        .map(|(index, column)| match at_risk.contains(&index) {
            true => unknown(column.clone().into()).alias_qualified(column.relation, column.name),
            false => column.into(),
        });
    Projection::try_new_with_schema(exprs.collect(), Arc::new(node), schema)
        .map(LogicalPlan::Projection)
}

/// The same value, as an expression that is neither constant nor free to move.
pub(super) fn unknown(value: Expr) -> Expr {
    let function = ScalarUDF::new_from_impl(Unknown {
        signature: signature(),
    });
    // A call counts as constant if it has arguments and all of them are.
    function.call(vec![value, function.call(Vec::new())])
}

/// Whether `function` is volatile only so that DataFusion knows nothing of its first argument.
pub fn only_hides(function: &ScalarUDF) -> bool {
    function.inner().downcast_ref::<Unknown>().is_some()
}

/// Gives its first argument.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Unknown {
    #[serde(skip, default = "signature")]
    signature: Signature,
}

fn signature() -> Signature {
    let forms = vec![TypeSignature::Nullary, TypeSignature::Any(2)];
    Signature::one_of(forms, Volatility::Volatile)
}

impl ScalarUDFImpl for Unknown {
    fn name(&self) -> &str {
        "unknown"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types.first().cloned().unwrap_or(DataType::Null))
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let nothing = || Field::new(self.name(), DataType::Null, true).into();
        Ok(call.arg_fields.first().cloned().unwrap_or_else(nothing))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call
            .args
            .into_iter()
            .next()
            .unwrap_or(ScalarValue::Null.into()))
    }
}
