//! Statistics of existing files, computed from their rows.

use std::sync::Arc;

use alluvium_log::Add;
use alluvium_parquet::FileWriter;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use crate::scan::{RowReader, Rows};
use crate::write::WriteSpec;
use crate::write::layout::{Extra, Layout};
use crate::write::memory::Allowance;
use crate::write::task::run_all;

/// `files` with the statistics that the table now asks for, as no change of data.
pub async fn recompute_statistics(
    spec: &WriteSpec,
    files: Vec<Add>,
    context: &Arc<TaskContext>,
) -> Result<Vec<Add>> {
    let layout = Arc::new(Layout::new(&spec.table, Extra::Nothing)?);
    let reader = RowReader::new(Arc::clone(&spec.table), spec.root.clone(), spec.time_zone);
    let measure = |file| {
        measure(
            Arc::clone(&layout),
            reader.clone(),
            file,
            Arc::clone(context),
        )
    };
    run_all(
        files.into_iter().map(measure).collect(),
        context.session_config().target_partitions(),
    )
    .await
}

/// The rows pass through a writer that keeps nothing, so bounds are cut exactly as in a write.
async fn measure(
    layout: Arc<Layout>,
    reader: RowReader,
    file: Add,
    context: Arc<TaskContext>,
) -> Result<Add> {
    let (format, places) = layout.format.measured_columns()?;
    let columns: Vec<_> = places.iter().map(|place| layout.stored[*place]).collect();
    let mut writer = FileWriter::discarding(Arc::new(format))?;
    let mut allowance = Allowance::new(&context, "DeltaStatistics", 1);
    let mut batches = reader
        .read(
            &file,
            &columns,
            false,
            Rows::Except(RoaringTreemap::new()),
            &context,
        )?
        .unchanged();
    while let Some(batch) = batches.try_next().await? {
        let stored =
            layout.to_file_columns(places.iter().copied(), batch.columns().iter().cloned())?;
        writer.write(&stored).await?;
        if !allowance.allows(writer.memory_size()) {
            writer.flush().await?;
        }
    }
    let stats = Some(writer.finish().await?.statistics);
    let mut measured = Add { stats, ..file };
    if let Some(vector) = measured.deletion_vector.take() {
        measured = measured.with_deletion_vector(vector);
    }
    Ok(Add {
        data_change: false,
        ..measured
    })
}
