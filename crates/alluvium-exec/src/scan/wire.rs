//! A scan's encoding, and its division among tasks. The coordinator has chosen the files, so
//! that a worker never reads the log.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_log::TableDescriptor;
use alluvium_spark::Tz;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::file_groups::{FileGroup, FileGroupPartitioner};
use datafusion_datasource::file_scan_config::FileScanConfig;
use datafusion_datasource::source::DataSourceExec;
use datafusion_datasource::{FileRange, PartitionedFile};
use serde::{Deserialize, Serialize};
use url::Url;

use super::file::ScanFile;
use super::file_order::FileOrder;
use super::inputs::Input;
use super::metrics::FileCount;
use super::plan::config_of;
use super::schema::{ScanColumn, ScanSchema};
use super::source::{DeltaSource, PlannedFiles};
use crate::NextExpr;
use crate::scan::text::Replacements;
use crate::stores::table_location;

/// Its expressions are the projection, the filters and the dynamic filters, in that order.
#[derive(Serialize, Deserialize)]
pub(crate) struct ScanSpec {
    root: Url,
    table: Arc<TableDescriptor>,
    added_columns: Vec<(String, ScanColumn)>,
    time_zone: Tz,
    may_be_stored: bool,
    description: String,
    /// Only those that `groups` name.
    files: Vec<ScanFile>,
    skipped: FileCount,
    groups: Vec<Vec<Part>>,
    aliases: Vec<String>,
    filters: usize,
    dynamic_filters: usize,
    /// The key's column, the path below that, and whether it descends.
    order: Option<(ScanColumn, Vec<usize>, bool)>,
    limit: Option<usize>,
    preserve_order: bool,
    batch_size: Option<usize>,
}

/// A file, or a range of its bytes.
#[derive(Serialize, Deserialize)]
struct Part(usize, Option<(i64, i64)>);

/// A `DataSourceExec` that reads a Delta table.
pub(crate) struct Scan<'a> {
    config: &'a FileScanConfig,
    source: &'a DeltaSource,
}

impl<'a> Scan<'a> {
    pub fn of(node: &'a dyn ExecutionPlan) -> Option<Self> {
        let (config, source) =
            (node.downcast_ref::<DataSourceExec>()?).downcast_to_file_source()?;
        Some(Self { config, source })
    }

    pub fn replacements(&self) -> Replacements {
        self.source.replacements.clone()
    }

    pub fn bytes(&self) -> u64 {
        let files = self.config.file_groups.iter().flat_map(FileGroup::iter);
        (files.map(PartitionedFile::effective_size)).fold(0, u64::saturating_add)
    }

    /// Equal shares of the bytes, each with as many partitions as the whole has.
    pub fn split(&self, tasks: usize) -> Vec<Arc<dyn ExecutionPlan>> {
        let whole = &self.config.file_groups;
        let mut groups = FileGroupPartitioner::new()
            .with_target_partitions(whole.len() * tasks)
            .with_repartition_file_min_size(0)
            .repartition_file_groups(whole)
            .unwrap_or_else(|| whole.clone());
        groups.resize(whole.len() * tasks, FileGroup::default());
        let share = |task| {
            let mut config = self.config.clone();
            config.file_groups = groups.iter().skip(task).step_by(tasks).cloned().collect();
            DataSourceExec::from_data_source(config) as _
        };
        (0..tasks).map(share).collect()
    }

    pub fn encode(&self) -> Result<(ScanSpec, Vec<PhysicalExprRef>)> {
        let Self { config, source } = self;
        let (mut files, mut places) = (Vec::new(), HashMap::new());
        let mut part = |file: &PartitionedFile| {
            let index = source.planned.index_of(file)?;
            let place = *places.entry(index).or_insert_with(|| {
                files.push(source.planned.files[index].clone());
                files.len() - 1
            });
            let range = file.range.as_ref().map(|range| (range.start, range.end));
            Ok(Part(place, range))
        };
        let groups = config.file_groups.iter();
        let groups = groups.map(|group| group.iter().map(&mut part).collect());
        let groups = groups.collect::<Result<_>>()?;
        let order = source.order.clone();
        let spec = ScanSpec {
            root: source.planned.location.url().clone(),
            table: Arc::clone(source.schema.table()),
            added_columns: source.schema.added(),
            time_zone: source.schema.time_zone(),
            may_be_stored: source.may_be_stored,
            description: source.planned.description.clone(),
            files,
            skipped: source.planned.skipped,
            groups,
            aliases: source.projection.iter().map(|p| p.alias.clone()).collect(),
            filters: source.filters.len(),
            dynamic_filters: source.dynamic_filters.len(),
            order: order.map(|order| (order.key.column, order.key.path, order.descending)),
            limit: config.limit,
            preserve_order: config.preserve_order,
            batch_size: config.batch_size,
        };
        let filters = source.filters.iter().chain(&source.dynamic_filters);
        let exprs = source.projection.expr_iter().chain(filters.cloned());
        Ok((spec, exprs.collect()))
    }
}

impl ScanSpec {
    pub fn decode(self, next: NextExpr, context: &TaskContext) -> Result<Arc<dyn ExecutionPlan>> {
        let part = |Part(place, range): &Part| {
            let file = self.files.get(*place);
            let file = file.ok_or_else(|| internal_datafusion_err!("no file {place}"))?;
            let mut file = file.partitioned(*place);
            file.range = range.map(|(start, end)| FileRange { start, end });
            Ok(file)
        };
        let group = |parts: &Vec<Part>| parts.iter().map(part).collect::<Result<FileGroup>>();
        let groups = self.groups.iter().map(group).collect::<Result<_>>()?;

        let schema = ScanSchema::new(&self.table)
            .with_added(&self.added_columns)
            .in_time_zone(self.time_zone);
        let planned = PlannedFiles {
            location: table_location(context, &self.root)?,
            description: self.description,
            files: self.files,
            skipped: self.skipped,
        };
        let batch_size = context.session_config().batch_size();
        let mut source =
            DeltaSource::new(planned, &schema, &[], batch_size, &context.runtime_env());
        (source.may_be_stored, source.is_remote) = (self.may_be_stored, true);

        let mut exprs = |count| {
            (0..count)
                .map(|_| next(schema.arrow()))
                .collect::<Result<Vec<_>>>()
        };
        let projection = exprs(self.aliases.len())?.into_iter().zip(self.aliases);
        source.projection =
            ProjectionExprs::new(projection.map(|(expr, alias)| ProjectionExpr { expr, alias }));
        source.filters = exprs(self.filters)?;
        source.dynamic_filters = exprs(self.dynamic_filters)?;
        source.order = self.order.and_then(|(column, path, descending)| {
            let key = Input::at(column, &path, &self.table)?;
            Some(FileOrder { key, descending })
        });

        let config = config_of(source)
            .with_file_groups(groups)
            .with_limit(self.limit)
            .with_preserve_order(self.preserve_order)
            .with_batch_size(self.batch_size);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::physical_expr::expressions::{col, is_not_null, is_null};

    use super::*;
    use crate::wire::tests::{context, file, root, round_trip, table};

    fn scan(sizes: &[i64]) -> Arc<dyn ExecutionPlan> {
        let files = sizes.iter().enumerate();
        let files = files.map(|(id, size)| ScanFile::new(10 + id, file(*size)).unwrap());
        let planned = PlannedFiles {
            location: table_location(&context(), &root()).unwrap(),
            description: "version=3".into(),
            files: files.collect(),
            skipped: FileCount { files: 4, bytes: 5 },
        };
        let group = planned.partitioned_files().collect();
        let schema = ScanSchema::new(&table())
            .with_metadata_column()
            .with_row_address()
            .in_time_zone(alluvium_spark::parse_time_zone("Asia/Tokyo").unwrap());
        let mut source =
            DeltaSource::new(planned, &schema, &[3, 0, 1], 1024, &context().runtime_env());
        let id = col("id", schema.arrow()).unwrap();
        source.order = Input::of(&id, &schema).map(|key| FileOrder {
            key,
            descending: true,
        });
        source.filters = vec![is_not_null(Arc::clone(&id)).unwrap()];
        source.dynamic_filters = vec![is_null(id).unwrap()];
        let config = config_of(source).with_file_group(group).with_limit(Some(7));
        DataSourceExec::from_data_source(config.build())
    }

    fn contents(node: &dyn ExecutionPlan) -> String {
        let Scan { config, source } = Scan::of(node).unwrap();
        let planned = &source.planned;
        let files = (
            planned.location.url(),
            &planned.description,
            &planned.files,
            planned.skipped,
        );
        let query = (
            &source.projection,
            &source.filters,
            &source.dynamic_filters,
            &source.order,
        );
        format!(
            "{files:?} {query:?} {:?}",
            (&source.schema, &config.file_groups, config.limit)
        )
    }

    #[test]
    fn a_scan_arrives_whole() {
        let scan = scan(&[100, 200]);
        assert_eq!(
            contents(round_trip(scan.as_ref()).as_ref()),
            contents(scan.as_ref())
        );
    }

    #[test]
    fn each_task_gets_its_own_bytes_and_no_other_files() {
        let shares = Scan::of(scan(&[100, 300, 200]).as_ref()).unwrap().split(2);
        let parts = shares.iter().map(|share| {
            let share = round_trip(share.as_ref());
            let Scan { config, source } = Scan::of(share.as_ref()).unwrap();
            let ids = source.planned.files.iter().map(|file| file.id);
            let ranges = config.file_groups[0].iter().map(PartitionedFile::range);
            ids.zip(ranges).collect::<Vec<_>>()
        });
        let expected = [
            [(10, (0, 100)), (11, (0, 200))],
            [(11, (200, 300)), (12, (0, 200))],
        ];
        assert_eq!(parts.collect::<Vec<_>>(), expected);
    }
}
