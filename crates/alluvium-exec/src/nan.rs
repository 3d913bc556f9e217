//! Arrow orders a NaN by its bits, so that some are below every number. In SQL there is one NaN,
//! and it is above.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::error::ArrowError;

/// For rows that no scan has given, at any depth.
pub fn with_positive_nans(rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = rows.columns().iter().cloned().map(throughout);
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(rows.schema(), columns.collect::<Result<_, _>>()?, &options)
}

fn throughout(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    if array.data_type().is_primitive() {
        return Ok(with_positive_nan(array));
    }
    let data = array.to_data();
    let children = data.child_data().iter().cloned().map(make_array);
    let children = children.map(|child| Ok(throughout(child)?.to_data()));
    let children: Vec<_> = children.collect::<Result<_, ArrowError>>()?;
    if (children.iter().zip(data.child_data())).all(|(new, old)| new.ptr_eq(old)) {
        return Ok(array);
    }
    Ok(make_array(
        data.into_builder().child_data(children).build()?,
    ))
}

pub(crate) fn with_positive_nan(array: ArrayRef) -> ArrayRef {
    macro_rules! replace {
        ($arrow:ty, $native:ty) => {{
            let floats = array.as_primitive::<$arrow>();
            // Without an early exit, the search is vectorised.
            if !floats
                .values()
                .iter()
                .fold(false, |found, value| found | value.is_nan())
            {
                return array;
            }
            Arc::new(floats.unary::<_, $arrow>(|value| {
                if value.is_nan() {
                    <$native>::NAN
                } else {
                    value
                }
            }))
        }};
    }
    match array.data_type() {
        DataType::Float32 => replace!(Float32Type, f32),
        DataType::Float64 => replace!(Float64Type, f64),
        _ => array,
    }
}
