//! Serializing uncorrelated scalar subqueries. The coordinator runs each one before the plan that
//! uses it, so workers receive its value as a literal.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};

/// A protobuf converter that encodes each scalar subquery as a literal.
pub(crate) enum Subqueries {
    /// The subqueries have run, and their values are encoded.
    Done,
    /// The subqueries have not run yet, so a null stands in. For the trial encoding during
    /// planning.
    Pending,
}

/// Whether an expression of `node` itself, not of its inputs, uses a scalar subquery.
pub(crate) fn are_read_by(node: &dyn ExecutionPlan) -> bool {
    let end = node.apply_expressions(&mut |expr| {
        Ok(
            match expr.exists(|part| Ok(part.is::<ScalarSubqueryExpr>()))? {
                true => TreeNodeRecursion::Stop,
                false => TreeNodeRecursion::Continue,
            },
        )
    });
    matches!(end, Ok(TreeNodeRecursion::Stop))
}

impl PhysicalProtoConverterExtension for Subqueries {
    fn execution_plan_to_proto(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        PhysicalPlanNode::try_from_physical_plan_with_converter(Arc::clone(plan), codec, self)
    }

    fn physical_expr_to_proto(
        &self,
        expr: &PhysicalExprRef,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        if !expr.is::<ScalarSubqueryExpr>() {
            return serialize_physical_expr_with_converter(expr, codec, self);
        }
        let nothing = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let value = match self {
            Self::Pending => ScalarValue::try_from(expr.data_type(nothing.schema_ref())?)?,
            Self::Done => match expr.evaluate(&nothing)? {
                ColumnarValue::Scalar(value) => value,
                ColumnarValue::Array(_) => return internal_err!("a subquery gave a column"),
            },
        };
        serialize_physical_expr_with_converter(&lit(value), codec, self)
    }

    fn proto_to_execution_plan(
        &self,
        _: &PhysicalPlanNode,
        _: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("this converter only encodes")
    }

    fn proto_to_physical_expr(
        &self,
        _: &PhysicalExprNode,
        _: &Schema,
        _: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<PhysicalExprRef> {
        internal_err!("this converter only encodes")
    }
}
