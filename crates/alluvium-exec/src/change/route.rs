//! The first phase: drains one input partition, and sends each change where it waits or ends.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Int64Type, UInt8Type, UInt32Type};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use itertools::Itertools;

use super::RowChange;
use super::outputs::{ChangeType, Outputs, Remains};
use super::run::Run;
use super::updates::UpdateBuffer;
use crate::errors;
use crate::scan::text::has_replacement;
use crate::write::RowCounts;
use crate::write::validate::check_not_null;

const FILE_ID: usize = 0;
const POSITION: usize = 1;
const CHANGE: usize = 2;
/// The place of the first carried column.
const VALUES: usize = 3;

pub(super) struct Routed {
    pub counts: RowCounts,
    pub updates: UpdateBuffer,
    pub remains: Remains,
}

/// Drains one of the statement's `inputs` partitions.
pub(super) async fn route(
    run: Arc<Run>,
    mut input: SendableRecordBatchStream,
    inputs: usize,
) -> Result<Routed> {
    let mut outputs = Outputs::new(&run, inputs)?;
    let mut updates = UpdateBuffer::new(&run.data, inputs);
    let mut counts = RowCounts::default();
    while let Some(batch) = input.try_next().await? {
        let changes = record(&run, &batch, &mut counts)?;
        if let Some(rows) = select(&batch, &changes, |change| change == RowChange::Insert)? {
            let columns = whole_rows(&run, &rows)?;
            outputs.write_change(&columns, ChangeType::Insert).await?;
            outputs
                .write(with_new_row_ids(&run, columns, rows.num_rows()))
                .await?;
        }
        if let Some(rows) = select(&batch, &changes, RowChange::is_update)? {
            check_carried_text(&run, &rows).await?;
            if run.spec.updates_are_complete() {
                outputs.write(whole_rows(&run, &rows)?).await?;
            } else {
                let file_ids = rows.column(FILE_ID).as_primitive::<UInt32Type>();
                updates.push(file_ids, assignments(&run, &rows)?)?;
            }
        }
    }
    drop(input);
    let remains = outputs.finish().await?;
    Ok(Routed {
        counts,
        updates,
        remains,
    })
}

/// Marks and counts the changes of a batch, and returns their kinds.
fn record(run: &Run, batch: &RecordBatch, counts: &mut RowCounts) -> Result<Vec<RowChange>> {
    let codes = batch.column(CHANGE).as_primitive::<UInt8Type>().iter();
    let changes: Option<Vec<_>> = codes.map(|code| RowChange::from_code(code?)).collect();
    let changes = changes.ok_or_else(errors::invalid_change)?;
    let file_ids = batch.column(FILE_ID).as_primitive::<UInt32Type>();
    let positions = batch.column(POSITION).as_primitive::<Int64Type>();
    run.marks.record(file_ids, positions, &changes, counts)?;
    Ok(changes)
}

/// The rows whose change is `wanted`, if there are any.
fn select(
    batch: &RecordBatch,
    changes: &[RowChange],
    wanted: impl Fn(RowChange) -> bool,
) -> Result<Option<RecordBatch>> {
    let mask = BooleanArray::new(changes.iter().map(|change| wanted(*change)).collect(), None);
    Ok(match mask.true_count() {
        0 => None,
        _ => Some(filter_record_batch(batch, &mask)?),
    })
}

/// An update may carry a string over from the old row, as `SET s.a = 1` does with `s.b`. The scan
/// may have run in another process, so where a new value has U+FFFD the old one is read again, to
/// see whether [bytes would be lost](crate::scan::text).
async fn check_carried_text(run: &Run, rows: &RecordBatch) -> Result<()> {
    let file_ids = rows.column(FILE_ID).as_primitive::<UInt32Type>();
    let positions = rows.column(POSITION).as_primitive::<Int64Type>();
    for (values, column) in rows.columns()[VALUES..].iter().zip(&run.spec.carried) {
        if !run.spec.assigned.contains(column) || !has_replacement(values) {
            continue;
        }
        let suspects = (0..rows.num_rows())
            .filter(|row| has_replacement(&values.slice(*row, 1)))
            .map(|row| (file_ids.value(row), positions.value(row) as u64))
            .into_group_map();
        for (id, positions) in suspects {
            let (file, positions) = (
                &run.spec.files[id as usize],
                positions.into_iter().collect(),
            );
            let old =
                (run.reader).read_exactly(file, &[*column], false, positions, &run.data.context)?;
            let mut old = old.unchanged();
            while old.try_next().await?.is_some() {}
        }
    }
    Ok(())
}

fn whole_rows(run: &Run, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    if run.spec.carried.len() != run.spec.write.table.schema().fields.len() {
        return Err(errors::invalid_columns().into());
    }
    Ok(rows.columns()[VALUES..].to_vec())
}

/// Adds null row tracking columns, so that the rows take their id and version from their file.
fn with_new_row_ids(run: &Run, mut columns: Vec<ArrayRef>, rows: usize) -> Vec<ArrayRef> {
    if run.spec.tracks_rows() {
        columns.extend(std::iter::repeat_n(
            new_null_array(&DataType::Int64, rows),
            2,
        ));
    }
    columns
}

/// The position and the assigned columns of updated rows.
fn assignments(run: &Run, rows: &RecordBatch) -> Result<RecordBatch> {
    let spec = &run.spec;
    let carried = (VALUES..).zip(&spec.carried);
    let assigned: Vec<_> = carried
        .filter(|(_, column)| spec.assigned.contains(column))
        .collect();
    // Rows that are replaced in their file never pass through the table writer.
    if !spec.moves_updates() {
        let fields = &spec.write.table.schema().fields;
        let values = assigned
            .iter()
            .map(|&(place, column)| (&fields[*column], rows.column(place)));
        check_not_null(&values.collect::<Vec<_>>())?;
    }
    let places = [POSITION]
        .into_iter()
        .chain(assigned.iter().map(|(place, _)| *place));
    Ok(rows.project(&places.collect::<Vec<_>>())?)
}
