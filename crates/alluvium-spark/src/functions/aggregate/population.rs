//! `var_pop` and `stddev_pop`. Without groups, DataFusion's give 0 for any single value, where
//! Spark gives NaN for a NaN or an infinity.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature,
};

pub(super) fn keeping_nan(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(KeepsNan(function).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct KeepsNan<T>(T);

impl AggregateUDFImpl for KeepsNan<Arc<AggregateUDF>> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        self.0.return_type(args)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(KeepsNan(self.0.accumulator(args)?)))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        self.0.create_groups_accumulator(args)
    }
}

impl Accumulator for KeepsNan<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    /// The state ends with the sum of squared distances from the mean.
    fn evaluate(&mut self) -> Result<ScalarValue> {
        match self.0.state()?.last() {
            Some(ScalarValue::Float64(Some(squares))) if squares.is_nan() => Ok(f64::NAN.into()),
            _ => self.0.evaluate(),
        }
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
