//! The numbers that `EXPLAIN ANALYZE` shows for a scan.

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricCategory, MetricType,
};
use serde::{Deserialize, Serialize};

/// A number of files and their size.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct FileCount {
    pub files: usize,
    pub bytes: usize,
}

impl FileCount {
    pub fn add(&mut self, size: i64) {
        self.files += 1;
        self.bytes = self
            .bytes
            .saturating_add(usize::try_from(size).unwrap_or(0));
    }
}

/// Records what planning decided from the log.
pub(super) fn record_planned(
    metrics: &ExecutionPlanMetricsSet,
    kept: FileCount,
    skipped: FileCount,
) {
    let record = |name, category, value| summary(metrics, category).global_counter(name).add(value);
    record("files_kept", MetricCategory::Rows, kept.files);
    record("files_skipped", MetricCategory::Rows, skipped.files);
    record("bytes_kept", MetricCategory::Bytes, kept.bytes);
    record("bytes_skipped", MetricCategory::Bytes, skipped.bytes);
}

/// What one partition counts while it reads.
#[derive(Debug, Default)]
pub(super) struct ReadMetrics {
    /// Kept by planning, then ruled out by a join's or a sort's filter, or a subquery's result.
    pub files_skipped_late: Count,
    pub row_groups_kept: Count,
    pub row_groups_skipped: Count,
    pub page_rows_skipped: Count,
    pub rows_filtered: Count,
    pub bytes_scanned: Count,
    /// How much of `bytes_kept` is done with, read or not.
    pub bytes_passed: Count,
}

impl ReadMetrics {
    pub fn new(metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let count = |name| summary(metrics, MetricCategory::Rows).counter(name, partition);
        Self {
            files_skipped_late: count("files_skipped_late"),
            row_groups_kept: count("row_groups_kept"),
            row_groups_skipped: count("row_groups_skipped"),
            page_rows_skipped: count("page_rows_skipped"),
            rows_filtered: count("rows_filtered"),
            bytes_scanned: summary(metrics, MetricCategory::Bytes)
                .counter("bytes_scanned", partition),
            bytes_passed: MetricBuilder::new(metrics)
                .with_category(MetricCategory::Bytes)
                .counter("bytes_passed", partition),
        }
    }
}

fn summary(metrics: &ExecutionPlanMetricsSet, category: MetricCategory) -> MetricBuilder<'_> {
    MetricBuilder::new(metrics)
        .with_type(MetricType::Summary)
        .with_category(category)
}
