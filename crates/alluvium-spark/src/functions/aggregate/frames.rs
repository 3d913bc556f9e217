//! Any aggregate over a sliding frame, without subtracting the rows that leave it.
//!
//! Subtraction is not exact for floats: one huge value or NaN would spoil every later frame.
//! The frame is a queue made of two stacks, which costs a constant number of merges per row:
//!
//! ```text
//!   oldest row                                       newest row
//!   [ front: the state of each suffix ][ back: rows, and the state of them all ]
//! ```

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};
use datafusion::physical_expr::PhysicalExpr;

/// Makes fresh accumulators for one call of an aggregate, without its DISTINCT.
#[derive(Debug)]
pub(super) struct Factory {
    function: Arc<AggregateUDF>,
    return_field: FieldRef,
    schema: Schema,
    ignore_nulls: bool,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    expr_fields: Vec<FieldRef>,
}

impl Factory {
    pub fn new(function: Arc<AggregateUDF>, args: AccumulatorArgs) -> Self {
        Self {
            function,
            return_field: args.return_field,
            schema: args.schema.clone(),
            ignore_nulls: args.ignore_nulls,
            exprs: args.exprs.to_vec(),
            expr_fields: args.expr_fields.to_vec(),
        }
    }

    pub fn make(&self) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(AccumulatorArgs {
            return_field: Arc::clone(&self.return_field),
            schema: &self.schema,
            ignore_nulls: self.ignore_nulls,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.exprs,
            expr_fields: &self.expr_fields,
        })
    }
}

#[derive(Debug)]
pub(super) struct Sliding {
    factory: Factory,
    /// The last state is that of the whole front, and the first that of its newest row.
    front: Vec<Vec<ScalarValue>>,
    back_batches: Vec<Vec<ArrayRef>>,
    back: Box<dyn Accumulator>,
}

impl Sliding {
    pub fn new(factory: Factory) -> Result<Self> {
        Ok(Self {
            back: factory.make()?,
            factory,
            front: Vec::new(),
            back_batches: Vec::new(),
        })
    }

    fn move_back_to_front(&mut self) -> Result<()> {
        self.back = self.factory.make()?;
        while let Some(batch) = self.back_batches.pop() {
            for row in (0..batch[0].len()).rev() {
                let values: Vec<_> = batch.iter().map(|column| column.slice(row, 1)).collect();
                let mut suffix = self.factory.make()?;
                suffix.update_batch(&values)?;
                if let Some(later) = self.front.last() {
                    merge(suffix.as_mut(), later)?;
                }
                self.front.push(suffix.state()?);
            }
        }
        Ok(())
    }

    fn whole(&mut self) -> Result<Box<dyn Accumulator>> {
        let mut whole = self.factory.make()?;
        if let Some(front) = self.front.last() {
            merge(whole.as_mut(), front)?;
        }
        if !self.back_batches.is_empty() {
            merge(whole.as_mut(), &self.back.state()?)?;
        }
        Ok(whole)
    }
}

fn merge(accumulator: &mut dyn Accumulator, state: &[ScalarValue]) -> Result<()> {
    let state = state.iter().map(ScalarValue::to_array);
    accumulator.merge_batch(&state.collect::<Result<Vec<_>>>()?)
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.back_batches.push(values.to_vec());
        self.back.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.front.is_empty() {
                self.move_back_to_front()?;
            }
            self.front.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.whole()?.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.whole()?.state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("a window's frame has no partial states to merge")
    }

    fn size(&self) -> usize {
        let state = self.front.first().map_or(0, ScalarValue::size_of_vec);
        size_of_val(self) + self.front.len() * state + self.back.size()
    }
}
