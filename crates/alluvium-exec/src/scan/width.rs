//! Finds out, before a scan runs, whether its rows are so wide that a batch holds only a few.

use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::source::DataSourceExec;

use super::file::ScanFile;
use super::metrics::ReadMetrics;
use super::read::smallest_batch;
use super::source::DeltaSource;

/// A file whose rows take less than this when compressed is not worth a look at its footer.
const SUSPECT_ROW_BYTES: u64 = 1024;
/// What a file may take besides its rows.
const FOOTER_BYTES: u64 = 256 << 10;

/// The rows in a batch of the file that has the widest, if `node` is a scan of such a file.
///
/// The footer stays in the session's cache. A file that cannot be read is left for the scan to
/// report.
pub async fn batch_size_of_wide_scan(node: &dyn ExecutionPlan) -> Option<usize> {
    let scan = node.downcast_ref::<DataSourceExec>()?;
    let (config, source) = scan.downcast_to_file_source::<DeltaSource>()?;
    let row_bytes = |file: &&ScanFile| {
        let bytes = file.add.size.unsigned_abs().saturating_sub(FOOTER_BYTES);
        file.num_records
            .and_then(|rows| bytes.checked_div(rows))
            .unwrap_or(0)
    };
    let widest = source.planned.files.iter().max_by_key(row_bytes);
    let widest = widest.filter(|file| row_bytes(file) >= SUSPECT_ROW_BYTES)?;
    let request = source.request(config, ReadMetrics::default()).ok()?;
    smallest_batch(request, widest).await.ok()
}
