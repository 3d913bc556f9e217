//! One of DataFusion's aggregates, with DISTINCT, exact sliding frames and a last step.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::covariance::{covar_pop_udaf, covar_samp_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use itertools::Itertools;

use super::apply;
use super::covariance::Covariances;
use super::distinct::{Distinct, row_type};
use super::ends::Ends;
use super::fold::{Fold, of_adapted};
use super::frames::{Factory, Sliding};
use super::percentile::{Method, Ranks};
use crate::functions::call::{Body, Builtin};
use crate::functions::{Call, Origin};
use crate::kernel::Kernel;
use crate::types::Arg;

/// The arguments must already have the types that `inner` takes.
///
/// It is never reversed, which would turn a window's `collect_list` around.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::functions) struct Adapted {
    inner: Arc<AggregateUDF>,
    inner_result: DataType,
    /// Whether `inner` takes DISTINCT, and takes rows out of a frame without a trace.
    is_complete: bool,
    /// Whether the result depends on the order of the rows, which a call may then give.
    follows_order: bool,
    finish: Option<Arc<Finish>>,
    /// How `finish` takes percentiles, if it does.
    percentiles: Option<Method>,
    origin: Arc<Origin>,
    signature: Signature,
}

/// A kernel over the inner results and some constants. A window then holds its result for each
/// row, and not the list that a percentile is taken from.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Finish {
    kernel: Builtin,
    constants: Vec<ScalarValue>,
    result: DataType,
}

impl Adapted {
    pub fn new(inner: Arc<AggregateUDF>, result: DataType) -> Self {
        Self {
            inner,
            inner_result: result,
            is_complete: false,
            follows_order: false,
            finish: None,
            percentiles: None,
            origin: Arc::default(),
            signature: Signature::variadic_any(Volatility::Immutable),
        }
    }

    pub fn complete(mut self) -> Self {
        self.is_complete = true;
        self
    }

    pub fn following_order(mut self) -> Self {
        self.follows_order = true;
        self
    }

    pub(super) fn of_percentiles(mut self, method: Method) -> Self {
        self.percentiles = Some(method);
        self
    }

    pub fn then(
        mut self,
        call: &Call,
        constants: Vec<ScalarValue>,
        result: DataType,
        body: Body,
    ) -> Self {
        let name = format!("{}({})", call.name, itertools::join(&constants, ", "));
        self.finish = Some(Arc::new(Finish {
            kernel: Builtin::new(name, call, body),
            constants,
            result,
        }));
        self
    }

    /// Applies the aggregate to the arguments of `call`.
    pub fn of(mut self, mut call: Call) -> Arg {
        // DataFusion's rewrite of a single DISTINCT fails on `f(DISTINCT x, x)`. With one more
        // argument, which no accumulator reads, it leaves the call alone.
        if call.distinct && call.args.len() > 1 && call.args.iter().all_equal() {
            call.args.push(Arg::literal(true));
        }
        self.origin = Arc::clone(&call.origin);
        let result = self.result().clone();
        Arg::new(apply(Arc::new(self.into()), call), result)
    }

    fn result(&self) -> &DataType {
        self.finish
            .as_ref()
            .map_or(&self.inner_result, |finish| &finish.result)
    }

    fn inner_field(&self) -> FieldRef {
        Field::new(self.inner.name(), self.inner_result.clone(), true).into()
    }

    fn inner_args<'a>(&self, args: AccumulatorArgs<'a>) -> AccumulatorArgs<'a> {
        let return_field = self.inner_field();
        AccumulatorArgs {
            return_field,
            ..args
        }
    }

    fn factory(&self, args: AccumulatorArgs) -> Factory {
        Factory::new(Arc::clone(&self.inner), self.inner_args(args))
    }

    /// For the aggregates that DataFusion would compute with an accumulator for each group.
    fn own_groups(&self, args: &AccumulatorArgs) -> Option<Box<dyn GroupsAccumulator>> {
        let ends =
            |is_last, skips_nulls| Box::new(Ends::new(is_last, skips_nulls, &self.inner_result));
        Some(match of_adapted(&self.inner, args.ignore_nulls) {
            _ if !args.order_bys.is_empty() => return None,
            Some(Fold::First { skips_nulls }) => ends(false, skips_nulls),
            Some(Fold::Last { skips_nulls }) => ends(true, skips_nulls),
            _ if self.inner == covar_pop_udaf() => Box::new(Covariances::new(false)),
            _ if self.inner == covar_samp_udaf() => Box::new(Covariances::new(true)),
            _ => return None,
        })
    }

    fn finished(&self, inner: Box<dyn Accumulator>) -> Box<dyn Accumulator> {
        match self.finish.clone() {
            Some(finish) => Box::new(Finished { inner, finish }),
            None => inner,
        }
    }
}

/// The call that built `function`, unless it is one of DataFusion's.
pub(crate) fn origin_of(function: &AggregateUDF) -> Option<&Origin> {
    Some(&function.inner().downcast_ref::<Adapted>()?.origin)
}

/// The aggregate whose result `function` gives as it is.
pub(super) fn inner_of(function: &AggregateUDF) -> Option<&AggregateUDF> {
    let function = function.inner().downcast_ref::<Adapted>()?;
    function.finish.is_none().then_some(&function.inner)
}

/// What `function` gives, if it only picks values by their rank.
pub(crate) fn ranks_of(function: &AggregateUDF) -> Option<Ranks> {
    let function = function.inner().downcast_ref::<Adapted>()?;
    function
        .percentiles?
        .ranks(&function.finish.as_ref()?.constants)
}

impl AggregateUDFImpl for Adapted {
    fn name(&self) -> &str {
        self.finish
            .as_ref()
            .map_or(self.inner.name(), |finish| finish.kernel.name())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result().clone())
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        let Some(finish) = &self.finish else {
            return self.inner.default_value(data_type);
        };
        match self.inner.default_value(&self.inner_result)? {
            value if value.is_null() => data_type.try_into(),
            value => ScalarValue::try_from_array(&finish.apply(value.to_array()?)?, 0),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self.follows_order {
            true => AggregateOrderSensitivity::Beneficial,
            false => AggregateOrderSensitivity::Insensitive,
        }
    }

    /// The inner accumulators compare the keys themselves, whether the rows come sorted or not.
    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if args.is_distinct && !self.is_complete {
            let values = DataType::new_list(row_type(args.input_fields), true);
            let name = format_state_name(args.name, "distinct");
            return Ok(vec![Field::new(name, values, true).into()]);
        }
        let return_field = self.inner_field();
        self.inner.state_fields(StateFieldsArgs {
            return_field,
            ..args
        })
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.finished(if args.is_distinct && !self.is_complete {
            Box::new(Distinct::new(args.expr_fields, self.factory(args))?)
        } else {
            self.inner.accumulator(self.inner_args(args))?
        }))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if self.is_complete || args.is_distinct {
            return self.accumulator(args);
        }
        Ok(self.finished(Box::new(Sliding::new(self.factory(args))?)))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
            && (self.own_groups(&args).is_some()
                || (self.inner).groups_accumulator_supported(self.inner_args(args)))
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let inner = match self.own_groups(&args) {
            Some(own) => own,
            None => (self.inner).create_groups_accumulator(self.inner_args(args))?,
        };
        Ok(match self.finish.clone() {
            Some(finish) => Box::new(Finished { inner, finish }),
            None => inner,
        })
    }
}

#[derive(Debug)]
struct Finished<A> {
    inner: A,
    finish: Arc<Finish>,
}

impl Finish {
    fn apply(&self, inner: ArrayRef) -> Result<ArrayRef> {
        let constants = self.constants.iter().map(ScalarValue::to_array);
        let args = std::iter::once(Ok(inner)).chain(constants);
        self.kernel
            .invoke(&args.collect::<Result<Vec<_>>>()?, &self.result)
    }
}

impl Accumulator for Finished<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let inner = self.inner.evaluate()?.to_array()?;
        ScalarValue::try_from_array(&self.finish.apply(inner)?, 0)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

impl GroupsAccumulator for Finished<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.inner.update_batch(values, groups, filter, group_count)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.inner.merge_batch(states, groups, group_count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.inner.convert_to_state(values, filter)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.inner.state(emit_to)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.finish.apply(self.inner.evaluate(emit_to)?)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
