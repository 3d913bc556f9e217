//! Builds the physical plan over the files that planning kept.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Statistics;
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::file_groups::FileGroup;
use datafusion_datasource::file_scan_config::FileScanConfigBuilder;
use datafusion_datasource::source::DataSourceExec;

use super::schema::{ScanColumn, ScanSchema};
use super::skipping::is_decided_by_partition;
use super::source::{DeltaSource, PlannedFiles};
use crate::MayStoreRows;

/// Opening a file takes about as long as reading this many bytes.
const OPEN_COST: u64 = 64 * 1024;
/// Less work than this is not worth another core, and one core keeps a small table's row order.
const MIN_PARTITION_COST: u64 = 2 * 1024 * 1024;

/// Filters on partition columns are settled by choosing files. DataFusion keeps the others, and
/// offers them to the source again when it optimises the physical plan.
pub(super) fn filter_support(
    filters: &[&Expr],
    schema: &ScanSchema,
) -> Vec<TableProviderFilterPushDown> {
    let support = |filter: &&Expr| match is_decided_by_partition(filter, schema) {
        true => TableProviderFilterPushDown::Exact,
        false => TableProviderFilterPushDown::Inexact,
    };
    filters.iter().map(support).collect()
}

pub(super) fn projected_columns(
    projection: Option<&Vec<usize>>,
    schema: &ScanSchema,
) -> Vec<usize> {
    projection
        .cloned()
        .unwrap_or_else(|| (0..schema.arrow().fields().len()).collect())
}

pub(super) fn reads_data_columns(columns: &[usize], schema: &ScanSchema) -> bool {
    columns
        .iter()
        .any(|index| matches!(schema.column(*index), ScanColumn::Data(_)))
}

pub(super) fn scan_plan(
    planned: PlannedFiles,
    schema: &ScanSchema,
    columns: &[usize],
    statistics: Statistics,
    session: &dyn Session,
) -> Result<Arc<dyn ExecutionPlan>> {
    let groups = file_groups(&planned, session.config_options());
    let mut source = DeltaSource::new(
        planned,
        schema,
        columns,
        session.config().batch_size(),
        session.runtime_env(),
    );
    source.may_be_stored = session.config().get_extension::<MayStoreRows>().is_some();
    let config = config_of(source)
        .with_file_groups(groups)
        .with_statistics(statistics)
        .build();
    Ok(DataSourceExec::from_data_source(config))
}

pub(super) fn config_of(source: DeltaSource) -> FileScanConfigBuilder {
    // DataFusion must find this in its registry, but the source never uses it.
    FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
}

/// At least one group. DataFusion goes on to split large files, and lets idle cores take over.
fn file_groups(planned: &PlannedFiles, options: &ConfigOptions) -> Vec<FileGroup> {
    let files: Vec<_> = planned.partitioned_files().collect();
    let costs = files
        .iter()
        .map(|file| file.effective_size().saturating_add(OPEN_COST));
    let least = MIN_PARTITION_COST.min(options.optimizer.repartition_file_min_size as u64);
    let worthwhile = costs.fold(0, u64::saturating_add) / least.max(1);
    let count = (options.execution.target_partitions)
        .min(worthwhile as usize)
        .clamp(1, files.len().max(1));
    let mut groups = vec![FileGroup::default(); count];
    let total = files.len();
    for (index, file) in files.into_iter().enumerate() {
        groups[index * count / total].push(file);
    }
    groups
}
