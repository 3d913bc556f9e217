//! Serializing physical plans: `datafusion-proto`, extended with Alluvium's nodes and functions.

use std::sync::Arc;

use alluvium_engine::table::char_varchar::FitLength;
use alluvium_spark::wire::{self as functions, Kind};
use arrow::datatypes::Schema;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::DistributedCodec;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_proto_converter, physical_plan_to_bytes_with_proto_converter,
};
use datafusion_proto::physical_plan::{
    DeduplicatingProtoConverter, PhysicalExtensionCodec, PhysicalPlanDecodeContext,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalExtensionNode, PhysicalPlanNode};
use prost::Message;

use crate::errors::garbled;
use crate::subqueries::Subqueries;

const OUR_FUNCTIONS: &[Kind] = &[Kind::of::<FitLength>()];

/// An encoded extension node: one of `alluvium-exec` (`ours` and `exprs`), or else one of
/// datafusion-distributed (`network`).
#[derive(Message)]
struct Node {
    #[prost(bytes, optional, tag = 1)]
    ours: Option<Vec<u8>>,
    #[prost(message, repeated, tag = 2)]
    exprs: Vec<PhysicalExprNode>,
    #[prost(bytes, tag = 3)]
    network: Vec<u8>,
}

#[derive(Debug, Default)]
pub(crate) struct Codec {
    /// The index of the task that will run the decoded plans.
    pub task: usize,
}

impl Codec {
    pub fn encode(&self, plan: &Arc<dyn ExecutionPlan>, subqueries: Subqueries) -> Result<Vec<u8>> {
        physical_plan_to_bytes_with_proto_converter(Arc::clone(plan), self, &subqueries)
            .map(Vec::from)
    }

    pub fn decode(&self, bytes: &[u8], context: &TaskContext) -> Result<Arc<dyn ExecutionPlan>> {
        let converter = DeduplicatingProtoConverter::default();
        physical_plan_from_bytes_with_proto_converter(bytes, context, self, &converter)
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buffer: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let mut encoded = Node::default();
        match alluvium_exec::wire::encode(node.as_ref())? {
            Some((json, exprs)) => {
                let encode = |expr| converter.physical_expr_to_proto(expr, self);
                encoded.exprs = exprs.iter().map(encode).collect::<Result<_>>()?;
                encoded.ours = Some(json);
            }
            None => DistributedCodec {}.try_encode(node, &mut encoded.network, converter)?,
        }
        encoded.encode(buffer).map_err(garbled)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let node = Node::decode(bytes).map_err(garbled)?;
        let Some(json) = node.ours else {
            return DistributedCodec {}.try_decode(&node.network, inputs, context, converter);
        };
        let (mut exprs, scope) = (
            node.exprs.iter(),
            PhysicalPlanDecodeContext::new(context, self),
        );
        let mut next = |schema: &Schema| {
            let expr = exprs.next();
            let expr = expr.ok_or_else(|| internal_datafusion_err!("an expression is missing"))?;
            converter.proto_to_physical_expr(expr, schema, &scope)
        };
        alluvium_exec::wire::decode(&json, &mut next, inputs, context)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, buffer: &mut Vec<u8>) -> Result<()> {
        functions::encode_scalar(function, OUR_FUNCTIONS).map(|json| buffer.extend(json))
    }

    fn try_decode_udf(&self, name: &str, json: &[u8]) -> Result<Arc<ScalarUDF>> {
        functions::decode_scalar(name, json, OUR_FUNCTIONS, self.task)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, buffer: &mut Vec<u8>) -> Result<()> {
        functions::encode_aggregate(function).map(|json| buffer.extend(json))
    }

    fn try_decode_udaf(&self, name: &str, json: &[u8]) -> Result<Arc<AggregateUDF>> {
        functions::decode_aggregate(name, json)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, buffer: &mut Vec<u8>) -> Result<()> {
        functions::encode_window(function).map(|json| buffer.extend(json))
    }

    fn try_decode_udwf(&self, name: &str, json: &[u8]) -> Result<Arc<WindowUDF>> {
        functions::decode_window(name, json)
    }

    fn try_encode_higher_order_function(
        &self,
        function: &HigherOrderUDF,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        functions::encode_higher_order(function).map(|json| buffer.extend(json))
    }

    fn try_decode_higher_order_function(
        &self,
        _: &str,
        json: &[u8],
    ) -> Result<Arc<HigherOrderUDF>> {
        functions::decode_higher_order(json)
    }
}

/// Sends a whole plan through datafusion-distributed as one opaque extension node, so that only
/// [`Codec`] decodes it.
///
/// The library's composed codec would never ask ours about a function: its first codec accepts
/// every function, and sends only the name.
#[derive(Debug)]
pub(crate) struct Envelope(pub Codec);

/// The message that DataFusion's `ComposedPhysicalExtensionCodec` reads: the position of a codec in
/// its list, and the bytes for that codec.
#[derive(Message)]
struct Addressed {
    #[prost(uint32, tag = 1)]
    codec: u32,
    #[prost(bytes, tag = 2)]
    contents: Vec<u8>,
}

/// datafusion-distributed numbers its own codec 0, and the first one that a user adds 1.
const OUR_CODEC: u32 = 1;

impl Envelope {
    pub fn seal(plan: &Arc<dyn ExecutionPlan>) -> Result<Vec<u8>> {
        let contents = Codec::default().encode(plan, Subqueries::Done)?;
        let node = PhysicalExtensionNode {
            node: Addressed {
                codec: OUR_CODEC,
                contents,
            }
            .encode_to_vec(),
            inputs: Vec::new(),
        };
        let physical_plan_type = Some(PhysicalPlanType::Extension(node));
        Ok(PhysicalPlanNode { physical_plan_type }.encode_to_vec())
    }
}

impl PhysicalExtensionCodec for Envelope {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        _: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        internal_err!("{} was sent outside an envelope", node.name())
    }

    fn try_decode(
        &self,
        contents: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.decode(contents, context)
    }
}
