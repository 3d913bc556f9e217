//! Brings all changes to one file together, as only one task may replace that file.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, UInt32Type};
use datafusion::error::Result;
use datafusion::functions::math::random;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{Column, binary, case, cast, lit};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

/// With so many keys tried for each place, hardly ever does none reach it.
const TRIALS_PER_PLACE: usize = 32;

/// Deals the files out in turn, and inserted rows at random.
///
/// A shuffle can only go by hash, and hashing a few file ids would load the tasks unevenly. So
/// each id is replaced by a key that is known to reach its place. Any keys would be correct.
pub(super) fn by_file(
    input: Arc<dyn ExecutionPlan>,
    tasks: usize,
    partitions: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (schema, places) = (input.schema(), tasks * partitions);
    let file_id: PhysicalExprRef = Arc::new(Column::new(schema.field(0).name(), 0));
    let turn = binary(file_id, Operator::Modulo, lit(places as u32), &schema)?;
    // Each task takes a run of a shuffle's places.
    let keys = keys_of(places)?;
    let key = |turn: usize| keys[turn % tasks * partitions + turn / tasks];
    let turns = (0..places).map(|turn| (lit(turn as u32), lit(key(turn))));

    let share = ScalarFunctionExpr::try_new(random(), Vec::new(), &schema, Arc::default())?;
    let any = binary(Arc::new(share), Operator::Multiply, lit(1e9), &schema)?;
    let any = cast(any, &schema, DataType::UInt32)?;
    let key = case(Some(turn), turns.collect(), Some(any))?;
    let partitioning = Partitioning::Hash(vec![key], partitions);
    Ok(Arc::new(RepartitionExec::try_new(input, partitioning)?))
}

/// For each of so many `places`, a key whose hash leads there.
fn keys_of(places: usize) -> Result<Vec<u32>> {
    let trials = UInt32Array::from_iter_values(0..(places * TRIALS_PER_PLACE) as u32);
    let trials = RecordBatch::try_from_iter([("key", Arc::new(trials) as ArrayRef)])?;
    let key = Arc::new(Column::new("key", 0));
    let mut partitioner = BatchPartitioner::new_hash_partitioner(vec![key], places, Time::new())?;
    let mut keys = vec![0; places];
    partitioner.partition(trials, |place, rows| {
        keys[place] = rows.column(0).as_primitive::<UInt32Type>().value(0);
        Ok(())
    })?;
    Ok(keys)
}
