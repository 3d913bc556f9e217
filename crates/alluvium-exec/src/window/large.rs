//! Window functions over one partition that lies on disk.
//!
//! A first pass computes the aggregates of the whole partition. The second gives the rows, with
//! those totals, with what follows from a row's position, and with the functions that DataFusion
//! can compute from nearby rows.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, UInt64Array};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowExpr};
use futures::{StreamExt, TryStreamExt};

use super::Computed;
use super::kernels::{Kernel, tile};
use super::running::RunningWindow;
use super::runs::Runs;
use crate::fed::Plan;
use crate::streams::batch_of;
use crate::write::stored::Stored;

#[derive(Clone)]
enum Way {
    /// The next result of [`TwoPasses::nearby`].
    Nearby,
    Total(Arc<AggregateFunctionExpr>),
    Ntile(u64),
    /// A function of the row's peers, and of the partition's size.
    Peers(Arc<dyn WindowExpr>, fn(Range<usize>, usize) -> f64),
}

#[derive(Clone)]
pub(super) struct TwoPasses {
    ways: Vec<Way>,
    nearby: Option<RunningWindow>,
}

/// Gives one function's results for the next batch.
type Results = Box<dyn FnMut(&RecordBatch) -> Result<ArrayRef> + Send>;

impl TwoPasses {
    /// `None` if one of the functions cannot be computed so.
    pub fn new(functions: &[Arc<dyn WindowExpr>], input: &Plan) -> Result<Option<Self>> {
        let Some(ways) = functions
            .iter()
            .map(|one| way_of(one, &input.schema()))
            .collect()
        else {
            return Ok(None);
        };
        let bounded = functions
            .iter()
            .filter(|function| function.uses_bounded_memory());
        let bounded: Vec<_> = bounded.cloned().collect();
        let nearby = (!bounded.is_empty()).then(|| {
            BoundedWindowAggExec::try_new(bounded, Arc::clone(input), InputOrderMode::Sorted, false)
        });
        let nearby = nearby.transpose()?.map(RunningWindow::of).transpose()?;
        Ok(Some(Self { ways, nearby }))
    }

    pub async fn compute(
        self,
        rows: Stored,
        schema: SchemaRef,
        partition: usize,
        context: &TaskContext,
    ) -> Result<Computed> {
        let mut totals = self.totals(&rows, context).await?.into_iter();
        let (width, size) = (rows.schema().fields().len(), rows.rows());
        let (mut next_nearby, mut functions) = (width, Vec::<Results>::new());
        for way in self.ways {
            functions.push(match way {
                Way::Nearby => {
                    let column = next_nearby;
                    next_nearby += 1;
                    Box::new(move |batch| Ok(Arc::clone(batch.column(column))))
                }
                Way::Total(_) => {
                    let total = totals.next().unwrap_or(ScalarValue::Null);
                    Box::new(move |batch| total.to_array_of_size(batch.num_rows()))
                }
                Way::Ntile(count) => {
                    let mut tiles = (0..size as u64).map(move |row| tile(row, size as u64, count));
                    Box::new(move |batch| {
                        let tiles = tiles.by_ref().take(batch.num_rows());
                        Ok(Arc::new(UInt64Array::from(tiles.collect::<Vec<_>>())))
                    })
                }
                Way::Peers(function, value) => {
                    let mut peers = Peers::new(&rows, function.as_ref());
                    Box::new(move |batch| {
                        let values = (0..batch.num_rows()).map(|_| Ok(value(peers.next()?, size)));
                        Ok(Arc::new(Float64Array::from(
                            values.collect::<Result<Vec<_>>>()?,
                        )))
                    })
                }
            });
        }
        let batches = match &self.nearby {
            Some(node) => node.run(rows.read(), partition, context)?,
            None => rows.read(),
        };
        let extend = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let mut columns = batch.columns()[..width].to_vec();
            for function in &mut functions {
                columns.push(function(&batch)?);
            }
            batch_of(&schema, columns, batch.num_rows())
        };
        Ok(batches.map(extend).boxed())
    }

    async fn totals(&self, rows: &Stored, context: &TaskContext) -> Result<Vec<ScalarValue>> {
        let mut totals = Vec::new();
        for way in &self.ways {
            if let Way::Total(aggregate) = way {
                totals.push((aggregate.expressions(), aggregate.create_accumulator()?));
            }
        }
        let memory = MemoryConsumer::new("WindowTotals").register(context.memory_pool());
        let mut batches = rows.read();
        while !totals.is_empty()
            && let Some(batch) = batches.try_next().await?
        {
            for (args, total) in &mut totals {
                total.update_batch(&evaluate_expressions_to_arrays(&*args, &batch)?)?;
            }
            memory.try_resize(totals.iter().map(|(_, total)| total.size()).sum())?;
        }
        totals
            .iter_mut()
            .map(|(_, total)| total.evaluate())
            .collect()
    }
}

fn way_of(function: &Arc<dyn WindowExpr>, schema: &Schema) -> Option<Way> {
    if function.uses_bounded_memory() {
        return Some(Way::Nearby);
    }
    match Kernel::of(function.as_ref(), schema)? {
        Kernel::Total(aggregate) => Some(Way::Total(aggregate)),
        Kernel::Share(share) => Some(Way::Peers(Arc::clone(function), share)),
        Kernel::Ntile(count) => Some(Way::Ntile(count)),
        _ => None,
    }
}

/// For each row in turn, the positions of the rows that sort the same. It reads the partition by
/// itself, as it must look ahead to the end of each run.
struct Peers {
    batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
    runs: Runs,
    rows_read: usize,
    /// Where the runs after `current` start, as far as the rows were read.
    starts: VecDeque<usize>,
    current: Range<usize>,
    position: usize,
}

impl Peers {
    fn new(rows: &Stored, function: &dyn WindowExpr) -> Self {
        let keys = function.order_by().iter().map(|key| Arc::clone(&key.expr));
        Self {
            batches: Box::new(rows.batches()),
            runs: Runs::new(keys.collect()),
            rows_read: 0,
            starts: VecDeque::new(),
            current: 0..0,
            position: 0,
        }
    }

    fn next(&mut self) -> Result<Range<usize>> {
        if self.position == self.current.end {
            while self.starts.is_empty()
                && let Some(batch) = self.batches.next().transpose()?
            {
                let starts = self.runs.starts(&batch)?.into_iter();
                self.starts
                    .extend(starts.map(|start| self.rows_read + start));
                self.rows_read += batch.num_rows();
            }
            self.current = self.position..self.starts.pop_front().unwrap_or(self.rows_read);
        }
        self.position += 1;
        Ok(self.current.clone())
    }
}
